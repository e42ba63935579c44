"""Ops on images as frameworks state them: channels second, and one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.errors import require
from eqsat.formats.graph.lookups import counting, number, taken
from eqsat.ir.sizes import Dim, is_static, product, static
from eqsat.ir.types import INDEX
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, constant
from eqsat.ops.products import Window, conv_transpose, grouped_conv, matmul
from eqsat.ops.reductions import reduce, window_count
from eqsat.ops.resampling import MAX_POSITIONS, interpolate

Sides = Sequence[int]


def _planar(
    kind: Op[...], x: Value, w: Value, bias: Value | None, *rest: Sides
) -> Value:
    """In one or two dimensions, of which the first is an image of a single row."""
    missing, (strides, dilations, low, high) = 4 - x.rank, rest
    parts: list[Any] = [
        (*[1] * missing, *strides),
        (*[1] * missing, *dilations),
        (*[(0, 0)] * missing, *zip(low, high, strict=True)),
    ]
    image, filters = (
        mv.transpose(
            mv.reshape(t, (*t.shape[:2], *[1] * missing, *t.shape[2:])), (0, 2, 3, 1)
        )
        for t in (x, w)
    )
    shift = mv.along(bias, 3, 4) if bias else mv.full([1] * 4, 0, x.element)
    found = mv.transpose(kind(image, filters, shift, Window(*parts)), (0, 3, 1, 2))
    return mv.reshape(found, (*found.shape[:2], *found.shape[2 + missing :]))


def convolved(
    x: Value,
    w: Value,
    bias: Value | None,
    strides: Sides,
    dilations: Sides,
    low: Sides,
    high: Sides,
) -> Value:
    """w is (filters, channels of a group, ...), and `low` and `high` pad with zeros."""
    require(is_static(w.shape) and x.rank in (3, 4, 5), "its filter is not known")
    if x.rank < 5:
        return _planar(grouped_conv, x, w, bias, strides, dilations, low, high)
    # Each plane of the filters convolves a batch of the planes that it meets.
    x = mv.pad_or_crop(x, 0, [0, 0, low[0], 0, 0], [0, 0, high[0], 0, 0])
    (batch, channels, depth, *image), (*sizes, planes, rows, columns) = x.shape, w.shape
    count, total = window_count(depth, planes, strides[0], dilations[0]), None
    for i in range(int(planes)):
        met = mv.slice_axis(x, 2, i * dilations[0], count, strides[0])
        part = convolved(
            mv.reshape(
                mv.transpose(met, (0, 2, 1, 3, 4)), (batch * count, channels, *image)
            ),
            mv.reshape(mv.slice_axis(w, 2, i, 1), (*sizes, rows, columns)),
            None if total else bias,
            *(each[1:] for each in (strides, dilations, low, high)),
        )
        total = total + part if total else part
    assert total
    return mv.transpose(
        mv.reshape(total, (batch, count, *total.shape[1:])), (0, 2, 1, 3, 4)
    )


def convolved_back(
    x: Value,
    w: Value,
    bias: Value | None,
    strides: Sides,
    dilations: Sides,
    low: Sides,
    high: Sides,
    groups: int,
) -> Value:
    """A transposed one. w is (channels, filters of a group, ...), and the sides crop."""
    if not (w.is_constant and np.isfinite(array_of(w)).all()):
        return _overlaid(x, w, bias, groups, strides, dilations, low, high)
    channels, share, *size = static(w.shape)
    grouped = mv.reshape(w, (groups, channels // groups, share, *size))
    turned = mv.transpose(grouped, (0, 2, 1, *range(3, grouped.rank)))
    w = mv.reshape(turned, (groups * share, channels // groups, *size))
    if x.rank < 5 and groups == max(dilations) == 1:
        sides = ([-amount for amount in side] for side in (low, high))
        return _planar(conv_transpose, x, w, bias, strides, dilations, *sides)
    # With gaps between the pixels, it is a convolution with mirrored filters.
    for axis in range(2, w.rank):
        w = mv.reverse(w, axis)
    zeros, gaps = [0] * x.rank, [0, 0, *(stride - 1 for stride in strides)]
    x = mv.pad(x, constant(0, x.element), zeros, zeros, gaps)
    spans = [(k - 1) * gap for k, gap in zip(size, dilations, strict=True)]
    before, after = (
        [0, 0, *(span - amount for span, amount in zip(spans, side, strict=True))]
        for side in (low, high)
    )
    x, none = mv.pad_or_crop(x, 0, before, after), [0] * len(size)
    return convolved(x, w, bias, [1] * len(size), dilations, none, none)


def _overlaid(
    x: Value, w: Value, bias: Value | None, groups: int, *geometry: Sides
) -> Value:
    """A transposed convolution as the sum of each pixel's products with a whole filter.

    Faster forms multiply the weights by zeros too, which would spread one that is NaN.
    """
    (batch, _, *image), (channels, share, *size) = x.shape, static(w.shape)
    own, count = channels // groups, len(size)
    pixels = mv.transpose(
        mv.reshape(x, (batch, groups, own, product(image))), (1, 0, 3, 2)
    )
    found = matmul(
        mv.reshape(pixels, (groups, batch * product(image), own)),
        mv.reshape(w, (groups, own, share * math.prod(size))),
    )
    pairs = (axis for i in range(count) for axis in (2 + i, 3 + count + i))
    found = mv.transpose(
        mv.reshape(found, (groups, batch, *image, share, *size)),
        (1, 0, 2 + count, *pairs),
    )
    areas = (n * k for n, k in zip(image, size, strict=True))
    found = mv.reshape(found, (batch, groups * share, *areas))
    for axis, along_it in enumerate(zip(image, size, *geometry, strict=True), 2):
        found = _summed_taps(found, axis, *along_it)
    return found + mv.along(bias, 1, x.rank) if bias else found


def _summed_taps(x: Value, axis: int, pixels: Dim, taps: int, *geometry: int) -> Value:
    """The axis holds each pixel's taps in a row. Those that land in one place are added."""
    stride, dilation, low, high = geometry
    length = (pixels - 1) * stride + (taps - 1) * dilation + 1 - low - high
    tap = counting(taps, 1, 2)
    start = counting(length, 0, 2) + low - tap * dilation
    pixel = ew.clamp(start / stride, 0, number(pixels - 1, 2))
    found = taken(x, axis, ew.cast(pixel * taps + tap, INDEX))
    shape = (*[1] * axis, length, taps, *[1] * (x.rank - axis - 1))
    lands = mv.reshape(ew.equal(pixel * stride, start), shape)
    total = reduce(ew.select(lands, found, 0), ew.add, [axis + 1])
    return mv.reshape(total, mv.replaced(x.shape, axis, length))


def blended(x: Value, axis: int, at: Value, low: Value) -> Value:
    """x between its elements along an axis. `low` is the one before each position."""
    high = ew.minimum(low + 1, number(x.shape[axis] - 1, 1))
    far = ew.clamp(at - ew.cast(low, at.element), 0, 1)
    if far.is_constant and is_static([x.shape[axis]]) and far.shape[0] <= MAX_POSITIONS:
        return interpolate(x, axis, *(array_of(t).tolist() for t in (low, high, far)))
    near, other = (taken(x, axis, ew.cast(i, INDEX)) for i in (low, high))
    far = mv.along(far, axis, x.rank)
    return near * (1 - far) + other * far
