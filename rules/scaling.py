"""A constant scale and shift, such as BatchNorm's, fold into the weights before them."""

from __future__ import annotations

from eqsat.egraph.rule import Rule, rule, variables
from eqsat.errors import require
from eqsat.ir.value import Op, Value
from eqsat.ops.arithmetic import add, mul
from eqsat.ops.constants import splat_of
from eqsat.ops.movement import along
from eqsat.ops.products import (
    Pair,
    Window,
    conv,
    conv_transpose,
    depthwise_conv,
    grouped_conv,
    matmul,
)
from eqsat.rules.algebra import multiplied, require_normal, require_range, summed

x, w, bias, c, window, zero_points = variables("x w bias c window zero_points")


def _require_per_channel(c: Value, result: Value) -> None:
    require(c.is_constant, "the other operand is not constant")
    per_channel = set(c.shape[:-1]) == {1} and c.shape[-1] in (1, result.shape[-1])
    require(per_channel, "the constant varies along more than the channels")


def _scaled(w: Value, c: Value, axis: int) -> Value:
    require(w.is_constant, "the weights are not constant")
    require(
        w.element.is_float and w.element is c.element, "the weights would not hold it"
    )
    require(splat_of(c) != 1, "the scale is 1")
    require_normal(c)
    scaled = mul(w, along(c, axis, w.rank))
    require_range(scaled, w)
    return scaled


def _rules(kind: Op[...], axis: int) -> tuple[Rule, Rule]:
    convolution = kind(x, w, bias, window, zero_points)

    @rule(mul(convolution, c), error=2)
    def fold_scale(
        x: Value, w: Value, bias: Value, c: Value, window: Window, zero_points: Pair
    ) -> Value:
        """A scale for each channel goes into the weights and the bias."""
        _require_per_channel(c, kind(x, w, bias, window, zero_points))
        return kind(x, _scaled(w, c, axis), multiplied(bias, c), window, zero_points)

    @rule(add(convolution, c), error=1)
    def fold_shift(
        x: Value, w: Value, bias: Value, c: Value, window: Window, zero_points: Pair
    ) -> Value:
        """A shift for each channel goes into the bias."""
        _require_per_channel(c, kind(x, w, bias, window, zero_points))
        require(splat_of(c) != 0, "the shift is 0")
        # A sum of products near 1 is rounded by some epsilons, whatever its bias.
        bias = summed(bias, c, noise=32 * c.element.epsilon)
        return kind(x, w, bias, window, zero_points)

    return fold_scale, fold_shift


fold_scale, fold_shift = _rules(conv, 0)
depthwise_scale, depthwise_shift = _rules(depthwise_conv, 2)
grouped_scale, grouped_shift = _rules(grouped_conv, 0)
transposed_scale, transposed_shift = _rules(conv_transpose, 0)


@rule(mul(matmul(x, w), c), name="fold-scale", error=2)
def matmul_scale(x: Value, w: Value, c: Value) -> Value:
    _require_per_channel(c, matmul(x, w))
    return matmul(x, _scaled(w, c, w.rank - 1))
