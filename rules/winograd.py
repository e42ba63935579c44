"""Winograd's convolution: fewer multiplications, for more additions and rounding."""

from __future__ import annotations

from eqsat.egraph.rule import Rule, rule, spreading, variables
from eqsat.errors import require
from eqsat.ir.sizes import is_static, static
from eqsat.ir.value import Value
from eqsat.ops.arithmetic import cast
from eqsat.ops.containment import containing
from eqsat.ops.movement import slice_
from eqsat.ops.products import Pair, Window, conv, pad_image, roomy
from eqsat.ops.winograd import (
    F_1_1,
    F_2_3,
    F_2_5,
    F_4_3,
    Tile,
    tile_products,
    winograd_filter,
    winograd_input,
    winograd_output,
)

x, w, bias, window, zero_points = variables("x w bias window zero_points")


def _winograd(tile: Tile) -> Rule:
    m, r = tile.m, tile.r

    def guard(direct: Value, fast: Value) -> Value:
        rows, columns = (m if k == r else 1 for k in direct.args[1].shape[1:3])
        return containing(direct, fast, (rows, columns))

    @spreading(guard)
    @rule(
        conv(x, w, bias, window, zero_points),
        name=f"winograd-f{m}x{r}",
        error=tile.growth,
        late=True,
    )
    def winograd(
        x: Value, w: Value, bias: Value, window: Window, zero_points: Pair
    ) -> Value:
        """A convolution is a batch of matmuls between transformed tiles and filters."""
        require(
            x.element.is_float and bias.element.is_float, "integers would be rounded"
        )
        size = w.shape[1:3]
        require(
            size in ((r, r), (1, r), (r, 1)),
            f"the filter is not {r}x{r}, 1x{r} or {r}x1",
        )
        require(window.strides == (1, 1), "it has a stride")
        require(window.dilations == (1, 1), "it has a dilation")
        require(
            is_static(x.shape[1:] + w.shape),
            "the image or the filter has a dynamic size",
        )
        shape = conv(x, w, bias, window, zero_points).shape
        require(0 not in shape + x.shape, "it is empty")
        rows, columns = tiles = tuple(tile if k == r else F_1_1 for k in size)
        below, right = (
            -n % t.m for n, t in zip(static(shape[1:3]), tiles, strict=True)
        )
        (top, bottom), (left, last) = window.padding

        # The transforms add up many elements, and scale them.
        element = bias.element
        x, w, bias = (cast(t, roomy(t.element)) for t in (x, w, bias))
        u = winograd_filter(w, (rows, columns))
        image = pad_image(x, ((top, bottom + below), (left, last + right)))
        v = winograd_input(image, (rows, columns))
        products = tile_products(v, u, bias.element)
        if bias.shape[1:3] != (1, 1):
            extra = [
                n * (k != 1)
                for n, k in zip((below, right), bias.shape[1:3], strict=True)
            ]
            bias = pad_image(bias, ((0, extra[0]), (0, extra[1])))
        whole = winograd_output(products, bias, (rows, columns))
        return cast(slice_(whole, [0] * 4, shape), element)

    return winograd


winograd_f2x3, winograd_f4x3, winograd_f2x5 = map(_winograd, (F_2_3, F_4_3, F_2_5))
