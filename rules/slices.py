"""Slices, pads and reversals compose, and fold into the convolutions beside them."""

from __future__ import annotations

from typing import Any

from eqsat.egraph.rule import Rule, rule, variables
from eqsat.errors import require
from eqsat.ir.sizes import Shape, static
from eqsat.ir.value import Op, Value
from eqsat.ops.constants import is_finite, splat_of
from eqsat.ops.movement import Perm, pad, reverse, slice_, transpose
from eqsat.ops.products import CONVOLUTIONS, Pair, Window, conv_transpose, filter_size

x, w, bias, value, window, zero_points, axis = variables(
    "x w bias value window zero_points axis"
)
starts, sizes, steps, low, high = variables("starts sizes steps low high")
first, whole, strides, before, after, perm = variables(
    "first whole strides before after perm"
)


@rule(slice_(slice_(x, first, whole, strides), starts, sizes, steps))
def fuse_slices(
    x: Value, first: Shape, strides: Shape, starts: Shape, sizes: Shape, steps: Shape
) -> Value:
    """Two slices are one."""
    strides, steps = strides or (1,) * x.rank, steps or (1,) * x.rank
    offsets = [a + b * s for a, b, s in zip(first, starts, strides, strict=True)]
    return slice_(
        x, offsets, sizes, [s * t for s, t in zip(strides, steps, strict=True)]
    )


@rule(pad(pad(x, value, before, after), value, low, high))
def fuse_pads(
    x: Value, value: Value, before: Shape, after: Shape, low: Shape, high: Shape
) -> Value:
    """Two pads with one value are one."""
    low, high = (
        tuple(a + b for a, b in zip(*sides, strict=True))
        for sides in ((before, low), (after, high))
    )
    return pad(x, value, low, high)


@rule(slice_(pad(x, value, low, high), starts, sizes))
def slice_of_pad(
    x: Value, value: Value, low: Shape, high: Shape, starts: Shape, sizes: Shape
) -> Value:
    """A slice that only cuts padding off pads less."""
    before = [a - start for a, start in zip(low, starts, strict=True)]
    after = [size - a - n for size, a, n in zip(sizes, before, x.shape, strict=True)]
    require(min(static([*before, *after])) >= 0, "the slice cuts into the operand")
    return pad(x, value, before, after)


@rule(transpose(pad(x, value, low, high, steps), perm))
def pad_last(
    x: Value, value: Value, low: Shape, high: Shape, steps: Shape, perm: Perm
) -> Value:
    """Padding after a transpose moves fewer elements, and may fold into what follows."""
    sides: list[Any] = [side and [side[i] for i in perm] for side in (low, high, steps)]
    return pad(transpose(x, perm), value, *sides)


@rule(reverse(reverse(x, axis), axis))
def cancel_reversals(x: Value) -> Value:
    """A reversal undoes itself."""
    return x


def more_padding(
    w: Value, value: Value, low: Shape, high: Shape, window: Window, zero_points: Pair
) -> Window:
    """A convolution's window, with a pad of its input taken in."""
    require(splat_of(value) == zero_points[0], "it does not pad with the zero point")
    require(set(low[::3] + high[::3]) == {0}, "it pads the batch or the channels")
    # Explicit zeros turn an infinite weight into NaN, and a window's own do not.
    require(is_finite(w), "the weights are not known to be finite")
    rows, columns = (
        (a + int(b), c + int(d))
        for (a, c), b, d in zip(window.padding, low[1:3], high[1:3], strict=True)
    )
    return window._replace(padding=(rows, columns))


def _fold_pad(kind: Op[...]) -> Rule:
    @rule(kind(pad(x, value, low, high), w, bias, window, zero_points))
    def fold_pad(
        x: Value,
        value: Value,
        low: Shape,
        high: Shape,
        w: Value,
        bias: Value,
        window: Window,
        zero_points: Pair,
    ) -> Value:
        """A convolution pads its own input."""
        return kind(
            x,
            w,
            bias,
            more_padding(w, value, low, high, window, zero_points),
            zero_points,
        )

    return fold_pad


def _skip_crop(kind: Op[...]) -> Rule:
    @rule(kind(slice_(x, starts, sizes), w, bias, window, zero_points))
    def skip_crop(
        x: Value,
        starts: Shape,
        sizes: Shape,
        w: Value,
        bias: Value,
        window: Window,
        zero_points: Pair,
    ) -> Value:
        """A strided convolution needs no slice to leave out rows that it never reads."""
        require(
            set(starts) == {0} and sizes[::3] == x.shape[::3],
            "it is no crop of the end",
        )
        axes = zip(sizes[1:3], x.shape[1:3], window.padding, strict=True)
        require(all(n == m or not p[1] for n, m, p in axes), "the padding would move")
        size = filter_size(w)
        same = window.counts(sizes[1:3], size) == window.counts(x.shape[1:3], size)
        require(same, "a window would read what was cut")
        return kind(x, w, bias, window, zero_points)

    return skip_crop


fold_pad, fold_depthwise_pad, fold_grouped_pad = map(_fold_pad, CONVOLUTIONS)
skip_crop, skip_depthwise_crop, skip_grouped_crop = map(_skip_crop, CONVOLUTIONS)


@rule(slice_(conv_transpose(x, w, bias, window, zero_points), starts, sizes))
def fold_crop(
    x: Value,
    w: Value,
    bias: Value,
    window: Window,
    zero_points: Pair,
    starts: Shape,
    sizes: Shape,
) -> Value:
    """A transposed convolution crops its own result."""
    shape = conv_transpose(x, w, bias, window, zero_points).shape
    require(sizes[::3] == shape[::3], "it slices the batch or the channels")
    require(bias.shape[1:3] == (1, 1), "the bias varies over the image")
    rows, columns = (
        (a - int(start), b - int(n - start - size))
        for (a, b), start, size, n in zip(
            window.padding, starts[1:], sizes[1:], shape[1:], strict=False
        )
    )
    return conv_transpose(
        x, w, bias, window._replace(padding=(rows, columns)), zero_points
    )
