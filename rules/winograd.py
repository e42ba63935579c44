"""Winograd's convolution: fewer multiplications, for more additions and rounding."""

from __future__ import annotations

from eqsat.egraph.rule import Rule, rule, spreading, variables
from eqsat.errors import require
from eqsat.ir.sizes import is_static
from eqsat.ir.value import Value
from eqsat.ops.arithmetic import cast
from eqsat.ops.containment import containing
from eqsat.ops.movement import assume
from eqsat.ops.products import Pair, Window, conv, roomy
from eqsat.ops.winograd import (
    F_1_1,
    F_2_3,
    F_2_5,
    F_4_3,
    Tile,
    Tiles,
    by_tiles,
    winograd_filter,
)

x, w, bias, window, zero_points = variables("x w bias window zero_points")


def _winograd(tile: Tile) -> Rule:
    m, r = tile.m, tile.r

    def tiles_for(w: Value) -> Tiles:
        rows, columns = (tile if k == r else F_1_1 for k in w.shape[1:3])
        return rows, columns

    def contain(direct: Value, fast: Value) -> Value:
        rows, columns = tiles_for(direct.args[1])
        return containing(direct, fast, (rows.m, columns.m))

    @spreading(contain)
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
        require(is_static(w.shape), "the filter has a dynamic size")
        # As upstream, `--apply` leaves an image whose own type does not give its channels.
        declared = x.args[0] if x.op is assume else x
        require(is_static(declared.shape[3:]), "the image's channels are dynamic")
        shape = conv(x, w, bias, window, zero_points).shape
        require(0 not in shape + x.shape, "it is empty")
        tiles, element = tiles_for(w), bias.element
        # The transforms add up many elements, and scale them.
        x, w, bias = (cast(t, roomy(t.element)) for t in (x, w, bias))
        u = winograd_filter(w, tiles)
        return cast(by_tiles(x, u, bias, tiles, window.padding), element)

    return winograd


winograd_f2x3, winograd_f4x3, winograd_f2x5 = map(_winograd, (F_2_3, F_4_3, F_2_5))
