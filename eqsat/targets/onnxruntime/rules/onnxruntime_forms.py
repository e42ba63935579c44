"""The forms that ONNX Runtime runs in its blocked layout."""

from __future__ import annotations

import numpy as np

from eqsat.egraph.rule import Rule, rule, variables
from eqsat.errors import require
from eqsat.formats.onnx.ops import TO_NCHW, TO_NHWC, as_planar, prelu
from eqsat.formats.onnx.planar_winograd import TILES, planar_winograd
from eqsat.ir.sizes import is_static, static
from eqsat.ir.types import F32
from eqsat.ir.value import Op, Value
from eqsat.ops import add, constant, is_finite, maximum, mul, negate
from eqsat.ops.movement import reshape, transpose
from eqsat.ops.products import CONVOLUTIONS, Window, conv, conv_transpose
from eqsat.ops.winograd import winograd_filter

x, w, bias, window, slope = variables("x w bias window slope")


def _planar(kind: Op[...]) -> Rule:
    @rule(kind(x, w, bias, window), name="onnxruntime-planar", error=1)
    def channels_first(x: Value, w: Value, bias: Value, window: Window) -> Value:
        """A convolution is ONNX's, whose channels come first, between two transposes."""
        return as_planar(kind(x, w, bias, window))

    return channels_first


MADE = [_planar(kind) for kind in (*CONVOLUTIONS, conv_transpose)]


@rule(conv(x, w, bias, window), error=16, late=True)
def onnxruntime_winograd(x: Value, w: Value, bias: Value, window: Window) -> Value:
    """A 3x3 convolution is six 1x3 ones, on sums of its rows: F(4, 3) along one axis."""
    require(w.shape[1:3] == (3, 3), "the filter is not 3x3")
    require(window[:2] == ((1, 1), (1, 1)), "it has a stride or a dilation")
    require(x.element is w.element is bias.element is F32, "it is not in f32")
    require(w.is_constant and bias.is_constant, "the weights are not constant")
    require(bias.shape[:3] == (1, 1, 1), "the bias varies over the image")
    require(is_static(x.shape[1:]), "the image has a dynamic size")
    require(0 not in x.shape + conv(x, w, bias, window).shape, "it is empty")
    u = winograd_filter(reshape(w, (w.shape[0], 3, 1, 3 * w.shape[3])), TILES)
    found = planar_winograd(transpose(x, TO_NCHW), u, bias, window.padding)
    return transpose(found, TO_NHWC)


@rule(prelu(x, slope), error=0, late=True)
def onnxruntime_prelu(x: Value, slope: Value) -> Value:
    """A PReLU is the sum of two ReLUs, which take no branch for each element."""
    require(
        slope.is_constant and is_finite(slope), "the slopes are no finite constants"
    )
    # The runtime keeps a product in the blocked layout if each channel has a factor.
    flipped = mul(x, constant(-np.ones(static(slope.shape)), x.element))
    return add(maximum(x, 0), mul(maximum(flipped, 0), negate(slope)))
