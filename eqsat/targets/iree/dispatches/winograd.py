"""Winograd's transforms: one pass each, with a whole tile in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from eqsat.ir.sizes import Dim, Shape, product
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.targets.iree.dispatches.code import Code, Number, Vector
from eqsat.targets.iree.dispatches.epilogue import Output
from eqsat.targets.iree.dispatches.layouts import Placed, placed
from eqsat.targets.iree.dispatches.tiles import spread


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
    """A workgroup takes one row of tiles: each one's row, column, image and channel."""
    *_, down, across, images, channels = shape
    image, row = code.digits(code.workgroup, [images, down])
    for column in code.range(code.size(across)):
        for vector in code.range(int(channels), step=code.lanes):
            yield row, column, image, *spread(code, vector, 1, channels, code.lanes)


def _workgroups(shape: Shape) -> Dim:
    return product([shape[2], shape[4]])


def input_transform(out: Output, x: Value) -> Value:
    code, v = out.code, out.group.root
    (a, b), pixels = v.tiles, placed(x, lambda at: at.runs(code.lanes))
    for row, column, image, c in _tiles(code, v.shape):
        at = [
            [[image, row * a.m + i, column * b.m + j, c] for i in range(a.alpha)]
            for j in range(b.alpha)
        ]
        for i, j, point in _transformed(code, a.bt, b.bt, pixels, at):
            out.store(point, [i, j, row, column, image, c])
    return out.finished("winograd_input", _workgroups(v.shape))


def output_transform(out: Output, y: Value) -> Value:
    """Its root is `cropped_output`, which lacks what the last tiles have to spare."""
    code, v = out.code, out.group.root
    (a, b), points = v.tiles, placed(y, lambda at: at.runs(code.lanes))

    def within(axis: int, tile: Number, size: int, i: int) -> Iterator[Number]:
        spare = y.shape[axis + 1] * size - v.shape[axis]
        always = isinstance(spare, int) and i < size - spare
        for _ in (
            [None]
            if always
            else code.if_below(tile * size + i, code.size(v.shape[axis]))
        ):
            yield tile * size + i

    for row, column, image, c in _tiles(code, y.shape):
        at = [
            [[i, j, row, column, image, c] for i in range(a.alpha)]
            for j in range(b.alpha)
        ]
        for i, j, pixel in _transformed(code, a.at, b.at, points, at):
            for down in within(1, row, a.m, i):
                for across in within(2, column, b.m, j):
                    out.store(pixel, [image, down, across, c])
    return out.finished("winograd_output", _workgroups(y.shape))
