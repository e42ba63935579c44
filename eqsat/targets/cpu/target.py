"""The `cpu` target: IREE compiles and runs it, but most of its loops are eqsat's kernels."""

from __future__ import annotations

from dataclasses import replace

from eqsat.targets.cpu.costs import KERNELS
from eqsat.targets.cpu.narrowing import NARROWING
from eqsat.targets.cpu.rates import KEY, completed
from eqsat.targets.cpu.schedule import schedule
from eqsat.targets.iree import backend, dialect
from eqsat.targets.iree.target import TARGET as IREE

TARGET = replace(
    IREE,
    name="cpu",
    base="cpu",
    model=KERNELS,
    completed=completed,
    rates=(*IREE.rates, KEY),
    backend=replace(
        backend.BACKEND, dialect=replace(dialect.IREE, name=KEY, schedule=schedule)
    ),
    fallback=IREE,
    narrowing=NARROWING,
)
