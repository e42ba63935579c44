"""The forms that ONNX Runtime runs in its blocked layout."""

from __future__ import annotations

import functools

import numpy as np

from eqsat.egraph.rule import Rule, rule, sampled_by, spreading, variables
from eqsat.errors import require
from eqsat.formats.onnx.ops import TO_NCHW, TO_NHWC, as_planar, prelu
from eqsat.ir.sizes import is_static, static
from eqsat.ir.types import F32
from eqsat.ir.value import Op, Value
from eqsat.ops import add, constant, is_finite, maximum, mul, negate
from eqsat.ops import winograd as wg
from eqsat.ops.containment import contained, containing
from eqsat.ops.movement import full, reshape, transpose
from eqsat.ops.products import CONVOLUTIONS, Padding, Pair, Window, conv, conv_transpose
from eqsat.ops.reductions import pool
from eqsat.ops.sampling import Source
from eqsat.ops.winograd import F_4_3, Tiles, winograd_filter, winograd_output
from eqsat.targets.onnxruntime.banded_winograd import banded_winograd, pooled_bands
from eqsat.targets.onnxruntime.planar_winograd import (
    TILES,
    conv_to_planes,
    planar_winograd,
)
from eqsat.targets.onnxruntime.pooled import HALVING, halved, halved_conv, pooled_tiles

x, w, bias, window, slope = variables("x w bias window slope")
padding, tiles, fast, tile = variables("padding tiles fast tile")


def _planar(kind: Op[...]) -> Rule:
    @rule(kind(x, w, bias, window), name="onnxruntime-planar", error=1)
    def channels_first(x: Value, w: Value, bias: Value, window: Window) -> Value:
        """A convolution is ONNX's, whose channels come first, between two transposes."""
        return as_planar(kind(x, w, bias, window))

    return channels_first


MADE = [_planar(kind) for kind in (*CONVOLUTIONS, conv_transpose)]


def _require_plain_3x3(x: Value, w: Value, bias: Value, window: Window) -> None:
    require(w.shape[1:3] == (3, 3), "the filter is not 3x3")
    require(window[:2] == ((1, 1), (1, 1)), "it has a stride or a dilation")
    require(x.element is w.element is bias.element is F32, "it is not in f32")
    require(w.is_constant and bias.is_constant, "the weights are not constant")
    require(bias.shape[:3] == (1, 1, 1), "the bias varies over the image")
    require(is_static(x.shape[1:]), "the image has a dynamic size")
    require(0 not in x.shape + conv(x, w, bias, window).shape, "it is empty")


def _contained_in_planes(direct: Value, fast: Value) -> Value:
    """Within the last transpose, which the next layer's first one cancels."""
    (x, w, bias), [planes] = direct.args, fast.args
    found = contained(planes, x, w, bias, conv_to_planes, direct.window, (4, 1))
    return transpose(found, TO_NHWC)


@spreading(_contained_in_planes)
@rule(conv(x, w, bias, window), error=16, late=True)
def onnxruntime_winograd(x: Value, w: Value, bias: Value, window: Window) -> Value:
    """A 3x3 convolution is six 1x3 ones, on sums of its rows: F(4, 3) along one axis."""
    _require_plain_3x3(x, w, bias, window)
    u = winograd_filter(reshape(w, (w.shape[0], 3, 1, 3 * w.shape[3])), TILES)
    found = planar_winograd(transpose(x, TO_NCHW), u, bias, window.padding)
    return transpose(found, TO_NHWC)


@spreading(functools.partial(containing, tile=(4, 4)))
@rule(conv(x, w, bias, window), error=F_4_3.growth, late=True)
def onnxruntime_bands(x: Value, w: Value, bias: Value, window: Window) -> Value:
    """A 3x3 convolution is Winograd's F(4, 3), on one band of the image at a time."""
    _require_plain_3x3(x, w, bias, window)
    return banded_winograd(x, winograd_filter(w, (F_4_3, F_4_3)), bias, window.padding)


def _require_even_bias(bias: Value) -> None:
    """It is added after the maximum."""
    require(bias.is_constant and is_finite(bias), "the bias is no finite constant")
    require(bias.shape[1:3] == (1, 1), "the bias varies over the image")


@rule(pool(banded_winograd(x, w, bias, padding), *HALVING), name="onnxruntime-pooled")
def pool_bands(x: Value, w: Value, bias: Value, padding: Padding) -> Value:
    """A maximum over 2x2 pixels is taken from Winograd's tiles, with no image between."""
    _require_even_bias(bias)
    return pooled_bands(x, w, bias, padding)


def _pooled_transform(s: Source) -> Value:
    tile = s.pick(wg.TILES)
    a, b = s.pick([(tile, tile), (tile, wg.F_1_1), (wg.F_1_1, tile)])
    y = s.input((a.alpha, b.alpha, 1 + s.size(), 1 + s.size(), *s.shape(2)))
    shape = winograd_output(y, full([1] * 4, 0, y.element), (a, b)).shape
    return halved(winograd_output(y, s.operand(s.against(shape), y.element), (a, b)))


@sampled_by(_pooled_transform)
@rule(pool(winograd_output(x, bias, tiles), *HALVING), name="onnxruntime-pooled")
def pool_tiles(x: Value, bias: Value, tiles: Tiles) -> Value:
    """A maximum over 2x2 pixels is taken from Winograd's tiles, with no image between."""
    _require_even_bias(bias)
    return pooled_tiles(x, bias, tiles)


def _pooled_choice(s: Source) -> Value:
    x = s.input([s.size(), 3 + s.size(), 3 + s.size(), s.size()], F32)
    w = s.operand([filters := s.size(), 3, 3, int(x.shape[3])], F32)
    direct = conv(x, w, s.operand([1, 1, 1, filters], F32), Window())
    return halved(containing(direct, s.input(static(direct.shape), F32), (4, 4)))


@sampled_by(_pooled_choice)
@rule(pool(contained(fast, x, w, bias, conv, window, tile), *HALVING))
def onnxruntime_pool_inside(
    fast: Value, x: Value, w: Value, bias: Value, window: Window, tile: Pair
) -> Value:
    """A maximum over 2x2 pixels comes before the choice of Winograd or the direct sum."""
    return contained(halved(fast), x, w, bias, halved_conv, window, tile)


@rule(prelu(x, slope), error=0, late=True)
def onnxruntime_prelu(x: Value, slope: Value) -> Value:
    """A PReLU is the sum of two ReLUs, which take no branch for each element."""
    require(
        slope.is_constant and is_finite(slope), "the slopes are no finite constants"
    )
    # The runtime keeps a product in the blocked layout if each channel has a factor.
    flipped = mul(x, constant(-np.ones(static(slope.shape)), x.element))
    return add(maximum(x, 0), mul(maximum(flipped, 0), negate(slope)))
