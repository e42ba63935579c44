"""The kernels that NumPy runs fastest, found in the ops that they stand for.

The lowering takes these rules in the order of this file, so the larger patterns come
before those of their parts.
"""

from __future__ import annotations

import math

import numpy as np

from eqsat.egraph.rule import Function, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.sizes import Shape, is_static, static
from eqsat.ir.types import F32, F64
from eqsat.ir.value import Trait, Value, expand
from eqsat.ops import arithmetic as ew
from eqsat.ops import products as pr
from eqsat.ops.constants import array_of, is_zero, splat_of
from eqsat.ops.movement import pad, reshape, slice_
from eqsat.ops.sampling import Source
from eqsat.ops.winograd import Tiles, winograd_input, winograd_output
from eqsat.routines.arrays import PANEL
from eqsat.targets.numpy import ops as kernel

x, y, w, bias, slope, low, high, test, f = variables("x y w bias slope low high test f")
tiles, flat, tiled, padding, starts, sizes = variables(
    "tiles flat tiled padding starts sizes"
)
_PRODUCTS = pr.matmul(reshape(winograd_input(x, tiles), flat), w)


def _require_wide_floats(x: Value) -> None:
    require(x.element in (F32, F64) and x.rank, "it is no tensor of f32 or f64")


def _transforms(s: Source) -> Value:
    written = expand(kernel.winograd_conv(*kernel.sample_winograd(s)))
    assert written
    return written.args[0] if written.op is slice_ else written


@sampled_by(_transforms)
@rule(
    winograd_output(reshape(_PRODUCTS, tiled), bias, tiles),
    name="numpy-winograd",
    error=4,
)
def join_transforms(
    x: Value, w: Value, bias: Value, tiles: Tiles, tiled: Shape
) -> Value:
    """A Winograd convolution runs a few rows of tiles at a time, within the cache."""
    _require_wide_floats(x)
    require(w.rank == 3, "the tiles are regrouped")
    points, (c, n) = tiles[0].alpha * tiles[1].alpha, static(w.shape[1:])
    same = tiled == (*winograd_input(x, tiles).shape[:5], n)
    require(same and (points, c) == (w.shape[0], x.shape[3]), "the tiles are regrouped")
    require(is_static(x.shape[1:]) and 0 not in x.shape, "its size is dynamic or 0")
    require(bias.shape[1:3] == (1, 1), "the bias varies over the image")
    # Only a constant is worth cutting up.
    width = PANEL if w.is_constant and n % PANEL == 0 else n
    u = kernel.in_panels(reshape(w, (*tiled[:2], c, n)), width)
    return kernel.winograd_conv(x, u, bias, tiles, pr.NO_PADDING)


@rule(
    kernel.winograd_conv(pad(x, y, low, high), w, bias, tiles, pr.NO_PADDING),
    name="numpy-winograd",
)
def join_padding(
    x: Value, y: Value, low: Shape, high: Shape, w: Value, bias: Value, tiles: Tiles
) -> Value:
    require(is_zero(y), "it does not pad with zeros")
    require(not any(low[::3] + high[::3]), "it pads the batch or the channels")
    require(0 not in x.shape, "it is empty")
    (top, left), (bottom, right) = static(low[1:3]), static(high[1:3])
    return kernel.winograd_conv(x, w, bias, tiles, ((top, bottom), (left, right)))


@rule(
    slice_(kernel.winograd_conv(x, w, bias, tiles, padding), (0, 0, 0, 0), sizes),
    name="numpy-winograd",
    error=4,
)
def join_crop(
    x: Value, w: Value, bias: Value, tiles: Tiles, padding: pr.Padding, sizes: Shape
) -> Value:
    whole = kernel.winograd_conv(x, w, bias, tiles, padding).shape
    require(sizes[::3] == whole[::3], "it cuts the batch or the channels")
    rows, columns = (
        (before, after - int(n - kept))
        for (before, after), n, kept in zip(padding, whole[1:], sizes[1:], strict=False)
    )
    # Rows past the crop would reach the kept ones through rounding, or as NaN.
    require(min(rows[1], columns[1]) >= 0, "it cuts more than padding")
    return kernel.winograd_conv(x, w, bias, tiles, (rows, columns))


