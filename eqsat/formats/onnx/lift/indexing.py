"""Lookups and scatters."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.errors import require
from eqsat.formats.graph import lookups
from eqsat.formats.onnx.lift.call import (
    LIFTS,
    OUT_OF_RANGE,
    Call,
    axis_of,
    integers,
    size_in,
)
from eqsat.ir.sizes import Dim, is_static
from eqsat.ir.types import I1, I8, I64
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.resampling import MAX_POSITIONS

_COMBINERS = {"add": ew.add, "mul": ew.mul, "max": ew.maximum, "min": ew.minimum}


def _positions(n: Call, indices: Value, size: Dim) -> Value:
    message = n.fault(OUT_OF_RANGE)
    return lookups.positions(n.conditions, indices, size, message, wraps=True)


@LIFTS.of("Gather")
def _gather(n: Call, x: Value, indices: Value) -> Value:
    axis, count = axis_of(n("axis", 0), x.rank), indices.type.size
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    is_fixed = indices.is_constant and is_static([size])
    n.stays_if(not (is_fixed and 0 < count <= MAX_POSITIONS))
    if indices.is_constant and count == 1:
        [i] = integers(indices)
        n.conditions.at_least(size, max(i + 1, -i), n.fault(OUT_OF_RANGE))
        row = mv.slice_axis(x, axis, size + i if i < 0 else i, 1)
        return mv.reshape(row, (*before, *indices.shape, *after))
    return lookups.taken(x, axis, _positions(n, indices, size))


def _elements(n: Call, x: Value, indices: Value) -> list[Value]:
    axis = axis_of(n("axis", 0), x.rank)
    own = _positions(n, indices, x.shape[axis])
    return lookups.elements_at(n.conditions, x, axis, own)


@LIFTS.of("GatherElements")
def _gather_elements(n: Call, x: Value, indices: Value) -> Value:
    return mv.gather([x, *_elements(n, x, indices)])


def _columns(
    n: Call, indices: Value, sizes: Sequence[Dim], shape: Sequence[Dim]
) -> list[Value]:
    """The positions along the first of these sizes, which the last axis lists."""
    depth, last = int(indices.shape[-1]), indices.rank - 1
    require(0 < depth <= len(sizes), "it has too many indices, or none")
    return [
        _positions(n, mv.reshape(mv.slice_axis(indices, last, i, 1), shape), sizes[i])
        for i in range(depth)
    ]


@LIFTS.of("GatherND")
def _gather_points(n: Call, x: Value, indices: Value) -> Value:
    shared, (*points, depth) = n("batch_dims", 0), indices.shape
    require(0 <= shared <= len(points), "it has too many axes in common")
    for sizes in zip(x.shape[:shared], points, strict=False):
        n.conditions.same(*sizes)
    after = x.shape[shared + int(depth) :]
    shape = (*points, *[1] * len(after))
    return mv.gather(
        [
            x,
            *lookups.followed(points[:shared], 0, len(shape)),
            *_columns(n, indices, x.shape[shared:], shape),
            *lookups.followed(after, len(points), len(shape)),
        ]
    )


def _scattered(
    n: Call, x: Value, at: Sequence[Value], updates: Value, shape: Sequence[Dim]
) -> Value:
    combine = None if n("reduction", "none") == "none" else _COMBINERS[n("reduction")]
    for sizes in zip(updates.shape, shape, strict=True):
        n.conditions.same(*sizes)
    if x.element is I1:
        require(not combine, "it combines truths")
        x, updates = ew.cast_unsigned(x, I8), ew.cast_unsigned(updates, I8)
    return lookups.scattered(x, range(len(at)), at, updates, combine)


@LIFTS.of("ScatterElements", "Scatter")
def _scatter_elements(n: Call, x: Value, indices: Value, updates: Value) -> Value:
    require(n("reduction", "none") in ("none", *_COMBINERS), "it is unknown")
    return _scattered(n, x, _elements(n, x, indices), updates, indices.shape)


@LIFTS.of("ScatterND")
def _scatter_points(n: Call, x: Value, indices: Value, updates: Value) -> Value:
    require(n("reduction", "none") in ("none", *_COMBINERS), "it is unknown")
    at = _columns(n, indices, x.shape, points := indices.shape[:-1])
    return _scattered(n, x, at, updates, (*points, *x.shape[len(at) :]))


@LIFTS.of("OneHot")
def _one_hot(n: Call, classes: Value, depth: Value, values: Value) -> Value:
    require(classes.element.is_integer and values.shape == (2,), "it rounds classes")
    rank, count = classes.rank + 1, size_in(depth)
    axis = axis_of(n("axis", -1), rank)
    n.conditions.at_least(count, 1)
    shape = (*classes.shape[:axis], 1, *classes.shape[axis:])
    at = mv.reshape(ew.cast(classes, I64), shape)
    at = ew.select(ew.greater(0, at), at + lookups.number(count, rank), at)
    off, on = (mv.reshape(mv.slice_axis(values, 0, i, 1), [1] * rank) for i in (0, 1))
    return ew.select(ew.equal(at, lookups.counting(count, axis, rank)), on, off)
