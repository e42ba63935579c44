"""The runtime's own layout for convolutions, so that extraction sees what leaving it costs."""

from __future__ import annotations

from eqsat.egraph.rule import Rule, rule, variables
from eqsat.formats.onnx.ops import as_planar
from eqsat.ir.value import Op, Value
from eqsat.ops.products import CONVOLUTIONS, Window, conv_transpose

x, w, bias, window = variables("x w bias window")


def _planar(kind: Op[...]) -> Rule:
    @rule(kind(x, w, bias, window), name="onnxruntime-planar", error=1)
    def channels_first(x: Value, w: Value, bias: Value, window: Window) -> Value:
        """A convolution is ONNX's, whose channels come first, between two transposes."""
        return as_planar(kind(x, w, bias, window))

    return channels_first


MADE = [_planar(kind) for kind in (*CONVOLUTIONS, conv_transpose)]
