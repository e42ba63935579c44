"""Linalg as IREE takes it. Where there is a choice of forms, `rules` has them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from eqsat.errors import Unsupported
from eqsat.formats.mlir.linalg import generics, named
from eqsat.formats.mlir.linalg.form import GENERIC, structured
from eqsat.formats.mlir.linalg.generics import Lower
from eqsat.formats.mlir.linalg.write import dialect
from eqsat.ir.affine import AffineMap
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Dim
from eqsat.ir.value import Op, Value
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import winograd
from eqsat.ops.scatters import scatter_rows
from eqsat.targets.iree import scatters
from eqsat.targets.iree.pitfalls import mend

_LOWERINGS: Registry[Op[...], Lower] = Registry()
_lowers = _LOWERINGS.of


def _lower(v: Value) -> Value:
    return _LOWERINGS.get(v.op, generics.lower)(v)


@_lowers(structured)
def _structured(v: Value) -> Value:
    """IREE's MLIR has no named elementwise op."""
    if v.origin is True and v.form.name != GENERIC:
        return structured(v.args, v.form.generic, v.type)
    operands = list(v.args)
    for position, axis, size in leftovers(v.form.maps, [x.shape for x in v.args]):
        operands[position] = mv.slice_axis(operands[position], axis, 0, size)
    if tuple(operands) == v.args:
        return v
    return structured(operands, v.form.generic, v.type)


def leftovers(
    maps: Sequence[AffineMap], shapes: Sequence[Sequence[Dim | None]]
) -> Iterator[tuple[int, int, int]]:
    """IREE fails on an image with pixels left over after its only window.

    For each: the operand, the axis, and the size that is read.
    """
    places = [
        (position, axis, place, size)
        for position, (indexing, shape) in enumerate(zip(maps, shapes, strict=False))
        for axis, (place, size) in enumerate(zip(indexing.results, shape, strict=True))
        if isinstance(size, int)
    ]
    loops = {place.single: size for _, _, place, size in places}
    for position, axis, place, size in places:
        steps = place.linear or {}
        extents = [loops.get(loop, 0) for loop in steps]
        if len(steps) > 1 and min(extents) == 1 and min(steps.values()) > 0:
            last = sum(step * (loops[loop] - 1) for loop, step in steps.items())
            if place.offset + last + 1 < size:
                yield position, axis, place.offset + last + 1


@_lowers(pr.conv)
def _conv(v: Value) -> Value:
    """Only HWCF filters are vectorized; FHWC is some forty times slower."""
    return generics.convolution(v, mv.transpose(v.args[1], (1, 2, 3, 0)), (4, 5, 6, 3))


_LOWERINGS[scatter_rows] = scatters.lowered


@_lowers(winograd.winograd_filter, winograd.winograd_input, winograd.winograd_output)
def _transform(v: Value) -> Value:
    raise Unsupported("IREE crashes on Linalg's Winograd ops")


IREE = replace(dialect("Linalg for IREE", _lower, named.as_structural), mend=mend)
