"""Seeded inputs that suit a function."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np

from eqsat.errors import Unsupported
from eqsat.formats.mlir.program import MlirType, Operation
from eqsat.ir.types import Array

#: A function with a larger tensor than this is not run.
MAX_ELEMENTS = 1 << 28
_SIZES = (3, 8, 1, 2, 4, 5, 6, 12, 16, 32)
# Ops that are undefined on most integers.
_DIVIDES = re.compile(r"div(si|ui|$)|rem[su]i")
_INDEXES = re.compile(
    r"gather|scatter|extract|insert|\.load|\.store|sh[lr]|shift|scf\.|while|subview"
)


def check_size(function: Operation) -> None:
    for op in function.walk():
        for ssa in (*op.operands, *op.results):
            if math.prod(n or 1 for n in ssa.type.shape or ()) > MAX_ELEMENTS:
                raise Unsupported(f"{op.location}: {ssa.type} is too large to validate")


def trials(function: Operation) -> Iterator[Iterator[list[Array]]]:
    """For each size of the dynamic axes, inputs from the boldest to the tamest."""
    types = [ssa.type for ssa in function.body.arguments]
    ops = list(function.walk())
    names = " ".join({op.name + " " for op in ops})
    ranges: list[tuple[int, int] | None] = [(1, 8), (0, 2), (1, 2), (0, 1)]
    divides = any(_DIVIDES.search(name) for name in names.split())
    if not divides:
        ranges.insert(0, (0, 8) if _INDEXES.search(names) else None)
    if not any(t.element and t.element.kind == "int" for t in types):
        ranges = ranges[:1]
    sizes = [0]
    if any(t.shape is None or None in t.shape for t in types):
        stated = (n for op in ops for v in op.operands for n in v.type.shape or () if n)
        sizes = list(dict.fromkeys([*_SIZES, *stated]))[:24]
    for seed, size in enumerate(sizes):
        yield _candidates(types, size, ranges, seed, not divides)


def _candidates(
    types: list[MlirType],
    size: int,
    ranges: list[tuple[int, int] | None],
    seed: int,
    bold: bool,
) -> Iterator[list[Array]]:
    for attempt, integers in enumerate(ranges):
        rng = np.random.default_rng(seed)
        yield [
            random_array(t, size, integers, rng, bold and not attempt) for t in types
        ]


def random_array(
    type_: MlirType,
    size: int,
    integers: tuple[int, int] | None,
    rng: np.random.Generator,
    whole_bytes: bool = False,
) -> Array:
    """Normal floats, or integers in a range: by default, all of a narrow type's."""
    element = type_.element
    if element is None or type_.kind == "other":
        raise Unsupported(f"cannot make an input of type {type_}")
    shape = [
        size if n is None else n
        for n in ((None,) if type_.shape is None else type_.shape)
    ]
    if math.prod(shape) > MAX_ELEMENTS:
        raise Unsupported(f"{type_} is too large to validate")
    if element.kind == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if element.kind == "int":
        top = 1 << min(element.bits, 16) - 1
        if element.name == "index":
            integers = integers or (0, 4)
        elif element.bits <= 8 and whole_bytes:
            integers = None
        low, high = integers or (-top, top)
        return np.asarray(rng.integers(low, min(high, top), shape), element.dtype)
    values = rng.standard_normal(shape, np.float64 if element.bits > 32 else np.float32)
    if element.kind == "complex":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(element.dtype)
