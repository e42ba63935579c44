"""Dilated convolutions as plain ones."""

from __future__ import annotations

from eqsat.egraph.rule import rule, variables
from eqsat.errors import require
from eqsat.ir.sizes import static
from eqsat.ir.value import Value
from eqsat.ops.constants import is_finite
from eqsat.ops.movement import reshape, slice_, transpose
from eqsat.ops.products import Pair, Window, conv, pad_image

x, w, bias, window, zero_points = variables("x w bias window zero_points")


@rule(conv(x, w, bias, window, zero_points), error=2, late=True)
def dilation_to_batch(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair
) -> Value:
    """A dilated convolution is a plain one of each phase, which Winograd then takes."""
    require(window.dilations != (1, 1), "it has no dilation")
    require(window.strides == (1, 1), "it has a stride")
    require(x.element.is_float and is_finite(w), "the weights are not finite floats")
    require(bias.shape[:3] == (1, 1, 1), "the bias varies over the image")
    shape = conv(x, w, bias, window, zero_points).shape
    require(0 not in shape + x.shape, "it is empty")
    (dh, dw), (n, *_, c) = window.dilations, x.shape
    axes = zip(window.padding, static(x.shape[1:3]), (dh, dw), strict=True)
    rows, columns = ((a, b + -(a + size + b) % d) for (a, b), size, d in axes)
    image = pad_image(x, (rows, columns))
    h, v = image.shape[1] // dh, image.shape[2] // dw
    phases = transpose(reshape(image, (n, h, dh, v, dw, c)), (0, 2, 4, 1, 3, 5))
    sums = conv(reshape(phases, (n * dh * dw, h, v, c)), w, bias, Window())
    _, h, v, f = sums.shape
    whole = transpose(reshape(sums, (n, dh, dw, h, v, f)), (0, 3, 1, 4, 2, 5))
    return slice_(reshape(whole, (n, h * dh, v * dw, f)), [0] * 4, shape)
