"""Resizing: lowered from TOSA, recognised in gathers, and moved past convolutions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from eqsat.egraph.rule import rule, variables
from eqsat.errors import require
from eqsat.extract import detours
from eqsat.ir.sizes import Dim, Shape, static
from eqsat.ir.types import Element
from eqsat.ir.value import Value, expand
from eqsat.ops.arithmetic import add, mul, nan_unless_finite, sub
from eqsat.ops.constants import array_of, is_finite, scalar
from eqsat.ops.movement import (
    concat,
    gather,
    replaced,
    reshape,
    reverse,
    slice_axis,
    take,
)
from eqsat.ops.products import Pair, Window, conv, conv_transpose, pad_image, roomy
from eqsat.ops.reductions import pool
from eqsat.ops.resampling import (
    MAX_POSITIONS,
    Sampling,
    as_blend,
    as_takes,
    blend_weights,
    interpolate,
    resize,
    takes,
)
from eqsat.rules.algebra import require_room

x, w, bias, window, zero_points, parts, indices = variables(
    "x w bias window zero_points parts indices"
)
rows, columns, to, flat, axis, other = variables("rows columns to flat axis other")
low, high, first, second, near, far, weight = variables(
    "low high first second near far weight"
)

Positions = tuple[int, ...]


@rule(resize(x, rows, columns, False, to), name="resize-to-linalg", linalg=True)
def lower_nearest(
    x: Value, rows: Sampling, columns: Sampling, to: Element
) -> Value | None:
    """A resize is one pass along each axis. An axis of size 1 is only repeated."""
    return expand(resize(x, rows, columns, False, to))


@rule(resize(x, rows, columns, True, to), name="resize-to-linalg", error=2, linalg=True)
def lower_bilinear(
    x: Value, rows: Sampling, columns: Sampling, to: Element
) -> Value | None:
    return expand(resize(x, rows, columns, True, to))


@rule(gather([x, *indices]), name="recognise-resize")
def gather_as_takes(x: Value, indices: list[Value]) -> Value:
    """Gathers at constant positions, and blends of them, work along one axis at a time."""
    return as_takes(x, indices)


@rule(reshape(gather([reshape(x, flat), *indices]), to), name="recognise-resize")
def flat_gather_as_takes(
    x: Value, flat: Shape, indices: list[Value], to: Shape
) -> Value:
    require(all(index.is_constant for index in indices), "an index is not constant")
    require(len(to) == x.rank and 0 not in to + x.shape, "it changes the rank")
    require(sum(static(to)) <= MAX_POSITIONS, "it has too many positions")
    arrays = [array_of(index) for index in indices]
    inside = (
        a.min() >= 0 and a.max() < n for a, n in zip(arrays, static(flat), strict=True)
    )
    require(all(inside), "an index is out of range")
    offsets = sum(a * math.prod(static(flat[i + 1 :])) for i, a in enumerate(arrays))
    offsets = np.reshape(offsets, static(to))
    # Read each axis's positions along one edge, and see that they explain the rest.
    edges = (offsets[replaced((0,) * x.rank, i, slice(None))] for i in range(x.rank))
    lines = [np.unravel_index(edge, static(x.shape))[i] for i, edge in enumerate(edges)]
    steps = [math.prod(static(x.shape[i + 1 :])) for i in range(x.rank)]
    explained = sum(
        line * step for line, step in zip(np.ix_(*lines), steps, strict=True)
    )
    require(np.array_equal(explained, offsets), "an index varies along another axis")
    return takes(x, lines)


_NEAR, _FAR = take(x, axis, low), take(x, axis, high)


@rule(
    add(_NEAR, mul(sub(_FAR, _NEAR), far)),
    name="recognise-resize",
    error=4,
    sums_factors=True,
)
def step_as_blend(
    x: Value, axis: int, low: Positions, high: Positions, far: Value
) -> Value:
    return interpolate(x, axis, low, high, blend_weights(far, axis, len(low)).tolist())


@rule(add(mul(_NEAR, near), mul(_FAR, far)), name="recognise-resize", error=4)
def sum_as_blend(
    x: Value, axis: int, low: Positions, high: Positions, near: Value, far: Value
) -> Value:
    return as_blend(x, axis, low, high, near, far)


@rule(
    interpolate(take(x, other, first), axis, low, high, weight), name="reorder-passes"
)
def blend_before_take(
    x: Value,
    other: int,
    first: Positions,
    axis: int,
    low: Positions,
    high: Positions,
    weight: Sequence[float],
) -> Value:
    """Passes along different axes may come in either order."""
    require(axis != other, "both are along one axis")
    return take(interpolate(x, axis, low, high, weight), other, first)


@rule(take(take(x, other, first), axis, low), name="reorder-passes")
def swap_takes(
    x: Value, other: int, first: Positions, axis: int, low: Positions
) -> Value:
    if axis == other:
        return take(x, axis, [first[i] for i in low])
    return take(take(x, axis, low), other, first)


@rule(
    interpolate(interpolate(x, other, first, second, far), axis, low, high, weight),
    name="reorder-passes",
    error=2,
)
def swap_blends(
    x: Value,
    other: int,
    first: Positions,
    second: Positions,
    far: Sequence[float],
    axis: int,
    low: Positions,
    high: Positions,
    weight: Sequence[float],
) -> Value:
    require(axis != other, "both are along one axis")
    return interpolate(
        interpolate(x, axis, low, high, weight), other, first, second, far
    )


def _require_pointwise(w: Value, bias: Value, window: Window, axis: int) -> None:
    require(
        w.shape[1:3] == (1, 1) and window == Window(), "it reads more than one pixel"
    )
    require(
        axis in (1, 2) and bias.shape[axis] == 1, "it is not the same along the axis"
    )


@rule(
    conv(take(x, axis, low), w, bias, window, zero_points),
    name="convolve-first",
    error=0,
)
def conv_before_take(
    x: Value,
    axis: int,
    low: Positions,
    w: Value,
    bias: Value,
    window: Window,
    zero_points: Pair,
) -> Value:
    """A 1x1 convolution comes before a resize or a concat, where there is less to do."""
    _require_pointwise(w, bias, window, axis)
    return take(conv(x, w, bias, window, zero_points), axis, low)


@rule(
    conv(interpolate(x, axis, low, high, weight), w, bias, window),
    name="convolve-first",
    error=4,
)
def conv_before_blend(
    x: Value,
    axis: int,
    low: Positions,
    high: Positions,
    weight: Sequence[float],
    w: Value,
    bias: Value,
    window: Window,
) -> Value:
    _require_pointwise(w, bias, window, axis)
    require(bias.element is x.element, "it widens")
    require_room(x)
    return interpolate(conv(x, w, bias, window), axis, low, high, weight)


@rule(
    conv(concat(parts, 3), w, bias, window, zero_points), name="convolve-first", error=4
)
def conv_before_concat(
    parts: list[Value], w: Value, bias: Value, window: Window, zero_points: Pair
) -> Value:
    _require_pointwise(w, bias, window, 1)
    require(w.is_constant, "the weights would be cut at run time")
    require_room(bias)
    ends = itertools.accumulate(int(part.shape[3]) for part in parts)
    filters = [
        slice_axis(w, 3, end - p.shape[3], p.shape[3])
        for p, end in zip(parts, ends, strict=True)
    ]
    biases = [bias, *[scalar(0, bias)] * (len(parts) - 1)]
    sums = (
        conv(*each, window, zero_points)
        for each in zip(parts, filters, biases, strict=True)
    )
    return functools.reduce(add, sums)


def _factor(positions: Positions, size: Dim) -> int:
    require(0 not in (len(positions), size), "it is empty")
    factor = len(positions) // int(size)
    repeats = np.array_equal(positions, np.arange(int(size)).repeat(factor))
    require(repeats, "it does not repeat each pixel a whole number of times")
    return factor


@rule(conv(take(take(x, 1, low), 2, high), w, bias, window), error=4)
def fold_upsampling(
    x: Value, low: Positions, high: Positions, w: Value, bias: Value, window: Window
) -> Value:
    """A convolution of repeated pixels is a transposed one, with taps summed."""
    require(window[:2] == ((1, 1), (1, 1)), "it has a stride or a dilation")
    require(w.element.is_float and is_finite(w), "the weights are not finite constants")
    require(w.shape[1:3] != (1, 1), "the convolution can come first")
    sh, sw = _factor(low, x.shape[1]), _factor(high, x.shape[2])
    flipped = pad_image(reverse(reverse(w, 1), 2), ((sh - 1, sh - 1), (sw - 1, sw - 1)))
    taps = pool(flipped, add, (1, sh, sw, 1), [1] * 4, [1] * 4)
    require(roomy(w.element) is w.element or is_finite(taps), "the taps would overflow")
    rows, columns = (
        (a - k + 1, b - k + 1)
        for (a, b), k in zip(window.padding, static(w.shape[1:3]), strict=True)
    )
    # Taps of both signs made NaN of an infinity, which their sum would not.
    spread = Window((sh, sw), padding=(rows, columns))
    found = conv_transpose(nan_unless_finite(x), taps, bias, spread)
    return detours.near(found, conv(take(take(x, 1, low), 2, high), w, bias, window), x)
