"""A tile of a matrix product, summed in registers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from eqsat.ir.sizes import Dim, product
from eqsat.targets.cpu.kernels.code import Code, Memory, Number, Vector, host, least
from eqsat.targets.cpu.kernels.layouts import Axis

#: Rows that are evenly spaced share one address register. Others take one each.
_MOST_ROWS, _MOST_APART = 12, 8
#: A loop this short is written out.
_SHORT = 4


class Tile(NamedTuple):
    rows: int
    vectors: int

    @property
    def slots(self) -> float:
        """The products that one step has time for. It also loads, and waits for its sums."""
        loads = self.rows + self.vectors
        return max(self.rows * self.vectors, 1.2 * loads, 6) + 0.1 * loads


@functools.cache
def best_tile(
    rows: int, vectors: int, even: bool = True, most: int = _MOST_ROWS
) -> Tile:
    """The tile that covers so many rows and vectors in the fewest cycles."""
    tiles = itertools.starmap(
        Tile,
        itertools.product(
            range(1, 1 + min(most, _MOST_ROWS if even else _MOST_APART)), range(1, 9)
        ),
    )
    fit = (t for t in tiles if (t.rows + 1) * t.vectors + 1 <= host().registers)
    return min(
        (t for t in fit if t.rows <= max(rows, 1) and t.vectors <= max(vectors, 1)),
        key=lambda t: -(-rows // t.rows) * -(-vectors // t.vectors) * t.slots,
    )


def spread(
    code: Code, first: Number, count: int, size: Dim, width: int = 1
) -> list[Number]:
    """`count` places from `first` on, each `width` wide, that stay within `size`.

    Those that would not are moved back, and repeat work that gives the same result.
    """
    if isinstance(size, int) and size >= count * width:
        start = least(first, size - count * width) if size % (count * width) else first
        return [start + i * width for i in range(count)]
    last = code.size(size) - width
    return [least(first + i * width, last) for i in range(count)]


def _steps(
    code: Code, inner: Axis, sums: list[Vector]
) -> Iterator[tuple[Number, Number]]:
    """The loops over an axis: at each position, its number and its offset."""
    if not inner:
        yield 0, 0
        return
    (size, stride), rest = inner[0], inner[1:]
    within = product([d.size for d in rest])
    short = isinstance(size * within, int) and size * within <= _SHORT
    for i in range(int(size)) if short else code.range(code.size(size), carried=sums):
        for k, offset in _steps(code, rest, sums):
            yield i * code.size(within) + k, i * code.size(stride) + offset


def summed(
    code: Code,
    left: Memory,
    rows: Sequence[Number],
    inner: Axis,
    right: Callable[[Number], Sequence[Vector]],
    sums: list[Vector],
) -> None:
    """Add a product to `sums`, which holds the tile row by row.

    `rows` are the addresses of the left operand's rows, whose elements lie along
    `inner`. `right` loads a row of the right operand.
    """
    for k, offset in _steps(code, inner, sums):
        add_row(code, left, [row + offset for row in rows], right(k), sums)


def add_row(
    code: Code,
    left: Memory,
    items: Sequence[Number],
    vectors: Sequence[Vector],
    sums: list[Vector],
) -> None:
    """One step: each of the left operand's items times each of the vectors."""
    for i, address in enumerate(items):
        item = code.load_one(left, address)
        for j, vector in enumerate(vectors, i * len(vectors)):
            sums[j] = code.fma(item, vector, sums[j])


def dotted(
    code: Code,
    left: Memory,
    rows: Sequence[Number],
    right: Memory,
    column: Callable[[Number], Number],
    inner: int,
) -> list[Vector]:
    """A vector for each row, where both operands lie along what is summed.

    `column` gives the address of the column for a lane.
    """
    found = code.scratch(len(rows) * code.lanes)
    for lane in code.range(code.lanes):
        start, sums = column(lane), [code.splat(0)] * len(rows)
        for k in code.range(inner, step=code.lanes, carried=sums):
            vector = code.load(right, start + k)
            for i, row in enumerate(rows):
                sums[i] = code.fma(code.load(left, row + k), vector, sums[i])
        for i, total in enumerate(sums):
            code.store_one(code.across(total, "add"), found, lane + i * code.lanes)
    return [code.load(found, i * code.lanes) for i in range(len(rows))]