@rule(pr.matmul(x, w))
def numpy_panels(x: Value, w: Value) -> Value:
    """Weights are stored in panels of columns, which BLAS reads without packing them."""
    require(x.element is F32 and w.is_constant, "the weights are no constant of f32")
    width = math.gcd(int(w.shape[-1]), PANEL)
    require(1 < width < w.shape[-1], "the weights do not divide into panels")
    return kernel.matmul_panels(x, kernel.in_panels(w, width))


def _require_gentle(x: Value, slope: Value) -> None:
    _require_wide_floats(x)
    require(ew.mul(x, slope).shape == x.shape, "the slope broadcasts it")
    slopes = array_of(slope)
    require(np.all((slopes > 0) & (slopes <= 1)), "a slope is not in (0, 1]")


@rule(ew.select(ew.greater(x, 0), x, ew.mul(x, slope)))
def numpy_leaky(x: Value, slope: Value) -> Value:
    """A leaky ReLU is the larger of x and its multiple."""
    _require_gentle(x, slope)
    return kernel.leaky(x, slope)


@rule(ew.add(ew.maximum(x, 0), ew.mul(ew.minimum(x, 0), slope)), name="numpy-leaky")
def sum_of_sides(x: Value, slope: Value) -> Value:
    _require_gentle(x, slope)
    return kernel.two_sided(x, slope)


def _number(bound: Value) -> float:
    number = splat_of(bound) if bound.type.size == 1 else math.nan
    require(number is not None and number == number, "a bound is not one number")
    return float(number)


def _require_no_tie(x: Value, low: Value) -> None:
    """NumPy may keep -0 where the lower bound is +0."""
    unsigned = _number(low) or (is_zero(low) and kernel.lacks_negative_zero(x))
    require(unsigned, "the lower bound is a zero, and x may be -0")


@rule(ew.select(ew.greater(x, low), x, low))
def numpy_fmax(x: Value, low: Value) -> Value:
    """Choosing x where it is above a bound is the maximum that passes over NaN."""
    _require_wide_floats(x)
    _require_no_tie(x, low)
    return kernel.above(x, low)


@rule(ew.select(test, x, y))
def numpy_select(test: Value, x: Value, y: Value) -> Value:
    """Floats are chosen by masking their bits."""
    _require_wide_floats(x)
    return kernel.select_bits(test, x, y)


@rule(ew.clamp(x, low, high), name="numpy-clip")
def split_clamp(x: Value, low: Value, high: Value) -> Value:
    """A clamp between two numbers takes one pass, or else one for each bound."""
    _require_wide_floats(x)
    return ew.minimum(ew.maximum(x, low), high)


@rule(ew.minimum(ew.maximum(x, low), high))
def numpy_clip(x: Value, low: Value, high: Value) -> Value:
    _require_wide_floats(x)
    _require_no_tie(x, low)
    require(_number(low) < _number(high) != 0, "the upper bound is low, or a zero")
    return kernel.clip(x, low, high)


@rule(ew.elementwise(f, x, y))
def numpy_by_rows(f: Function, x: Value, y: Value) -> Value:
    """A bound or a value for each channel is repeated, so that NumPy's loop is long."""
    require(f.op in kernel.UFUNCS, "NumPy has no plain ufunc for it")
    _require_wide_floats(x)
    shape = f(x, y).shape
    if Trait.COMMUTATIVE in f.op.traits and (x.is_constant or x.shape != shape):
        x, y = y, x
    require(x.shape == shape, "both operands broadcast")
    if f.op in (ew.maximum, ew.minimum):
        # NumPy does not order the zeros, but of two equals it gives the second.
        wins = _number(y) or is_zero(y) == (f.op is ew.maximum)
        require(wins, "the bound is the zero that loses a tie")
    else:
        by_channel = y.shape[-1] != 1 and set(y.shape[:-1]) == {1}
        require(by_channel, "no operand is one value for each channel")
    return kernel.by_rows(x, y, f.op)
