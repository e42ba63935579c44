"""A constant scale and shift, such as BatchNorm's, fold into the weights beside them."""

from __future__ import annotations

import functools
from typing import Any

from eqsat.egraph.rule import Rule, rule, variables
from eqsat.errors import require
from eqsat.ir.sizes import Shape
from eqsat.ir.value import Op, Value
from eqsat.ops.arithmetic import add, mul
from eqsat.ops.constants import scalar, splat_of
from eqsat.ops.movement import (
    Perm,
    along,
    broadcast,
    broadcast_shape,
    reshape,
    reshaped_operand,
    transpose,
)
from eqsat.ops.products import (
    NO_PADDING,
    Pair,
    Window,
    conv,
    conv_transpose,
    depthwise_conv,
    filter_size,
    grouped_conv,
    matmul,
    roomy,
)
from eqsat.rules.algebra import (
    multiplied,
    require_normal,
    require_range,
    require_small,
    summed,
)

x, w, bias, c, window, zero_points = variables("x w bias c window zero_points")
how = variables("how")[0]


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


@rule(mul(add(matmul(x, w), bias), c), name="fold-scale", error=2)
def linear_scale(x: Value, w: Value, bias: Value, c: Value) -> Value:
    shift = multiplied(bias, c)
    if roomy(c.element) is not c.element:  # the sums might only fit with the bias
        require_small(shift)
    return add(matmul_scale.function(x, w, c), shift)


def _moved(move: Op[...] | None, x: Value, c: Value, how: Any) -> tuple[Value, Value]:
    """x after a reshape or a transpose, and c as a constant for each of its channels."""
    require(c.is_constant and c.element.is_float, "the operand is no float constant")
    require(broadcast_shape([x.shape, c.shape]) == x.shape, "the constant broadcasts x")
    if move is transpose:
        x, c = transpose(x, how), transpose(c, how)
    elif move is reshape:
        shape = reshaped_operand(c.shape, x.shape, how)
        require(shape is not None, "the constant varies within axes that are joined")
        x, c = reshape(x, how), reshape(c, shape or ())
    _require_per_channel(c, x)
    return x, c


def _into_matmul(combine: Op[...], x: Value, c: Value, w: Value) -> Value:
    if combine is mul:
        return matmul(x, _scaled(w, c, w.rank - 2))
    row = broadcast(c, (*w.shape[:-2], 1, w.shape[-2]))
    return add(matmul(x, w), _shift(c, matmul(row, w)))


def _into_convolution(combine: Op[...], c: Value, product: Value) -> Value:
    (x, w, bias), kind, window = product.args, product.op, product.window
    require(product.element is x.element, "it widens")
    if combine is mul:
        return kind(x, _scaled(w, c, w.rank - 1), bias, window)
    require(window.padding == NO_PADDING, "the padding is not shifted")
    patch = broadcast(c, (1, *filter_size(w), x.shape[3]))
    shift = _shift(c, kind(patch, w, scalar(0, bias), Window()))
    return kind(x, w, summed(shift, bias, noise=32 * c.element.epsilon), window)


def _shift(before: Value, after: Value) -> Value:
    """What a shift of a product's operand adds to its result."""
    require(after.is_constant, "the weights are not constant")
    require(splat_of(before) != 0, "the shift is 0")
    require_small(before)
    require_small(after)
    return after


def _forward(combine: Op[...]) -> list[Rule]:
    declare = functools.partial(rule, name="fold-forward", error=4, late=True)
    scaled = combine(x, c)

    @declare(matmul(scaled, w))
    def into_matmul(x: Value, w: Value, c: Value) -> Value:
        """A scale or a shift for each channel goes into the product that reads it."""
        return _into_matmul(combine, *_moved(None, x, c, None), w)

    @declare(matmul(reshape(scaled, how), w))
    def into_rows(x: Value, w: Value, c: Value, how: Shape) -> Value:
        return _into_matmul(combine, *_moved(reshape, x, c, how), w)

    def into(kind: Op[...]) -> list[Rule]:
        @declare(kind(scaled, w, bias, window))
        def into_conv(
            x: Value, w: Value, bias: Value, c: Value, window: Window
        ) -> Value:
            x, c = _moved(None, x, c, None)
            return _into_convolution(combine, c, kind(x, w, bias, window))

        @declare(kind(transpose(scaled, how), w, bias, window))
        def into_layout(
            x: Value, w: Value, bias: Value, c: Value, window: Window, how: Perm
        ) -> Value:
            x, c = _moved(transpose, x, c, how)
            return _into_convolution(combine, c, kind(x, w, bias, window))

        return [into_conv, into_layout]

    return [into_matmul, into_rows, *into(conv), *into(depthwise_conv)]


MADE = (*_forward(mul), *_forward(add))
