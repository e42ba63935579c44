"""Winograd's three transforms, in the layouts and scaling of Linalg's ops.

A filter that eqsat folds may meet an input transform that MLIR lowers, so the
matrices here are part of the format. An axis whose filter has size 1 is left alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eqsat.errors import require
from eqsat.ir.sizes import Dim, product
from eqsat.ir.types import F32, F64, Array, Element, Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import constant
from eqsat.ops.movement import (
    broadcast_shape,
    concat,
    pad,
    reshape,
    slice_,
    slice_axis,
    transpose,
)
from eqsat.ops.products import NO_PADDING, Padding, Window, matmul, pad_image, plus_bias


@dataclass(frozen=True, eq=False, repr=False)
class Tile:
    """F(m, r): m outputs of a filter of size r, from m + r - 1 products."""

    m: int
    r: int
    g: Array
    bt: Array
    at: Array  #: with this axis's share of the scale
    growth: float  #: the expected error, in units of the type's epsilon

    @property
    def alpha(self) -> int:
        return self.m + self.r - 1

    def __repr__(self) -> str:
        return f"F_{self.m}_{self.r}"


def _matrix(rows: str, scale: float | list[float] = 1) -> Array:
    matrix = np.array([row.split() for row in rows.split(";")], np.float64)
    return np.asarray(matrix / np.reshape(scale, (-1, 1)))


F_2_3 = Tile(
    2,
    3,
    _matrix("-1 0 0; 1 -1 1; 1 1 1; 0 0 1", [1, 2, 2, 1]),
    _matrix("-1 0 1 0; 0 -1 1 0; 0 1 1 0; 0 -1 0 1"),
    _matrix("1 1 1 0; 0 -1 1 1"),
    growth=3,
)
F_4_3 = Tile(
    4,
    3,
    _matrix("1 0 0; -1 1 -1; -1 -1 -1; 1 -2 4; 1 2 4; 0 0 1", [1, 3, 3, 12, 12, 1]),
    _matrix(
        "4 0 -5 0 1 0; 0 4 -4 -1 1 0; 0 -4 -4 1 1 0;"
        "0 4 -2 -4 2 0; 0 -4 -2 4 2 0; 0 4 0 -5 0 1",
        16,
    ),
    _matrix("1 2 2 1 1 0; 0 -2 2 -2 2 0; 0 2 2 4 4 0; 0 -2 2 -8 8 4", 8 / 32),
    growth=50,
)
F_2_5 = Tile(
    2,
    5,
    _matrix(
        "1 0 0 0 0; 1 -1 1 -1 1; -1 -1 -1 -1 -1; -16 8 -4 2 -1; 1 2 4 8 16; 0 0 0 0 1",
        [1, 6, 6, 60, 60, 1],
    ),
    _matrix(
        "2 3 -4 -3 2 0; 0 2 1 -5 2 0; 0 -2 -5 -1 2 0;"
        "0 4 -2 -4 2 0; 0 -2 -4 2 4 0; 0 2 3 -4 -3 2",
        16,
    ),
    _matrix("1 2 2 4 2 0; 0 -2 2 -2 4 1", 2 / 16),
    growth=17,
)
#: The transform of an axis that is left alone.
F_1_1 = Tile(1, 1, *[np.ones((1, 1))] * 3, growth=0)  # type: ignore[arg-type,misc]
TILES = (F_2_3, F_4_3, F_2_5)

Tiles = tuple[Tile, Tile]  #: for the height and for the width


def to_spare(size: Dim, m: int) -> Dim:
    """The outputs that the last tile of m has beyond this size."""
    # Not `-size % m`: back ends divide sizes as numbers without a sign.
    return (size + m - 1) // m * m - size


def _rows(matrix: Array) -> str:
    return f"np.array({matrix.tolist()})"


def _times(matrix: Array, x: Value) -> Value:
    """`matrix` applied to the first axis of x."""
    if matrix.size == 1:
        return x
    flat = reshape(x, (x.shape[0], product(x.shape[1:])))
    return reshape(
        matmul(constant(matrix, x.element), flat), (len(matrix), *x.shape[1:])
    )


def _require_floats(x: Value) -> None:
    require(x.element.is_float, "the transforms hold fractions, and take only floats")


@op
def winograd_filter(w: Value, tiles: Tiles) -> Type:
    """FHWC to (alpha H, alpha W, C, F)."""
    f, h, v, c = w.shape
    _require_floats(w)
    require((h, v) == (tiles[0].r, tiles[1].r), "the filter does not fit the tile")
    return w.type.with_shape((tiles[0].alpha, tiles[1].alpha, c, f))


winograd_filter.declare(Trait.SUMS)


@winograd_filter.define
def _(w: Value, tiles: Tiles) -> Value:
    f, h, v, c = w.shape
    wide = ew.cast(w, F64 if w.element is F64 else F32)
    taps = reshape(transpose(wide, (1, 2, 3, 0)), (h * v, c, f))
    both = _times(np.kron(tiles[0].g, tiles[1].g), taps)
    return reshape(ew.cast(both, w.element), (tiles[0].alpha, tiles[1].alpha, c, f))


def _count(size: Dim, tile: Tile) -> Dim:
    require((size - tile.r + 1) % tile.m == 0, "the image is not whole tiles")
    return (size - tile.r + 1) // tile.m


@op
def winograd_input(x: Value, tiles: Tiles) -> Type:
    """NHWC to (alpha H, alpha W, tiles H, tiles W, N, C)."""
    (n, h, w, c), (a, b) = x.shape, tiles
    _require_floats(x)
    return x.type.with_shape((a.alpha, b.alpha, _count(h, a), _count(w, b), n, c))


winograd_input.declare(Trait.SUMS)


@winograd_input.numpy
def _(v: Value, x: str) -> str:
    a, b = v.tiles
    return f"winograd_input({x}, {_rows(a.bt)}, {_rows(b.bt)}, {a.m}, {b.m})"


@winograd_input.define
def _(x: Value, tiles: Tiles) -> Value:
    n, _, _, c = x.shape
    y = reshape(x, (1, *x.shape))
    for axis, tile in ((3, tiles[1]), (2, tiles[0])):
        count = _count(y.shape[axis], tile)
        rows = [slice_axis(y, axis, i, count, tile.m) for i in range(tile.alpha)]
        stacked = concat(rows, 0)
        flat = reshape(stacked, (tile.alpha, product(stacked.shape) // tile.alpha))
        y = reshape(_times(tile.bt, flat), stacked.shape)
    shape = (tiles[0].alpha, tiles[1].alpha, *y.shape[2:4], n, c)
    return reshape(transpose(y, (0, 2, 3, 1, 4)), shape)


def _products(v: Value, u: Value, widen: Element) -> Value:
    """Transformed tiles times transformed filters: a matmul for each point of a tile."""
    points = v.shape[0] * v.shape[1]
    # Terms are written in the order that they were built, and upstream has the filters first.
    filters = reshape(u, (points, *u.shape[2:]))
    rows = reshape(v, (points, v.shape[2] * v.shape[3] * v.shape[4], v.shape[5]))
    products = matmul(rows, filters, widen)
    return reshape(products, (*v.shape[:5], u.shape[3]))


@op
def winograd_output(y: Value, bias: Value, tiles: Tiles) -> Type:
    """(alpha H, alpha W, tiles H, tiles W, N, F) to NHWF, plus a bias."""
    (ah, aw, th, tw, n, f), (a, b) = y.shape, tiles
    _require_floats(y)
    require((ah, aw) == (a.alpha, b.alpha), "the operand does not fit the tile")
    shape = (n, th * a.m, tw * b.m, f)
    require(broadcast_shape([shape, bias.shape]) == shape, "the bias does not fit")
    require(y.element is bias.element, "the types differ")
    return y.type.with_shape(shape)


winograd_output.declare(Trait.SUMS)


@winograd_output.numpy
def _(v: Value, y: str, bias: str) -> str:
    a, b = v.tiles
    return f"np.add(winograd_output({y}, {_rows(a.at)}, {_rows(b.at)}), {bias})"


@winograd_output.define
def _(y: Value, bias: Value, tiles: Tiles) -> Value:
    (ah, aw, th, tw, n, f), (a, b) = y.shape, tiles
    both = _times(np.kron(a.at, b.at), reshape(y, (ah * aw, th, tw, n, f)))
    image = transpose(reshape(both, (a.m, b.m, th, tw, n, f)), (4, 2, 0, 3, 1, 5))
    return plus_bias(reshape(image, (n, th * a.m, tw * b.m, f)), bias)


def _in_whole_tiles(image: Value, padding: Padding, spare: Sequence[Dim]) -> Value:
    """One `pad` for both, which is what the targets look for."""
    (top, bottom), (left, right) = padding
    if min(top, bottom, left, right) < 0:
        image, top, bottom, left, right = pad_image(image, padding), 0, 0, 0, 0
    high = 0, bottom + spare[0], right + spare[1], 0
    return pad(image, constant(0, image.element), (0, top, left, 0), high)


def by_tiles(x: Value, u: Value, bias: Value, tiles: Tiles, padding: Padding) -> Value:
    """A convolution with no stride, whose filters u have been transformed.

    The image may have any size, a dynamic one too: it is padded to whole tiles.
    """
    size = Window(padding=padding).counts(x.shape[1:3], (tiles[0].r, tiles[1].r))
    spare = [to_spare(n, tile.m) for n, tile in zip(size, tiles, strict=True)]
    v = winograd_input(_in_whole_tiles(x, padding, spare), tiles)
    products = _products(v, u, bias.element)
    varies = zip(spare, bias.shape[1:3], strict=True)
    bias = _in_whole_tiles(bias, NO_PADDING, [0 if k == 1 else n for n, k in varies])
    whole = winograd_output(products, bias, tiles)
    return slice_(whole, [0] * 4, (x.shape[0], *size, u.shape[3]))
