"""Transposed convolutions: recognised where they were lowered, and lowered two ways."""

from __future__ import annotations

from eqsat.egraph.rule import rule, spreading, variables
from eqsat.errors import require
from eqsat.ir.sizes import Shape, static
from eqsat.ir.value import Value, expand
from eqsat.ir.walks import postorder, substitute
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import is_zero
from eqsat.ops.containment import containing
from eqsat.ops.movement import full, pad, reshape, reverse, transpose
from eqsat.ops.products import (
    Pair,
    Window,
    adder,
    conv,
    conv_transpose,
    depth_to_space,
    direct,
    pad_image,
    roomy,
)
from eqsat.ops.winograd import TILES
from eqsat.rules.slices import more_padding

x, w, bias, window, zero_points = variables("x w bias window zero_points")
value, low, high, gaps = variables("value low high gaps")
_TRANSPOSED = conv_transpose(x, w, bias, window, zero_points)


def _flipped(w: Value) -> Value:
    return reverse(reverse(w, 1), 2)


def _guard(transposed: Value, fast: Value) -> Value:
    """Where the stride does not divide the filter, some phases get taps of zero."""
    sizes = zip(
        static(transposed.args[1].shape[1:3]), transposed.window.strides, strict=True
    )
    if not (fast.element.is_float and any(k % s for k, s in sizes)):
        return fast
    # Winograd would leave a huge pixel's rounding under those taps, where no check looks.
    kept = {
        v: direct(v.args[0], v.args[1], v.args[2], conv, v.window, v.zero_points)
        for v in postorder([fast], transposed.args, constants=False)
        if v.op is conv and any(tile.r in v.args[1].shape[1:3] for tile in TILES)
    }
    return containing(transposed, substitute(fast, kept))


@spreading(_guard)
@rule(_TRANSPOSED, error=2, late=True)
def transpose_conv_to_conv(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair
) -> Value:
    """It is a convolution with the reversed filter; with a stride, one for each phase."""
    (f, kh, kw, c), (sh, sw) = static(w.shape), window.strides
    (top, bottom), (left, right) = window.padding
    require(0 not in (*x.shape[1:3], kh, kw), "the image or the filter is empty")
    if (sh, sw) == (1, 1):
        sides = (top + kh - 1, bottom + kh - 1), (left + kw - 1, right + kw - 1)
        if min(*sides[0], *sides[1]) >= 0:
            return conv(x, _flipped(w), bias, Window(padding=sides), zero_points)
    element = bias.element
    if not is_zero(bias):  # the sums may be out of range until it is added
        x, w, bias = (ew.cast(t, roomy(t.element)) for t in (x, w, bias))
    h, v = -(-kh // sh), -(-kw // sw)
    w = pad_image(w, ((0, h * sh - kh), (0, v * sw - kw)), zero_points[1])
    phases = transpose(reshape(w, (f, h, sh, v, sw, c)), (2, 4, 0, 1, 3, 5))
    filters = _flipped(reshape(phases, (sh * sw * f, h, v, c)))
    image = pad_image(x, ((h - 1, h - 1), (v - 1, v - 1)), zero_points[0])
    sums = conv(image, filters, full([1] * 4, 0, bias.element), Window(), zero_points)
    whole = depth_to_space(reshape(sums, (*sums.shape[:3], sh, sw, f)))
    sides = (top, bottom + kh - h * sh), (left, right + kw - v * sw)
    return ew.cast(adder(element)(pad_image(whole, sides), bias), element)


@rule(_TRANSPOSED, error=2, late=True)
def transpose_conv_to_matmul(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair
) -> Value | None:
    """It is one matmul, whose columns are shifted and summed (col2im)."""
    static(w.shape[1:3])
    return expand(conv_transpose(x, w, bias, window, zero_points))


@rule(conv(pad(x, value, low, high, gaps), w, bias, window, zero_points), error=2)
def recognise_transpose_conv(
    x: Value,
    value: Value,
    low: Shape,
    high: Shape,
    gaps: tuple[int, ...],
    w: Value,
    bias: Value,
    window: Window,
    zero_points: Pair,
) -> Value:
    """A convolution over an image stuffed with zeros is a transposed convolution."""
    require(window[:2] == ((1, 1), (1, 1)), "it has a stride or a dilation")
    padding = more_padding(w, value, low, high, window, zero_points).padding
    require(not any(gaps[::3]), "it stuffs the batch or the channels")
    size = static(w.shape[1:3])
    rows, columns = (
        (a - k + 1, b - k + 1) for (a, b), k in zip(padding, size, strict=True)
    )
    strides = (gaps[1] + 1, gaps[2] + 1) if gaps else (1, 1)
    # Any padded convolution is a transposed one, but only these were lowered from one.
    enlarges = any(
        sum(sides) + k > 1 for sides, k in zip((rows, columns), size, strict=True)
    )
    require(gaps or enlarges, "it does not enlarge the image")
    window = Window(strides, padding=(rows, columns))
    return conv_transpose(x, _flipped(w), bias, window, zero_points)
