"""Winograd's transforms: one pass each, with a whole tile in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from eqsat.ir.sizes import Dim, Shape, product
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.targets.cpu.kernels.code import Code, Vector
from eqsat.targets.cpu.kernels.direct import store_pixel
from eqsat.targets.cpu.kernels.epilogue import Output
from eqsat.targets.cpu.kernels.layouts import Placed, placed
from eqsat.targets.cpu.kernels.loops import Number, least

#: Ordinary products are some 40 times a pixel's largest lane. With this many times,
#: their rounding nears 1e-4 of the pixels beside it.
_DWARFS = 256


def _times(matrix: Array, vectors: Sequence[Vector]) -> Iterator[Vector]:
    for row in matrix.tolist():
        (first, factor), *rest = (
            (x, f) for x, f in zip(vectors, row, strict=True) if f
        )
        total = first if factor == 1 else first * factor
        for x, factor in rest:
            total = x.code.fma(x, factor, total)
        yield total


def _transformed(
    code: Code,
    left: Array,
    right: Array,
    x: Placed,
    tile: Sequence[Sequence[Sequence[Number]]],
) -> Iterator[tuple[int, int, Vector]]:
    """Each element of `left @ tile @ right.T`, with its row and its column.

    `tile` has positions in x, column by column.
    """
    columns = [[*_times(left, [x.load(code, at) for at in column])] for column in tile]
    for i, row in enumerate(zip(*columns, strict=True)):
        for j, found in enumerate(_times(right, row)):
            yield i, j, found


def _tiles(code: Code, shape: Shape) -> Iterator[tuple[Number, ...]]:
    """A workgroup takes one row of tiles: each one's row, column and image."""
    *_, down, across, images, _ = shape
    image, row = code.digits(code.workgroup, [images, down])
    for column in code.range(code.size(across)):
        yield row, column, image


def _channels(
    code: Code, shape: Shape, carried: list[Vector] | None = None
) -> Iterator[Number]:
    for vector in code.range(int(shape[-1]), step=code.lanes, carried=carried):
        yield from code.spread(vector, 1, shape[-1], code.lanes)


def _workgroups(shape: Shape) -> Dim:
    return product([shape[2], shape[4]])


def input_transform(out: Output, x: Value) -> Value:
    code, v = out.code, out.group.root
    (a, b), pixels = v.tiles, placed(x, lambda at: at.runs(code.lanes))
    for row, column, image in _tiles(code, v.shape):
        for c in _channels(code, v.shape):
            at = [
                [[image, row * a.m + i, column * b.m + j, c] for i in range(a.alpha)]
                for j in range(b.alpha)
            ]
            for i, j, point in _transformed(code, a.bt, b.bt, pixels, at):
                out.store(point, [i, j, row, column, image, c])
    return out.finished("winograd_input", _workgroups(v.shape))


def _within(
    out: Output, tile: Sequence[Number], i: int, j: int
) -> Iterator[list[Number]]:
    """The image, row and column of a tile's pixel, unless it is one to spare."""
    code, v, (row, column, image) = out.code, out.group.root, tile

    def along(axis: int, tile: Number, size: int, i: int) -> Iterator[Number]:
        spare = v.args[0].shape[axis + 1] * size - v.shape[axis]
        always = isinstance(spare, int) and i < size - spare
        for _ in (
            [None]
            if always
            else code.if_below(tile * size + i, code.size(v.shape[axis]))
        ):
            yield tile * size + i

    for down in along(1, row, v.tiles[0].m, i):
        for across in along(2, column, v.tiles[1].m, j):
            yield [image, down, across]


def _store_tile(
    out: Output, points: Placed, position: Sequence[Number]
) -> Iterator[tuple[int, int, Vector]]:
    """Store one vector of each pixel of a tile, and give it as it was before the epilogue."""
    (a, b), (*tile, c) = out.group.root.tiles, position
    at = [[[i, j, *position] for i in range(a.alpha)] for j in range(b.alpha)]
    for i, j, pixel in _transformed(out.code, a.at, b.at, points, at):
        for place in _within(out, tile, i, j):
            out.store(pixel, [*place, c])
        yield i, j, pixel


def output_transform(out: Output, y: Value) -> Value:
    """Its root is `cropped_output`, which lacks what the last tiles have to spare."""
    points = placed(y, lambda at: at.runs(out.code.lanes))
    for tile in _tiles(out.code, y.shape):
        for c in _channels(out.code, y.shape):
            for _ in _store_tile(out, points, [*tile, c]):
                continue
    return out.finished("winograd_output", _workgroups(y.shape))


def checked_transform(out: Output, y: Value, x: Value, w: Value) -> Value:
    """Its root is `checked_output`.

    A pixel is what is left of products that cancel, and keeps their rounding. Where they
    dwarf it in every channel, or are not finite, it is summed again directly. The squares
    that show this are added up while both are in registers.
    """
    code, v = out.code, out.group.root
    (a, b), points = v.tiles, placed(y, lambda at: at.runs(code.lanes))
    # How much of each point's square reaches a pixel. Equal shares have one sum.
    shares = np.outer((a.at**2).mean(0), (b.at**2).mean(0))
    distinct = sorted(set(shares.ravel().tolist()))
    squares, lanes = code.scratch(a.m * b.m * code.lanes), code.lanes
    for row, column, image in _tiles(code, y.shape):
        for pixel in range(a.m * b.m):
            code.store(code.splat(0), squares, pixel * lanes)
        total = [code.splat(0)]
        for c in _channels(code, y.shape, total):
            sums = dict.fromkeys(distinct, code.splat(0))
            for j, i in np.ndindex(b.alpha, a.alpha):
                point = points.load(code, [i, j, row, column, image, c])
                sums[shares[i, j]] = code.fma(point, point, sums[shares[i, j]])
            for share, each in sums.items():
                total[0] = code.fma(each, share / _DWARFS**2, total[0])
            for i, j, found in _store_tile(out, points, [row, column, image, c]):
                at = (i * b.m + j) * lanes
                code.store(code.fma(found, found, code.load(squares, at)), squares, at)
        bound = code.across(total[0], "add")
        bound += bound - bound  # no square reaches NaN, but one may reach an infinity
        for down in code.range(least(a.m, code.size(v.shape[1]) - row * a.m)):
            for across in code.range(least(b.m, code.size(v.shape[2]) - column * b.m)):
                square = code.load(squares, (down * b.m + across) * lanes)
                for _ in code.if_none(code.compare("oge", square, bound)):
                    place = [image, row * a.m + down, column * b.m + across]
                    store_pixel(out, x, w, v.padding, place)
    return out.finished("winograd_output", _workgroups(y.shape))
