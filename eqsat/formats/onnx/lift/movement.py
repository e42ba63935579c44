"""Ops that make tensors, and that move elements by their positions alone."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from eqsat.errors import require
from eqsat.formats.graph import moves
from eqsat.formats.graph.lookups import counting, followed, number, taken
from eqsat.formats.onnx.lift.call import (
    LIFTS,
    Call,
    axes_of,
    axis_of,
    integers,
    ranked,
    size_in,
)
from eqsat.formats.onnx.sizes import holding, sizes_in
from eqsat.ir.sizes import Dim, Size, is_static, larger, product, smaller, static
from eqsat.ir.types import F32, I64, INDEX
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import constant

#: The attributes of a `Constant` that list its numbers.
_LISTED = {"value_float": F32, "value_floats": F32, "value_int": I64, "value_ints": I64}
#: Exporters write this, or more, for the end of an axis.
_THE_END = (1 << 31) - 1


@LIFTS.of("Constant")
def _constant(n: Call) -> Value:
    for name in n.unread & _LISTED.keys():
        return constant(np.array(n(name)), _LISTED[name])
    require("value" in n.unread, "it is sparse, or text")
    return n.literal(n("value"))


def _extents(n: Call, shape: Value) -> list[Dim]:
    for size in (sizes := sizes_in(shape)):
        n.conditions.at_least(size, 0)
    return sizes


@LIFTS.of("ConstantOfShape")
def _filled(n: Call, shape: Value) -> Value:
    sizes, given = _extents(n, shape), n("value")
    fill = constant(0, F32) if given is None else n.literal(given)
    return mv.broadcast(mv.reshape(fill, [1] * len(sizes)), sizes)


@LIFTS.of("Range")
def _range(n: Call, start: Value, limit: Value, delta: Value) -> Value:
    first, step = size_in(start), int(size_in(delta))
    span = (size_in(limit) - first) * (1 if step > 0 else -1)
    found = counting(larger((span + abs(step) - 1) // abs(step), 0), 0, 1)
    found = found if step == 1 else found * step
    return found if first == 0 else found + number(first, 1)


@LIFTS.of("Shape")
def _shape(n: Call, x: Value) -> Value:
    sizes = x.shape[n("start", 0) : n("end")]
    n.stays_if(not is_static(sizes))
    return holding(sizes)


@LIFTS.of("Size")
def _size(n: Call, x: Value) -> Value:
    return number(x.type.size, 0)


@LIFTS.of("Reshape")
def _reshape(n: Call, x: Value, shape: Value) -> Value:
    copies, sizes = not n("allowzero", 0), sizes_in(shape)
    for i, size in enumerate(sizes):
        if size == 0 and copies:
            sizes[i] = x.shape[i]
        elif size != -1 and (size,) != x.shape[i : i + 1]:
            n.conditions.at_least(size, int(copies))
    if -1 in sizes:
        known = -product(sizes)
        require(sizes.count(-1) == 1 and known != 0, "a size cannot be inferred")
        rest = sizes[sizes.index(-1)] = x.type.size // known
        if rest * known != x.type.size:
            n.conditions.at_least(known, 1)
    n.conditions.same(product(sizes), x.type.size)
    return mv.reshape(x, sizes)


@LIFTS.of("Flatten")
def _flatten(n: Call, x: Value) -> Value:
    axis = n("axis", 1)
    require(abs(axis) <= x.rank, f"there is no axis {axis}")
    return mv.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@LIFTS.of("Squeeze")
def _squeeze(n: Call, x: Value, given: Value | None = None) -> Value:
    if (axes := n.axes(given)) is None:
        return mv.reshape(x, [size for size in static(x.shape) if size != 1])
    require(axes := axes_of(axes, x.rank), "runtimes differ on an empty list")
    for axis in axes:
        n.conditions.same(x.shape[axis], 1)
    return mv.reshape(x, [size for i, size in enumerate(x.shape) if i not in axes])


@LIFTS.of("Unsqueeze")
def _unsqueeze(n: Call, x: Value, given: Value | None = None) -> Value:
    axes = n.axes(given) or []
    rank, sizes = x.rank + len(axes), iter(x.shape)
    axes = axes_of(axes, rank)
    return mv.reshape(x, [1 if i in axes else next(sizes) for i in range(rank)])


@LIFTS.of("Transpose")
def _transpose(n: Call, x: Value) -> Value:
    return mv.transpose(x, n("perm", range(x.rank)[::-1]))


@LIFTS.of("Expand")
def _expand(n: Call, x: Value, shape: Value) -> Value:
    sizes = _extents(n, shape)
    x = ranked(x, max(x.rank, len(sizes)))
    whole = n.conditions.common([x.shape, [1] * (x.rank - len(sizes)) + sizes])
    return mv.broadcast(n.conditions.stretched(x, whole), whole)


@LIFTS.of("Tile")
def _tile(n: Call, x: Value, times: Value) -> Value:
    return moves.tiled(x, _extents(n, times))


@LIFTS.of("Concat")
def _concat(n: Call, *xs: Value) -> Value:
    axis = axis_of(n("axis"), xs[0].rank)
    others = zip(*(mv.replaced(x.shape, axis, 0) for x in xs), strict=True)
    shape = [functools.reduce(n.conditions.same, sizes) for sizes in others]
    parts = [mv.assume(x, mv.replaced(shape, axis, x.shape[axis])) for x in xs]
    return mv.concat([x for x in parts if x.shape[axis] != 0] or parts, axis)


@LIFTS.of("Split")
def _split(n: Call, x: Value, given: Value | None = None) -> list[Value]:
    axis, count = axis_of(n("axis", 0), x.rank), len(n.node.output)
    if given := n.listed("split", given):
        sizes = _extents(n, given)
    elif n("num_outputs") is None:
        sizes = [x.shape[axis] // count] * count
    else:
        most = (x.shape[axis] + count - 1) // count
        sizes = [*[most] * (n("num_outputs") - 1), x.shape[axis] - most * (count - 1)]
        n.conditions.at_least(sizes[-1], 1)
    require(len(sizes) == count, "it has another number of results")
    n.conditions.same(sum(sizes), x.shape[axis])
    starts = itertools.accumulate(sizes, initial=0)
    return [mv.slice_axis(x, axis, *span) for span in zip(starts, sizes, strict=False)]


def _clamped(n: Call, position: Dim, size: Dim, low: int, high: Dim) -> Dim:
    """Where a slice starts or ends."""
    if isinstance(position, int) and abs(position) >= _THE_END:
        return high if position > 0 else low
    if isinstance(size, Size) and position in (1, -1) and (low, high) == (0, size):
        n.conditions.at_least(size, 1)  # so the first or last row has a size of just 1
        return 1 if position == 1 else size - 1
    if isinstance(position, int) and position < 0 and high == size:
        return larger(size + position, low)
    return smaller(larger(moves.from_start(position, size), low), high)


@LIFTS.of("Slice")
def _slice(
    n: Call,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    starts, ends = n.listed("starts", starts), n.listed("ends", ends)
    assert starts and ends
    spans = list(zip(sizes_in(starts), sizes_in(ends), strict=True))
    chosen = axes_of(n.axes(axes) or range(len(spans)), x.rank)
    strides = integers(steps) if steps else [1] * len(spans)
    for axis, (first, last), step in zip(chosen, spans, strides, strict=True):
        size = x.shape[axis]
        n.stays_if(not is_static([size]))
        if step > 0:
            start, end = (_clamped(n, at, size, 0, size) for at in (first, last))
        else:
            require(isinstance(last, Size) or last < _THE_END, "runtimes differ on it")
            start = _clamped(n, first, size, 0, size - 1)
            end = _clamped(n, last, size, -1, size - 1)
        gap = abs(step)
        count = larger(((end - start) * (step // gap) + gap - 1) // gap, 0)
        n.stays_if(count == 0)
        gap = 1 if count in (0, 1) else gap
        if step > 0:
            x = mv.slice_axis(x, axis, start, count, gap)
        else:
            lowest = larger(start - (count - 1) * gap, 0)
            x = mv.reverse(mv.slice_axis(x, axis, lowest, count, gap), axis)
    return x


@LIFTS.of("Pad")
def _pad(
    n: Call,
    x: Value,
    pads: Value | None = None,
    value: Value | None = None,
    axes: Value | None = None,
) -> Value:
    mode, pads = n("mode", "constant"), n.listed("pads", pads)
    assert pads
    chosen = axes_of(integers(axes) if axes else range(x.rank), x.rank)
    sides = np.zeros((2, x.rank), object)
    sides[:, chosen] = np.array(sizes_in(pads), object).reshape(2, len(chosen))
    crops = any(larger(-amount, 0) != 0 for amount in sides.flat)
    n.stays_if(crops or mode != "constant")
    for axis, amounts in enumerate(sides.T):
        before, after = (larger(-amount, 0) for amount in amounts)
        if (before, after) != (0, 0):
            n.conditions.at_least(rest := x.shape[axis] - before - after, 1)
            x = mv.slice_axis(x, axis, before, rest)
    low, high = ([larger(amount, 0) for amount in side] for side in sides)
    fill = mv.reshape(value, ()) if value else constant(n("value", 0), x.element)
    if mode == "constant":
        return mv.pad(x, fill, low, high)
    require(mode in ("edge", "reflect", "wrap"), "its mode is unknown")
    for axis, (size, a, b) in enumerate(zip(x.shape, low, high, strict=True)):
        if (a, b) != (0, 0) and mode == "wrap":
            n.conditions.at_least(size, larger(larger(a, b), 1))
            at = counting(size + a + b, 0, 1) + number(size - a, 1)
            x = taken(x, axis, ew.cast(ew.rem(at, number(size, 1)), INDEX))
        elif (a, b) != (0, 0):
            x = moves.bordered(n.conditions, x, axis, a, b, mode == "reflect")
    return x


@LIFTS.of("Trilu")
def _triangle(n: Call, x: Value, shift: Value | None = None) -> Value:
    rows, columns = (
        ew.cast(i, I64) for i in followed(x.shape[-2:], x.rank - 2, x.rank)
    )
    edge, above = mv.reshape(shift or constant(0, I64), [1] * x.rank), columns - rows
    kept = ew.greater_equal(*((above, edge) if n("upper", 1) else (edge, above)))
    return ew.select(kept, x, mv.full([1] * x.rank, 0, x.element))


@LIFTS.of("DepthToSpace")
def _depth_to_space(n: Call, x: Value) -> Value:
    (batch, c, h, w), k, mode = x.shape, n("blocksize"), n("mode", "DCR")
    require(mode in ("DCR", "CRD") and k > 0, "its mode is unknown")
    n.conditions.same(c, c // (k * k) * k * k)
    c //= k * k
    if mode == "DCR":
        y = mv.transpose(mv.reshape(x, (batch, k, k, c, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        y = mv.transpose(mv.reshape(x, (batch, c, k, k, h, w)), (0, 1, 4, 2, 5, 3))
    return mv.reshape(y, (batch, c, h * k, w * k))


@LIFTS.of("SpaceToDepth")
def _space_to_depth(n: Call, x: Value) -> Value:
    (batch, c, h, w), k = x.shape, n("blocksize")
    require(k > 0 and n("mode", "DCR") == "DCR", "its mode is another")
    for size in (h, w):
        n.conditions.same(size, size // k * k)
    y = mv.transpose(
        mv.reshape(x, (batch, c, h // k, k, w // k, k)), (0, 3, 5, 1, 2, 4)
    )
    return mv.reshape(y, (batch, c * k * k, h // k, w // k))
