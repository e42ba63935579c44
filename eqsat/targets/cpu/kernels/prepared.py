"""Matrix products whose left operand a kernel has first put into a format.

Such a product does more in a cycle than the second cache can feed. So its sums are cut
into stretches whose weights stay in the first, and the rows lie in the order of their use.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat.extract.work import sizes
from eqsat.ir.sizes import Dim, Shape, product
from eqsat.ir.types import F32
from eqsat.ir.value import Value
from eqsat.targets.cpu.kernels import tiles
from eqsat.targets.cpu.kernels.blocks import Block
from eqsat.targets.cpu.kernels.code import Buffer, Code, Vector
from eqsat.targets.cpu.kernels.epilogue import Output
from eqsat.targets.cpu.kernels.formats import Format
from eqsat.targets.cpu.kernels.instructions import MULTIPLY_ADD, Instruction
from eqsat.targets.cpu.kernels.layouts import Layout
from eqsat.targets.cpu.kernels.loops import Number, covering, least
from eqsat.targets.cpu.kernels.packing import Panels, packed_weights
from eqsat.targets.cpu.kernels.tiles import Tile
from eqsat.targets.cpu.machine import machine

#: A stretch has about this many words of weights, and at least so many of each column.
_NEAR, _SHORTEST = 3072, 128
#: The sums that wait on the stack between stretches.
_WAITING = 3 << 12
#: A turn of the innermost loop has at most about this many products.
_TURN = 64


class Arrangement(NamedTuple):
    """Where prepared rows lie: by stretch, tile, vector, row and lane.

    After each matrix come the scale and the shift of each of its rows.
    """

    form: Format
    rows: Shape  #: the batch, and then the rows of each matrix
    tile: Tile
    lanes: int
    length: int  #: the words of a row
    stretch: int
    rotation: int  #: the block of the `hadamard` that a row gets first, or 1

    @staticmethod
    def of(a: Value, b: Value, form: Format, rotation: int) -> Arrangement:
        lanes, [width] = machine().lanes, sizes(b.shape[-1:])
        height = tiles.rows_for(a.shape[-2])
        tile = tiles.best_tile(height, -(-width // lanes), how=form.instruction)
        length = form.length(int(a.shape[-1]), lanes)
        near = max(_NEAR // (tile.vectors * lanes), _SHORTEST)
        cuts = max(round(form.depth(length) / near), 1) if height > tile.rows else 1
        stretch = -(-length // (cuts * lanes)) * lanes
        return Arrangement(form, a.shape[:-1], tile, lanes, length, stretch, rotation)

    @property
    def height(self) -> Dim:
        """The last tile is filled with copies of the last row."""
        return covering(self.rows[-1], self.tile.rows) * self.tile.rows

    @property
    def _words(self) -> Dim:
        return covering(self.length, self.stretch) * self.stretch * self.height

    @property
    def shape(self) -> Shape:
        return product(self.rows[:-1]), self._words + 2 * self.height

    def start(self, code: Code, matrix: Number, cut: Number, row: Number) -> Number:
        """The address of a row's words in a stretch."""
        within = row // self.tile.rows * (self.tile.rows * self.stretch)
        within += row % self.tile.rows * self.lanes
        before = cut * code.size(self.height * self.stretch)
        return matrix * code.size(self.shape[1]) + before + within

    def scale(self, code: Code, matrix: Number, row: Number) -> Number:
        return matrix * code.size(self.shape[1]) + code.size(self._words) + row * 2


