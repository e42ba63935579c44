"""Winograd's F(4, 3) along the height alone, as convolutions with the channels first.

It halves the multiplications, where both axes would quarter them. But nearly all of it
runs in ONNX Runtime's blocked layout, so it pays on layers that are too small for that.
"""

from __future__ import annotations

import numpy as np

from eqsat.errors import require
from eqsat.formats.onnx.emitter import SPELLINGS, Emitter, Operand
from eqsat.formats.onnx.ops import TO_NCHW, TO_NHWC
from eqsat.ir.sizes import static
from eqsat.ir.types import Array, Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops.constants import array_of
from eqsat.ops.movement import concat, slice_axis, transpose
from eqsat.ops.products import Padding, Window, conv, pad_image
from eqsat.ops.winograd import (
    F_1_1,
    F_4_3,
    by_tiles,
)

TILES = F_4_3, F_1_1
#: Each point's share of the output transform's scale, which its filters take.
_SCALES = np.array([4, 8, 8, 4, 4, 16], np.float32)


@op
def conv_to_planes(x: Value, w: Value, bias: Value, window: Window) -> Type:
    """`conv`, with the channels of its result first."""
    return transpose(conv(x, w, bias, window), TO_NCHW).type


conv_to_planes.declare(Trait.SUMS)
conv_to_planes.define(
    lambda x, w, bias, window: transpose(conv(x, w, bias, window), TO_NCHW)
)


@op
def planar_winograd(x: Value, u: Value, bias: Value, padding: Padding) -> Type:
    """A 3x3 `Conv`. In u, the filters' three columns count as channels."""
    (n, _, *size), filters = x.shape, u.shape[3]
    spans = (k + sum(sides) - 2 for k, sides in zip(size, padding, strict=True))
    return x.type.with_shape((n, filters, *spans))


planar_winograd.declare(Trait.SUMS | Trait.PRODUCT)


@planar_winograd.define
def _(x: Value, u: Value, bias: Value, padding: Padding) -> Value:
    rows, sides = padding
    image = pad_image(transpose(x, TO_NHWC), ((0, 0), sides))
    columns = [slice_axis(image, 2, i, image.shape[2] - 2) for i in range(3)]
    return transpose(
        by_tiles(concat(columns, 3), u, bias, TILES, (rows, (0, 0))), TO_NCHW
    )


def _filtered(
    e: Emitter, x: Operand, channels: int, taps: Array, **more: object
) -> str:
    """The same taps down each channel. An Add and a Relu after it fuse into it."""
    w = np.tile(np.asarray(taps, np.float32)[:, None], (channels, 1, 1, 1))
    return e("Conv", x, w, group=channels, kernel_shape=w.shape[2:], **more)


def _point(e: Emitter, x: Value, taps: Array, top: int, bottom: int) -> str:
    """One point of each tile. A tap of 0 at an end is left out, with a row of padding."""
    first, last = np.flatnonzero(taps)[[0, -1]].tolist()
    above, below = min(first, top), min(len(taps) - 1 - last, bottom)
    taps, pads = taps[above : len(taps) - below], [top - above, 0, bottom - below, 0]
    gap = 2 if len(taps) % 2 and not taps[1::2].any() else 1
    geometry = {"strides": [4, 1], "dilations": [gap, 1], "pads": pads}
    return _filtered(e, x, int(x.shape[1]), taps[::gap], **geometry)


def _rows(e: Emitter, points: list[str], channels: int) -> list[str]:
    """The output transform, in sums alone: a Sub would leave the blocked layout."""

    def plus(x: str, factor: int, y: str) -> str:
        return e("Add", _filtered(e, y, channels, np.array([factor])), x)

    first, a, b, c, d, last = points
    sums, differences = (
        (e("Add", a, b), e("Add", c, d)),
        (plus(b, -1, a), plus(d, -1, c)),
    )
    return [
        e("Add", first, e("Add", *sums)),
        plus(differences[0], 2, differences[1]),
        plus(sums[0], 4, sums[1]),
        e("Add", last, plus(differences[0], 8, differences[1])),
    ]


@SPELLINGS.of(planar_winograd)
def _spelled(e: Emitter, v: Value) -> str:
    (x, u, bias), ((top, bottom), (left, right)) = v.args, v.padding
    require(u.is_constant and bias.is_constant, "the weights are not constant")
    (f, h, w), extra = static(v.shape[1:]), -int(v.shape[2]) % 4
    if e.is_trial:  # nothing else can decline, and folding the filters is slow
        return ""
    filters = array_of(u).reshape(6, 1, 3, -1, f).transpose(0, 4, 3, 1, 2)
    points = [
        e(
            "Conv",
            _point(e, x, taps, top, bottom + extra),
            each * scale,
            kernel_shape=[1, 3],
            pads=[0, left, 0, right],
        )
        for taps, each, scale in zip(F_4_3.bt, filters, _SCALES, strict=True)
    ]
    # With the channels last, a Concat puts the rows of each tile in turn.
    lines = (
        e("Reshape", e("Transpose", row, perm=TO_NHWC), [-1, w * f])
        for row in _rows(e, points, f)
    )
    image = e("Reshape", e("Concat", *lines, axis=1), [-1, h + extra, w, f])
    # The last convolution crops and adds the bias. Being the transpose's only reader, it
    # also lets the runtime go straight back to the blocked layout.
    ones = np.tile(np.eye(extra + 1, 1, dtype=np.float32), (f, 1, 1, 1))
    shift = np.broadcast_to(array_of(bias).ravel(), f)
    planes = e("Transpose", image, perm=TO_NCHW)
    return e("Conv", planes, ones, shift, group=f, kernel_shape=ones.shape[2:])
