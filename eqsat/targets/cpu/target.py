"""The `cpu` target: IREE compiles and runs it, but most of its loops are eqsat's kernels."""

from __future__ import annotations

from dataclasses import replace

from eqsat.targets.cpu.kernels.costs import DISPATCHES
from eqsat.targets.cpu.kernels.schedule import schedule
from eqsat.targets.iree import backend, dialect
from eqsat.targets.iree.target import TARGET as IREE

#: What profiles call the kernels, and so does a note that they were left out.
_KERNELS = "iree-dispatches"

TARGET = replace(
    IREE,
    name="cpu",
    model=DISPATCHES,
    rates=(*IREE.rates, _KERNELS),
    backend=replace(
        backend.BACKEND, dialect=replace(dialect.IREE, name=_KERNELS, schedule=schedule)
    ),
    fallback=IREE,
)
