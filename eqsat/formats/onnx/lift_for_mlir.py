"""Lifting for a model that becomes MLIR: dynamic shapes, lookups, and ops that no rule needs.

These are tried where those of `lift` decline. A model that stays ONNX keeps such nodes
as they are.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from onnx import numpy_helper

from eqsat.errors import require
from eqsat.formats.onnx.lift import ELEMENTS, Attributes, axis_of, integers
from eqsat.formats.onnx.sizes import holding, sizes_in
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Dim, Size, larger, smaller
from eqsat.ir.types import F32, I64, INDEX
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import constant, extent, iota
from eqsat.ops.reductions import reduce
from eqsat.ops.scans import scan

FOR_MLIR: Registry[str, Callable[..., Value | Sequence[Value]]] = Registry()
#: Exporters write this, or more, for the end of an axis.
_THE_END = (1 << 31) - 1


def _number(size: Dim, rank: int) -> Value:
    return mv.reshape(holding([size]), [1] * rank)


def _size_in(x: Value) -> Dim:
    require(x.type.size == 1, "it holds several sizes")
    return sizes_in(x)[0]


@FOR_MLIR.of("Shape")
def _shape(n: Attributes, x: Value) -> Value:
    return holding(x.shape[n("start", 0) : n("end")])


@FOR_MLIR.of("ConstantOfShape")
def _filled(n: Attributes, shape: Value) -> Value:
    sizes, given = sizes_in(shape), n("value")
    for size in sizes:
        n.conditions.at_least(size, 0)
    if given is None:
        return mv.full(sizes, 0, F32)
    require(given.data_type in ELEMENTS, "the type is not read")
    return mv.full(
        sizes, numpy_helper.to_array(given).item(), ELEMENTS[given.data_type]
    )


@FOR_MLIR.of("Range")
def _range(n: Attributes, start: Value, limit: Value, delta: Value) -> Value:
    first, step = _size_in(start), int(_size_in(delta))
    span = (_size_in(limit) - first) * (1 if step > 0 else -1)
    found = ew.cast(iota(larger((span + abs(step) - 1) // abs(step), 0)), I64)
    found = found if step == 1 else found * step
    return ew.cast(found if first == 0 else found + _number(first, 1), start.element)


def _clamped(n: Attributes, position: Dim, size: Dim) -> Dim:
    """Where a slice starts or ends."""
    if isinstance(position, Size):
        n.conditions.at_least(position, 0)
        return smaller(position, size)
    if abs(position) >= _THE_END:
        return size if position > 0 else 0
    if abs(position) == 1:  # so that the first or the last row has a size of just 1
        n.conditions.at_least(size, 1)
        return 1 if position > 0 else size - 1
    return larger(size + position, 0) if position < 0 else smaller(position, size)


@FOR_MLIR.of("Slice")
def _slice(
    n: Attributes,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    spans = list(zip(sizes_in(starts), sizes_in(ends), strict=True))
    chosen = [
        axis_of(i, x.rank) for i in (integers(axes) if axes else range(len(spans)))
    ]
    require(len(set(chosen)) == len(chosen), "an axis is named twice")
    strides = integers(steps) if steps else [1] * len(spans)
    for axis, span, step in zip(chosen, spans, strides, strict=True):
        require(step > 0, "it goes backwards")
        start, end = (_clamped(n, position, x.shape[axis]) for position in span)
        count = larger((end - start + step - 1) // step, 0)
        require(count != 0, "it is empty")
        x = mv.slice_axis(x, axis, start, count, step)
    return x


@FOR_MLIR.of("Split")
def _split(n: Attributes, x: Value, given: Value | None = None) -> list[Value]:
    axis = axis_of(n("axis", 0), x.rank)
    if not (sizes := sizes_in(given) if given else n("split")):
        whole, count = int(x.shape[axis]), n("num_outputs", n.outputs)
        most = -(-whole // count)
        sizes = [*[most] * (count - 1), whole - most * (count - 1)]
    for size in sizes:
        n.conditions.at_least(size, 1)
    n.conditions.same(sum(sizes), x.shape[axis])
    starts = itertools.accumulate(sizes, initial=0)
    return [mv.slice_axis(x, axis, *span) for span in zip(starts, sizes, strict=False)]


def _positions(n: Attributes, indices: Value, size: Dim) -> Value:
    """Indices into an axis, of which the negative ones count from its end."""
    require(indices.element.kind == "int" and size != 0, "nothing can be looked up")
    at, whole = ew.cast(indices, I64), _number(size, indices.rank)
    inside = ew.and_(ew.greater_equal(at, -whole), ew.greater(whole, at))
    if at.rank:
        inside = mv.reshape(reduce(inside, ew.and_, range(at.rank)), ())
    n.conditions.add(inside, "an index is out of range")
    at = ew.select(ew.greater(0, at), at + whole, at)
    # A back end that drops the assertion still reads within the table.
    return ew.cast(ew.clamp(at, 0, _number(size - 1, at.rank)), INDEX)


def _followed(shape: Sequence[Dim], first: int, rank: int) -> list[Value]:
    """The indices of axes that a lookup keeps, and that start at `first` in its result."""
    return [mv.along(iota(size), i, rank) for i, size in enumerate(shape, first)]


@FOR_MLIR.of("Gather")
def _gather(n: Attributes, x: Value, indices: Value) -> Value:
    axis = axis_of(n("axis", 0), x.rank)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if indices.is_constant and indices.type.size == 1:
        [i] = integers(indices)
        n.conditions.at_least(size, max(i + 1, -i))
        row = mv.slice_axis(x, axis, size + i if i < 0 else i, 1)
        return mv.reshape(row, (*before, *indices.shape, *after))
    shape = (*[1] * axis, *indices.shape, *[1] * len(after))
    return mv.gather(
        [
            x,
            *_followed(before, 0, len(shape)),
            mv.reshape(_positions(n, indices, size), shape),
            *_followed(after, axis + indices.rank, len(shape)),
        ]
    )


@FOR_MLIR.of("GatherElements")
def _gather_elements(n: Attributes, x: Value, indices: Value) -> Value:
    axis, at = axis_of(n("axis", 0), x.rank), _followed(indices.shape, 0, x.rank)
    for i, sizes in enumerate(zip(x.shape, indices.shape, strict=True)):
        if i != axis:
            n.conditions.at_least(*sizes)
    return mv.gather([x, *mv.replaced(at, axis, _positions(n, indices, x.shape[axis]))])


@FOR_MLIR.of("GatherND")
def _gather_points(n: Attributes, x: Value, indices: Value) -> Value:
    require(n("batch_dims", 0) == 0, "it has a batch")
    *points, depth = indices.shape
    after = x.shape[int(depth) :]
    shape = (*points, *[1] * len(after))
    columns = (mv.slice_axis(indices, len(points), i, 1) for i in range(int(depth)))
    at = (
        _positions(n, mv.reshape(column, shape), size)
        for column, size in zip(columns, x.shape, strict=False)
    )
    return mv.gather([x, *at, *_followed(after, len(points), len(shape))])


@FOR_MLIR.of("Trilu")
def _triangle(n: Attributes, x: Value, shift: Value | None = None) -> Value:
    rows, columns = _followed(x.shape[-2:], x.rank - 2, x.rank)
    edge = rows + mv.reshape(extent(_size_in(shift) if shift else 0), [1] * x.rank)
    kept = ew.greater_equal(*((columns, edge) if n("upper", 1) else (edge, columns)))
    return ew.select(kept, x, mv.reshape(constant(0, x.element), [1] * x.rank))


@FOR_MLIR.of("CumSum")
def _running_sum(n: Attributes, x: Value, axis: Value) -> Value:
    require(not (n("exclusive", 0) or n("reverse", 0)), "it is not a plain one")
    return scan(x, axis_of(int(_size_in(axis)), x.rank), ew.add)


@FOR_MLIR.of("IsNaN")
def _is_nan(n: Attributes, x: Value) -> Value:
    return ew.not_equal(x, x)


@FOR_MLIR.of("Neg")
def _integer_negation(n: Attributes, x: Value) -> Value:
    return -x


@FOR_MLIR.of("Reciprocal")
def _reciprocal(n: Attributes, x: Value) -> Value:
    return ew.div(1, x)
