"""A tile of a matrix product, summed in registers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from eqsat.extract.work import ASSUMED_SIZE, sizes, when_stepping
from eqsat.ir.sizes import Dim, product
from eqsat.targets.cpu.kernels.code import Buffer, Code, Vector
from eqsat.targets.cpu.kernels.instructions import MULTIPLY_ADD, Instruction
from eqsat.targets.cpu.kernels.layouts import Axis
from eqsat.targets.cpu.kernels.loops import Number, least
from eqsat.targets.cpu.machine import machine

#: Rows that are evenly spaced share one address register. Others take one each.
MOST_ROWS, MOST_APART = 12, 8
#: A loop this short is written out.
_SHORT = 4
#: Up to this many rows go one by one, in a kernel that expects so few.
_THIN = 2


class Tile(NamedTuple):
    rows: int
    vectors: int

    def slots(self, how: Instruction = MULTIPLY_ADD) -> float:
        """The products that one step has time for. It also loads, and waits for its sums."""
        loads = self.rows + self.vectors
        products = (self.rows + how.widening) * self.vectors
        return max(products, 1.2 * loads, 6) + how.load * loads


def rows_for(height: Dim) -> int:
    """The rows that a tile is chosen for. Where few are expected, many may still come."""
    return height if isinstance(height, int) else max(*sizes([height]), ASSUMED_SIZE)


def _is_often_thin(height: Dim) -> bool:
    rows = when_stepping(height) or sizes([height])[0]
    return rows <= _THIN and not isinstance(height, int)


def by_thinness(code: Code, height: Dim, count: Number, tile: Tile) -> Iterator[bool]:
    """Write both ways to take `count` rows of so many, by a `for` over this.

    It gives True for the way that goes row by row, as when a text is being written.
    """
    if not _is_often_thin(height):
        yield tile.rows == 1 and height == 1
        return
    yield from (True for _ in code.if_below(count, _THIN + 1))
    yield from (False for _ in code.if_below(_THIN, count))


def computed_rows(height: Dim, padded: Number, code: Code) -> Number:
    """The rows that a product reads, of those that fill its last tile."""
    if not _is_often_thin(height):
        return padded
    count = code.size(height)
    return least(padded, count + (count - least(count, _THIN)) * MOST_ROWS)


def best_tile(
    rows: int, vectors: int, most: int = MOST_ROWS, how: Instruction = MULTIPLY_ADD
) -> Tile:
    """The tile of at most so many rows that covers these in the fewest cycles."""
    return _best(rows, vectors, most, how, machine().registers)


@functools.cache
def _best(rows: int, vectors: int, most: int, how: Instruction, registers: int) -> Tile:
    held = max(step.left for step in how.steps)
    heights = range(1, 1 + min(most, max(rows, 1)))
    widths = range(1, 1 + min(8, max(vectors, 1)))
    tiles = itertools.starmap(Tile, itertools.product(heights, widths))
    return min(
        (t for t in tiles if (t.rows + held) * t.vectors + how.spare <= registers),
        key=lambda t: -(-rows // t.rows) * -(-vectors // t.vectors) * t.slots(how),
    )


def positions(
    code: Code, inner: Axis, step: int, sums: list[Vector]
) -> Iterator[tuple[Number, Number]]:
    """The loops over an axis: at every `step` positions, the number and the offset."""
    if not inner:
        yield 0, 0
        return
    (size, stride), rest = inner[0], inner[1:]
    within, each = product([d.size for d in rest]), 1 if rest else step
    short = isinstance(size * within, int) and size * within <= _SHORT
    for i in (
        range(0, int(size), each)
        if short
        else code.range(code.size(size), step=each, carried=sums)
    ):
        for k, offset in positions(code, rest, step, sums):
            yield i * code.size(within) + k, i * code.size(stride) + offset


def add_products(
    code: Code,
    how: Instruction,
    left: Buffer,
    rows: Sequence[Number],
    stride: Number,
    right: Callable[[int], Sequence[Vector]],
    sums: list[Vector],
) -> None:
    """One round of an instruction's steps. `sums` holds the tile row by row.

    `rows` has the address of each row's first word, and the others follow at a `stride`.
    `right` loads a word of each column, counted from 0.
    """
    i = j = 0
    for step in how.steps:
        words = [right(j + n) for n in range(step.right)]
        columns = [step.widen(column) for column in zip(*words, strict=True)]
        for row, start in enumerate(rows):
            places = (start + (i + n) * stride for n in range(step.left))
            items = [code.load_word(left, place) for place in places]
            for at, column in enumerate(columns, row * len(columns)):
                sums[at] = step.add(items, column, sums[at])
        i, j = i + step.left, j + (0 if step.stays else step.right)


def dotted(
    code: Code,
    left: Buffer,
    row: Number,
    right: Buffer,
    columns: Sequence[Number],
    inner: int,
) -> Vector:
    """A row times a column for each lane, where both lie along what is summed."""
    sums = [code.splat(0)] * code.lanes
    for k in code.range(inner, step=code.lanes, carried=sums):
        items = code.load(left, row + k)
        for i, column in enumerate(columns):
            sums[i] = code.fma(items, code.load(right, column + k), sums[i])
    return code.each_across(sums)
