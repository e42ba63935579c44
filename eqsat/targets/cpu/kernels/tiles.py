"""A tile of a matrix product, summed in registers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from eqsat.ir.sizes import product
from eqsat.targets.cpu.kernels.code import Buffer, Code, Vector
from eqsat.targets.cpu.kernels.instructions import MULTIPLY_ADD, Instruction
from eqsat.targets.cpu.kernels.layouts import Axis
from eqsat.targets.cpu.kernels.loops import Number
from eqsat.targets.cpu.machine import machine

#: Rows that are evenly spaced share one address register. Others take one each.
MOST_ROWS, MOST_APART = 12, 8
#: A loop this short is written out.
_SHORT = 4


class Tile(NamedTuple):
    rows: int
    vectors: int

    def slots(self, how: Instruction = MULTIPLY_ADD) -> float:
        """The products that one step has time for. It also loads, and waits for its sums."""
        loads = self.rows + self.vectors
        products = (self.rows + how.widening) * self.vectors
        return max(products, 1.2 * loads, 6) + how.load * loads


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
