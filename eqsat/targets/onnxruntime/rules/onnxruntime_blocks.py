"""What keeps ONNX Runtime from leaving its blocked layout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eqsat.egraph.rule import Function, any_op, rule, variables
from eqsat.errors import require
from eqsat.formats.onnx.ops import TO_NCHW, TO_NHWC, enlarged
from eqsat.ir.types import F32
from eqsat.ir.value import Value
from eqsat.ops.constants import constant
from eqsat.ops.movement import replaced, transpose
from eqsat.ops.products import Window, conv
from eqsat.ops.resampling import interpolate
from eqsat.targets.onnxruntime.blocks import BLOCK, in_blocks, whole_blocks

f, x, xs, w, bias, window, first, axis = variables("f x xs w bias window first axis")
up, down, across, left, right, along = variables("up down across left right along")


@rule(conv(x, w, bias, window), error=2, late=True)
def onnxruntime_whole_blocks(x: Value, w: Value, bias: Value, window: Window) -> Value:
    """A convolution reads a whole block of channels, whose copies of the last share its weights."""
    require(x.element is F32 and w.is_constant, "the weights are no constant of f32")
    channels = int(x.shape[3])
    require(channels < BLOCK or channels % 4, "the runtime fills the block itself")
    # A weight of 0 would make NaN of an infinity. These shares add up to 1 exactly.
    halves = 0.5 ** np.arange(1, whole_blocks(channels) - channels + 1)
    shares = np.r_[np.ones(channels - 1), halves, halves[-1]].reshape(1, 1, 1, -1)
    return conv(in_blocks(x, 3), in_blocks(w, 3) * constant(shares, F32), bias, window)


@rule(in_blocks(any_op(f, *xs), axis))
def onnxruntime_fill_first(f: Function, xs: list[Value], axis: int) -> Value:
    """An op gives a whole block of channels if its operands, or its filters, have one."""
    shape, sources = f.shape(xs), f.roles(xs).sources(axis)
    require(sources, "the op does not follow that axis")
    require(shape[axis] != 1, "the op may broadcast that axis")
    filled = [
        in_blocks(y, sources[i]) if i in sources and y.shape[sources[i]] != 1 else y
        for i, y in enumerate(xs)
    ]
    return f.giving(replaced(shape, axis, whole_blocks(int(shape[axis]))))(*filled)


@rule(
    interpolate(interpolate(x, first, up, down, across), axis, left, right, along),
    late=True,
)
def onnxruntime_resize(
    x: Value,
    first: int,
    up: Sequence[int],
    down: Sequence[int],
    across: Sequence[float],
    axis: int,
    left: Sequence[int],
    right: Sequence[int],
    along: Sequence[float],
) -> Value:
    """A pass along each axis of an image is one `Resize`, whose channels come first."""
    require((x.rank, first, axis) == (4, 1, 2), "it is not down and across an image")
    passes = (2, up, down, across), (3, left, right, along)
    return transpose(enlarged(transpose(x, TO_NCHW), "Resize", passes), TO_NHWC)
