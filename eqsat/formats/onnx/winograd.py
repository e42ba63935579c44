"""Winograd's convolution in standard ops.

Each pixel is kept as a row. Then a Gather cuts out the tiles, another puts them back,
and the transforms are products with small matrices on the left.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.extract.work import sizes
from eqsat.formats.onnx.emitter import SPELLINGS, Emitter, Operand
from eqsat.ir.sizes import Dim, Shape, static
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ops.constants import array_of, is_zero
from eqsat.ops.movement import reshape
from eqsat.ops.products import matmul
from eqsat.ops.winograd import Tile, winograd_input, winograd_output


def are_apart(rows: Dim, inner: Dim, columns: Dim) -> bool:
    """Whether each point of a tile gets a product of its own.

    ONNX Runtime packs one matrix of weights when it loads, but a batch of them in each
    run. That takes longer than splitting the rows, if the weights far outnumber them.
    """
    m, k, n = sizes([rows, inner, columns])
    return k * n > 2 * m * (k + n)


def times(e: Emitter, matrix: Array, x: Operand, *batch: int) -> Any:
    """Apply a matrix to the axis after `batch` of x, which may come in any shape."""
    if matrix.size == 1:
        return x
    lines = e("Reshape", x, [*batch, matrix.shape[1], -1])
    return e("MatMul", matrix.astype(np.float32), lines)


def tile_positions(tile: Tile, count: int) -> Array:
    """For each point of a tile and each tile, the pixel along one axis."""
    return np.add.outer(np.arange(tile.alpha), tile.m * np.arange(count))


def as_pixels(e: Emitter, image: Operand, batch: Dim) -> Operand:
    """The images of a batch go into each pixel's row."""
    return image if batch == 1 else e("Transpose", image, perm=(1, 2, 0, 3))


def as_image(e: Emitter, pixels: str, shape: Shape) -> str:
    n, h, w, f = shape
    if n == 1:
        return e.reshaped(pixels, shape)
    return e("Transpose", e.reshaped(pixels, (h, w, n, f)), perm=(2, 0, 1, 3))


def picked(
    e: Emitter, tiles: str, shape: Shape, size: Sequence[int], is_pooled: bool
) -> str:
    """The first `size` pixels, in order, from tiles of (height, width, down, across, row)."""
    a, b, down, across = static(shape[:4])
    rows = e.reshaped(tiles, (a * b * down * across, shape[4]))
    places = np.arange(a * b * down * across).reshape(a, b, down, across)
    index = places.transpose(2, 0, 3, 1).reshape(down * a, across * b)
    phases = [index[i::2, j::2] for i, j in np.ndindex(2, 2)] if is_pooled else [index]
    each = [e("Gather", rows, at[: size[0], : size[1]].ravel()) for at in phases]
    return e("Max", *each) if is_pooled else each[0]


def _rows_of_tiles(e: Emitter, v: Value) -> list[str]:
    """`winograd_input`, as a tensor for each row of a tile's points."""
    [x], (a, b) = v.args, v.tiles
    (n, h, w, c), (down, across) = x.shape, static(v.shape[2:4])
    pixels = as_pixels(e, x, n)
    lines = e(
        "Gather", e.reshaped(pixels, (h, w * n * c)), tile_positions(a, down).ravel()
    )
    half = e.reshaped(times(e, a.bt, lines), (a.alpha * down * w, n * c))
    starts = np.arange(a.alpha * down).reshape(a.alpha, 1, down, 1) * int(w)
    index = starts + tile_positions(b, across)[:, None, :]
    return [times(e, b.bt, e("Gather", half, each.ravel())) for each in index]


@SPELLINGS.of(winograd_input)
def _input(e: Emitter, v: Value) -> str:
    return e.reshaped(e("Concat", *_rows_of_tiles(e, v), axis=0), v.shape)


def _products(e: Emitter, x: str, rows: Dim, filters: Array) -> str:
    points, inner, columns = filters.shape
    x = e.reshaped(x, (points, rows, inner))
    if not are_apart(rows, inner, columns):
        return e("MatMul", x, filters)
    each = (e("MatMul", e("Gather", x, [i]), u) for i, u in enumerate(filters))
    return e("Concat", *each, axis=0)


def _layer(y: Value) -> tuple[Value, Value] | None:
    """The input transform and the constant filters that y is the plain product of."""
    if y.op is not reshape or (product := y.args[0]).op is not matmul:
        return None
    flat, filters = product.args
    if flat.op is not reshape or (tiles := flat.args[0]).op is not winograd_input:
        return None
    whole = (y.shape[0] * y.shape[1], tiles.shape[5], y.shape[5])
    fits = tiles.shape[:5] == y.shape[:5] and filters.shape == whole
    return (tiles, filters) if fits and filters.is_constant else None


@SPELLINGS.of(winograd_output)
def output_transform(e: Emitter, v: Value, is_pooled: bool = False) -> str:
    """With `is_pooled`, v has only the largest of each 2x2 pixels."""
    (y, bias), (a, b), (n, h, w, f) = v.args, v.tiles, v.shape
    (down, across), is_added = static(y.shape[2:4]), is_zero(bias)
    if layer := _layer(y):
        # One row of points at a time, which stays in the cache from end to end.
        filters = np.split(array_of(layer[1]), a.alpha)
        rows = [
            times(e, b.at, _products(e, x, down * across * n, u))
            for x, u in zip(_rows_of_tiles(e, layer[0]), filters, strict=True)
        ]
        if not is_added and bias.is_constant and bias.shape[:3] == (1, 1, 1):
            # One row goes into every result with one factor, a power of two.
            k = next(k for k, column in enumerate(a.at.T) if len(set(column)) == 1)
            share = array_of(bias).ravel() / np.float32(a.at[0, k])
            biased = e("Add", e.reshaped(rows[k], (b.m * down * across * n, f)), share)
            rows[k], is_added = e("Reshape", biased, [b.m, -1]), True
        half = e(
            "Concat",
            *(r if b.m > 1 else e("Reshape", r, [1, -1]) for r in rows),
            axis=0,
        )
    else:
        half = times(e, b.at, y, a.alpha)
    tiles, shape = times(e, a.at, half), (a.m, b.m, down, across, n * f)
    pixels = picked(e, tiles, shape, static((h, w)), is_pooled)
    image = as_image(e, pixels, v.shape)
    return image if is_added else e("Add", image, bias)
