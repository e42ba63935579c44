"""Matrix products that read their left operand where it lies.

A convolution is one too, whose left operand is a view of patches.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from eqsat.extract.work import sizes
from eqsat.ir.sizes import Dim
from eqsat.ir.value import Value
from eqsat.targets.cpu.kernels import tiles
from eqsat.targets.cpu.kernels.blocks import Block
from eqsat.targets.cpu.kernels.code import Code, Vector
from eqsat.targets.cpu.kernels.epilogue import Output
from eqsat.targets.cpu.kernels.formats import PLAIN, Format
from eqsat.targets.cpu.kernels.layouts import Layout, Placed, placed
from eqsat.targets.cpu.kernels.loops import Number, least
from eqsat.targets.cpu.kernels.packing import Panels, packed, packed_weights
from eqsat.targets.cpu.kernels.tiles import Tile

#: The words in a page. Rows a page apart share a set of the cache, which has so many ways.
_PAGE, _WAYS = 1024, 6
#: Up to this many rows, a right operand is read as it lies even along its columns.
_FEW_ROWS = 4
#: An epilogue of up to this many instructions is written out for each vector of a tile.
_LIGHT = 4
#: With fewer sums than this, a tile leaves the multipliers idle.
_CHAINS = 4
#: What to prefetch of the weights, at a word of each column.
Ahead = Callable[[Number], Sequence[Number]]


def _lies_along(x: Value, axis: int, lanes: int) -> Placed | None:
    """x as it is in memory already, if that has neighbours along an axis."""
    found = placed(x)
    is_dense = [d.stride for d in found.layout.axes[axis]] == [1]
    return found if is_dense and found.layout.runs(lanes, axis) else None


def _has_whole_steps(form: Format, rows: Layout) -> bool:
    if (step := form.instruction.left * form.per_word) == 1:
        return True
    size, stride = rows.axes[-1][-1]
    return not size % step and 1 in (form.per_word, stride)


def has_few_rows(a: Value, lanes: int) -> bool:
    """Whether a left operand is so short that packing the right one would not pay."""
    rows, inner = a.shape[-2:]
    if not (isinstance(rows, int) and isinstance(inner, int)):
        return False
    return rows <= _FEW_ROWS and not inner % lanes and lanes.bit_count() == 1


def tile_for(a: Value, columns: Dim, lanes: int, form: Format = PLAIN) -> Tile:
    height, digits = a.shape[-2], placed(a).layout.axes[-2]
    rows, [width] = tiles.rows_for(height), sizes([columns])
    is_even = isinstance(height, int) and len(digits) < 2
    most = tiles.MOST_ROWS if is_even else tiles.MOST_APART
    if any(isinstance(d.stride, int) and not d.stride % _PAGE for d in digits[-1:]):
        most = _WAYS
    return tiles.best_tile(rows, -(-width // lanes), most, form.instruction)


class Product:
    """The tiles of `a @ b`."""

    def __init__(
        self, code: Code, a: Value, b: Value, form: Format = PLAIN, overlap: bool = True
    ) -> None:
        self._code, self._how, lanes = code, form.instruction, code.lanes
        self._inner, self._per_word = a.shape[-1], form.per_word
        self._left = placed(a, functools.partial(_has_whole_steps, form))
        few = has_few_rows(a, lanes) and not b.is_constant
        self._dots = few and _lies_along(a, -1, lanes) and _lies_along(b, -2, lanes)
        self.tile = tile_for(a, b.shape[-1], lanes, form)
        self.tile = Tile(int(a.shape[-2]), 1) if self._dots else self.tile
        self.panels = Panels(b.shape[-1], lanes, self.tile.vectors, overlap)
        self._as_it_lies = None
        if b.is_constant:
            self._right = packed_weights(b, self.panels, form)
        elif overlap and (found := _lies_along(b, -1, lanes)):
            self._as_it_lies = found
        elif not self._dots:
            self._right = packed(b, self.panels)

    def panel_start(self, matrix: Sequence[Number], panel: Number) -> Number:
        layout = Layout.dense(self._right.shape)
        return layout.address(self._code, [*matrix, panel, 0, 0])

    def _words(
        self, matrix: Sequence[Number], panel: Number, first: Number, i: int
    ) -> list[Vector]:
        """Word `first + i` of each column."""
        code, width, k = self._code, self.panels.width, first + i
        if self._as_it_lies:
            columns = self.panels.columns(code, panel)
            return [self._as_it_lies.load(code, [*matrix, k, j]) for j in columns]
        start, right = self.panel_start(matrix, panel), code.operand(self._right)
        return [
            code.load(right, start + k * width + j) for j in range(0, width, code.lanes)
        ]

    def sums(
        self,
        matrix: Sequence[Number],
        rows: Sequence[Number],
        panel: Number,
        ahead: Ahead = lambda _: (),
    ) -> list[Vector]:
        """A tile, row by row."""
        code, (base, layout), how = self._code, self._left, self._how
        left, inner = code.operand(base), layout.axes[-1]
        starts = [layout.address(code, [*matrix, row, 0]) for row in rows]
        if right := self._dots:
            [first] = self.panels.columns(code, panel)
            columns = (
                least(first + lane, code.size(self.panels.size) - 1)
                for lane in range(code.lanes)
            )
            places = [right.layout.address(code, [*matrix, 0, j]) for j in columns]
            memory, length = code.operand(right.base), int(self._inner)
            return [tiles.dotted(code, left, i, memory, places, length) for i in starts]
        count, step = len(rows) * self.tile.vectors, how.left * self._per_word
        stride = code.size(inner[-1].stride * self._per_word) if inner else 0
        # Too few sums would each wait for its last step, so two take turns.
        halves = count < _CHAINS and inner and not inner[-1].size % (2 * step)
        sums = [code.splat(0, how.sums)] * (2 * count if halves else count)
        for k, offset in tiles.positions(code, inner, len(sums) // count * step, sums):
            for turn, first in enumerate(range(0, len(sums), count)):
                word, own = (k // step + turn) * how.right, sums[first : first + count]
                for address in ahead(word):
                    code.prefetch(code.operand(self._right), address)
                words = functools.partial(self._words, matrix, panel, word)
                items = [x + offset + stride * (turn * how.left) for x in starts]
                tiles.add_products(code, how, left, items, stride, words, own)
                sums[first : first + count] = own
        return [*map(operator.add, sums, sums[count:])] if halves else sums


def _stored(
    out: Output, sums: Sequence[Vector], at: Sequence[Sequence[Number]]
) -> None:
    """A tile, given its matrix, its rows and its columns."""
    code, (matrix, rows, columns) = out.code, at
    if out.work <= _LIGHT or len(rows) == 1:
        for total, place in zip(sums, itertools.product(rows, columns), strict=True):
            out.store(total, [*matrix, *place])
        return
    # Written out for a whole tile, a long epilogue would not fit in the registers.
    waiting = code.scratch(len(sums) * code.lanes, sums[0].element)
    for i, total in enumerate(sums):
        code.store(total, waiting, i * code.lanes)
    for r in code.range(len(rows)):
        row = least(rows[0] + r, code.size(out.group.root.shape[-2]) - 1)
        for j, column in enumerate(columns):
            total = code.load(waiting, (r * len(columns) + j) * code.lanes)
            out.store(total, [*matrix, row, column])


def matmul(out: Output, a: Value, b: Value) -> Value:
    code, form = out.code, getattr(out.group.root, "form", PLAIN)
    each, [inner] = Product(code, a, b, form), sizes(a.shape[-1:])
    tile, panels, length = each.tile, each.panels, form.length(inner, code.lanes)
    depth, height = form.depth(length), a.shape[-2]
    block = Block(code, a.shape[:-1], tile.rows, panels, length, depth)

    def ahead(is_thin: bool, t: Number, panel: Number, k: Number) -> list[Number]:
        if not b.is_constant:
            return []
        if is_thin:
            start = each.panel_start(block.matrix, panel)
            return block.stream(start + k * panels.width, form.instruction.right)
        start = each.panel_start(block.matrix, panel + block.together)
        return block.share(start, t * depth + k, 1)

    for is_thin in tiles.by_thinness(code, height, block.count, tile):
        count = 1 if is_thin else tile.rows
        for t in code.range(block.count) if is_thin else block.tiles():
            rows = code.spread(block.top + t * count, count, height)
            for panel in block.panels():
                fetch = functools.partial(ahead, is_thin, t, panel)
                sums = each.sums(block.matrix, rows, panel, fetch)
                _stored(out, sums, (block.matrix, rows, panels.columns(code, panel)))
    return out.finished("matmul", block.workgroups)
