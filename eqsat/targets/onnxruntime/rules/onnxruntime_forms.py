"""The forms that ONNX Runtime runs in its blocked layout."""

from __future__ import annotations

import numpy as np

from eqsat.egraph.rule import Rule, rule, variables
from eqsat.errors import require
from eqsat.formats.onnx.ops import as_planar, prelu
from eqsat.ir.sizes import static
from eqsat.ir.value import Op, Value
from eqsat.ops import add, constant, is_finite, maximum, mul, negate
from eqsat.ops.products import CONVOLUTIONS, Window, conv_transpose

x, w, bias, window, slope = variables("x w bias window slope")


def _planar(kind: Op[...]) -> Rule:
    @rule(kind(x, w, bias, window), name="onnxruntime-planar", error=1)
    def channels_first(x: Value, w: Value, bias: Value, window: Window) -> Value:
        """A convolution is ONNX's, whose channels come first, between two transposes."""
        return as_planar(kind(x, w, bias, window))

    return channels_first


MADE = [_planar(kind) for kind in (*CONVOLUTIONS, conv_transpose)]


@rule(prelu(x, slope), error=0, late=True)
def onnxruntime_prelu(x: Value, slope: Value) -> Value:
    """A PReLU is the sum of two ReLUs, which take no branch for each element."""
    require(
        slope.is_constant and is_finite(slope), "the slopes are no finite constants"
    )
    # The runtime keeps a product in the blocked layout if each channel has a factor.
    flipped = mul(x, constant(-np.ones(static(slope.shape)), x.element))
    return add(maximum(x, 0), mul(maximum(flipped, 0), negate(slope)))