class _Panel:
    """One panel of a workgroup."""

    def __init__(
        self,
        out: Output,
        block: Block,
        left: Buffer,
        right: Buffer,
        start: Number,
        waiting: Buffer,
    ) -> None:
        self._code, self._block = out.code, block
        self._order: Arrangement = out.group.root.arrangement
        self._left, self._right, self._start, self._waiting = (
            left,
            right,
            start,
            waiting,
        )
        self._width = self._order.tile.vectors * self._order.lanes
        batch = Layout.dense(self._order.rows[:-1])
        self._matrix = batch.address(out.code, block.matrix)

    def _words(self, right: Buffer, start: Number, i: int) -> list[Vector]:
        """Word i of each column, counted from an address."""
        lanes = range(0, self._width, self._code.lanes)
        return [self._code.load(right, start + i * self._width + j) for j in lanes]

    def _after_the_words(self, i: int) -> list[Vector]:
        depth = self._order.form.depth(self._order.length)
        return self._words(self._right, self._start, depth + i)

    def _places(self, row: Number, count: int = 1) -> list[Number]:
        lanes = range(0, count * self._width, self._code.lanes)
        return [row * self._width + i for i in lanes]

    def _keep(self, sums: Sequence[Vector], places: Sequence[Number]) -> None:
        for total, place in zip(sums, places, strict=True):
            self._code.store(total, self._waiting, place)

    def _add(
        self,
        how: Instruction,
        sums: list[Vector],
        cut: Number,
        row: Number,
        tile: Number | None = None,
        is_thin: bool = False,
    ) -> None:
        """One stretch, from a row of the block on. A `tile` fetches its share meanwhile."""
        code, order, lanes = self._code, self._order, self._code.lanes
        first, rows = cut * order.stretch, len(sums) // order.tile.vectors
        start = order.start(code, self._matrix, cut, self._block.top + row)
        count = least(order.stretch, order.length - first)
        count = count if order.length % order.stretch else order.stretch
        turn = lanes if tile is not None or is_thin else how.left
        while turn > how.left and turn * len(sums) > _TURN:
            turn //= 2
        each = self._width * how.right // how.left  # the words for one of a row's
        for vector in code.range(count, step=lanes, carried=sums):
            if tile is not None:
                ahead = self._start + (first + count) * each
                done = (tile * order.stretch + vector) * how.right // how.left
                for address in self._block.share(ahead, done, order.form.depth(lanes)):
                    code.prefetch(self._right, address)
            if is_thin:
                at = self._start + (first + vector) * each
                for address in self._block.stream(at, order.form.depth(lanes)):
                    code.prefetch(self._right, address)
            for part in code.range(lanes, step=turn, carried=sums):
                at = start + vector * order.tile.rows + part
                left = code.cursor(self._left, at)
                at = self._start + (first + vector + part) * each
                right = code.cursor(self._right, at)
                for k in range(0, turn, how.left):
                    items = [k + i * lanes for i in range(rows)]
                    words = functools.partial(self._words, right, k * each)
                    tiles.add_products(code, how, left, items, 1, words, sums)

    def finished_rows(self) -> Iterator[Number]:
        """Sum the panel, and give each row of the block soon after its sums are whole.

        Its stores then go out while the next tile is summed.
        """
        code, order, block = self._code, self._order, self._block
        how, rows, height = order.form.instruction, order.tile.rows, order.rows[-1]
        cuts = int(covering(order.length, order.stretch))
        starts = [x.bits_as(how.sums) for x in self._after_the_words(0)]
        for row in code.range(block.size * rows if cuts > 1 else 0):
            self._keep(starts, self._places(row))
        for cut in code.range(cuts):
            for t in block.tiles():
                for is_thin in tiles.by_thinness(code, height, block.count, order.tile):
                    count = 1 if is_thin else rows
                    for row in code.range(block.count) if is_thin else [t * rows]:
                        places = self._places(row, count)
                        sums = (
                            [code.load(self._waiting, i) for i in places]
                            if cuts > 1
                            else starts * count
                        )
                        self._add(how, sums, cut, row, None if is_thin else t, is_thin)
                        self._keep(sums, places)
                for _ in code.if_below(cuts - 2, cut):
                    yield from code.range(least(t * rows + rows, block.count), t * rows)

    def results(self, row: Number) -> list[Vector]:
        code, order, places = self._code, self._order, self._places(row)
        at = order.scale(code, self._matrix, self._block.top + row)
        scale, shift = (code.load_one(self._left, at + i) for i in (0, 1))
        scale, how = scale.bits_as(F32), order.form.instruction
        if order.form.word is F32:  # a row that could not be scaled is summed plainly
            is_scaled = code.compare("ord", scale, scale)
            for _ in code.if_none(is_scaled):
                direct = [code.splat(0)] * len(places)
                for cut in code.range(
                    int(covering(order.length, order.stretch)), carried=direct
                ):
                    self._add(MULTIPLY_ADD, direct, cut, row)
                self._keep(direct, places)
            scale = code.select(is_scaled, scale, 1)
        found = []
        for place, column in zip(places, self._after_the_words(1), strict=True):
            total = code.load(self._waiting, place)
            total = total + shift if how.pairs else total
            total = total if total.element is F32 else total.cast("sitofp", F32)
            found.append(total * column.bits_as(F32) * scale)
        return found


def matmul(out: Output, rows: Value, b: Value, divisors: Value | None = None) -> Value:
    code, order = out.code, out.group.root.arrangement
    panels = Panels(b.shape[-1], code.lanes, order.tile.vectors)
    weights = packed_weights(b, panels, order.form, divisors)
    size = order.length, order.form.depth(order.length), _WAITING // panels.width
    block = Block(code, order.rows, order.tile.rows, panels, *size)
    count, element = block.size * order.tile.rows, order.form.instruction.sums
    waiting = code.scratch(count * panels.width, element)
    for panel in block.panels():
        start = Layout.dense(weights.shape).address(code, [*block.matrix, panel, 0, 0])
        buffers = code.operand(rows), code.operand(weights)
        each = _Panel(out, block, *buffers, start, waiting)
        for row in each.finished_rows():
            columns = panels.columns(code, panel)
            for total, column in zip(each.results(row), columns, strict=True):
                out.store(total, [*block.matrix, block.top + row, column])
    return out.finished("matmul", block.workgroups)
