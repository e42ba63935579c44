"""Parallel branches that are summed, as in RepVGG, become one convolution."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eqsat.egraph.rule import Rule, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.sizes import static
from eqsat.ir.types import F32, Type
from eqsat.ir.value import Op, Value
from eqsat.ops.arithmetic import add, mul
from eqsat.ops.constants import constant, is_finite, scalar
from eqsat.ops.movement import along, canonical, pad_or_crop
from eqsat.ops.products import Window, conv, depthwise_conv, filter_size, roomy
from eqsat.ops.sampling import Source

x, w, v, bias, other, window, inner = variables("x w v bias other window inner")
scale, shift = variables("scale shift")


def _summed(wide: Value, narrow: Value) -> Value:
    """Two convolutions of one image, of which the first reads all that the second does."""
    (x, w, bias), (_, v, other) = wide.args, narrow.args
    require(
        wide.type == narrow.type == Type(wide.shape, x.element), "the results differ"
    )
    require(x.element.is_float, "it is not on floats")
    require(is_finite(w) and is_finite(v), "the weights are not finite constants")
    require(bias.is_constant and other.is_constant, "a bias is not constant")
    require(wide.window.strides == narrow.window.strides, "the strides differ")
    low, high = [0] * w.rank, [0] * w.rank
    for i, (k, j) in enumerate(
        zip(*map(static, map(filter_size, (w, v))), strict=True)
    ):
        gap, axis = wide.window.dilations[i], w.rank - 3 + i
        require(j == 1 or gap == narrow.window.dilations[i], "the dilations differ")
        low[axis], rest = divmod(
            wide.window.padding[i][0] - narrow.window.padding[i][0], gap
        )
        high[axis] = k - j - low[axis]
        require(
            min(low + high) >= 0 == rest, "the second has taps that the first lacks"
        )
    both, biases = add(w, pad_or_crop(v, 0, low, high)), add(bias, other)
    require(
        roomy(x.element) is x.element or (is_finite(both) and is_finite(biases)),
        "a constant would overflow",
    )
    # The result would be the first itself, and so get no guard for the NaN of `inf * 0`.
    require(
        canonical(both) is not canonical(w), "the second adds nothing to the filter"
    )
    return wide.op(x, both, biases, wide.window)


def _as_convolution(kind: Op[...], x: Value, scale: Value, shift: Value) -> Value:
    """`x * scale + shift`."""
    [channels] = static(x.shape[3:])
    for c in (scale, shift):
        fits = c.shape in ((1, 1, 1, 1), (1, 1, 1, channels))
        require(c.is_constant and fits, "an operand is no constant for each channel")
    ones = (
        np.eye(channels)[:, None, None] if kind is conv else np.ones((1, 1, channels))
    )
    w = mul(constant(ones, x.element), along(scale, ones.ndim - 1, ones.ndim))
    return kind(x, w, shift, Window())


def _rules(kind: Op[...]) -> list[Rule]:
    wide = kind(x, w, bias, window)

    def sample(s: Source, x: Value) -> Value:
        c, size = int(x.shape[3]), s.pick([3, 1, 5])
        w = s.operand([c, size, size, c][kind is not conv :], F32)
        sides = (size // 2, size // 2)
        return kind(x, w, per_channel(s, x), Window(padding=(sides, sides)))

    def per_channel(s: Source, x: Value) -> Value:
        return s.operand([1, 1, 1, int(x.shape[3])], F32)

    def beside(branch: Callable[[Source, Value], Value]) -> Callable[[Rule], Rule]:
        def both(s: Source) -> Value:
            x = s.input(s.shape(4), F32)
            return add(sample(s, x), branch(s, x))

        return sampled_by(both)

    @beside(sample)
    @rule(add(wide, kind(x, v, other, inner)), error=2, sums_factors=True)
    def sum_convs(
        x: Value,
        w: Value,
        bias: Value,
        other: Value,
        v: Value,
        window: Window,
        inner: Window,
    ) -> Value:
        """The sum of two convolutions of one image is one, with their filters summed."""
        return _summed(kind(x, w, bias, window), kind(x, v, other, inner))

    @beside(lambda _, x: x)
    @rule(add(wide, x), error=2, sums_factors=True)
    def absorb_residual(x: Value, w: Value, bias: Value, window: Window) -> Value:
        """A convolution's own input, scaled or not, is added through its middle tap."""
        own = _as_convolution(kind, x, scalar(1, x), scalar(0, x))
        return _summed(kind(x, w, bias, window), own)

    @beside(lambda s, x: add(mul(x, per_channel(s, x)), per_channel(s, x)))
    @rule(
        add(wide, add(mul(x, scale), shift)),
        name="absorb-residual",
        error=4,
        sums_factors=True,
    )
    def absorb_norm(
        x: Value, scale: Value, shift: Value, bias: Value, w: Value, window: Window
    ) -> Value:
        return _summed(kind(x, w, bias, window), _as_convolution(kind, x, scale, shift))

    return [sum_convs, absorb_residual, absorb_norm]


MADE = (*_rules(conv), *_rules(depthwise_conv))
