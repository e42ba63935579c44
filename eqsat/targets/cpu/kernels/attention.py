"""Attention in blocks of queries and keys, whose scores never leave the cache.

Each row keeps the largest score and the sum of the powers so far. When a block of keys
brings a larger score, what was summed before is scaled down to match it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat.errors import require
from eqsat.ir.sizes import product
from eqsat.ir.types import F32
from eqsat.ir.value import Value
from eqsat.ops.constants import constant
from eqsat.targets.cpu.kernels.code import Code, Vector
from eqsat.targets.cpu.kernels.epilogue import Epilogue, Output
from eqsat.targets.cpu.kernels.functions import exp_of_negative
from eqsat.targets.cpu.kernels.instructions import MULTIPLY_ADD
from eqsat.targets.cpu.kernels.joined import Joined, joined
from eqsat.targets.cpu.kernels.keys import DEEPEST, CachedProduct
from eqsat.targets.cpu.kernels.layouts import Placed, placed
from eqsat.targets.cpu.kernels.loops import Number, covering, least
from eqsat.targets.cpu.kernels.masks import (
    ORDINARY,
    magnitudes,
    unmasked,
    visible_keys,
)
from eqsat.targets.cpu.kernels.packing import Panels
from eqsat.targets.cpu.kernels.products import Product
from eqsat.targets.cpu.kernels.tiles import (
    add_products,
    best_tile,
    by_thinness,
    rows_for,
)
from eqsat.targets.iree.ops import attend_without_nan

#: About this many queries and keys make a block. They bound what is on the stack.
_QUERIES, _KEYS, _WIDEST = 24, 384, 256
#: The sums of one row that go on side by side.
_ROW_VECTORS = 8


def takes_values(values: Value) -> bool:
    return isinstance(width := values.shape[-1], int) and 4 <= width <= _WIDEST


class Scores(NamedTuple):
    """Scores that are yet to be computed: a product, and what is done to it."""

    queries: Value
    keys: Value
    epilogue: Epilogue


def _product_of(code: Code, scores: Scores) -> Product | CachedProduct:
    queries, keys, _ = scores
    if (rows := joined(keys, code.lanes, True)) and int(keys.shape[-2]) <= DEEPEST:
        return CachedProduct(code, queries, keys, rows)
    return Product(code, queries, keys, overlap=False)


class _Block:
    """The state of one workgroup, which takes a block of queries through all keys."""

    def __init__(self, out: Output, scores: Value | Scores, values: Value) -> None:
        self.code, self._out = out.code, out
        code, lanes = out.code, out.code.lanes
        *batch, self._height, width = out.group.root.shape
        require(takes_values(values), "its values are too narrow or too wide")
        self.length, rows = values.shape[-2], rows_for(self._height)
        self._values = joined(values, lanes) or placed(
            values, lambda at: at.runs(lanes)
        )
        self._tile = best_tile(rows, -(-int(width) // lanes))
        self._panels = Panels(width, lanes, self._tile.vectors)
        self._scores = scores
        self._product = (
            _product_of(code, scores) if isinstance(scores, Scores) else None
        )
        is_cached = isinstance(self._product, CachedProduct) or isinstance(
            self._values, Joined
        )
        step = self._product.panels.width if self._product else lanes
        #: The keys in a block, and the elements from one row of its scores to the next.
        self.keys = _KEYS // step * step
        self._pitch = self.keys + lanes
        self._rows = -(-min(rows, _QUERIES) // self._tile.rows) * self._tile.rows
        self.grid = [*batch, covering(self._height, self._rows)]
        *self._matrix, block = code.digits(code.workgroup, self.grid)
        self._top = block * self._rows
        self._clears = out.group.root.op is attend_without_nan
        ends = (
            visible_keys(scores.epilogue.group, self._rows, step)
            if isinstance(scores, Scores) and not (self._clears or is_cached)
            else None
        )
        #: The keys from this one on are masked for all of the block's queries.
        self._end = code.size(self.length)
        if ends is not None:
            self._end = code.whole(
                code.load_one(code.operand(constant(ends, F32)), code.workgroup)
            )
        self._skips = ends is not None
        self._powers = code.scratch(self._rows * self._pitch)
        self._sums = code.scratch(
            self._rows * int(self._panels.count) * self._panels.width
        )
        self._largest, self._total, self._scale = (
            code.scratch(self._rows * lanes) for _ in range(3)
        )

    def _count(self) -> Number:
        """The rows of this block that exist, and at least those of one tile."""
        if isinstance(self._height, int) and not self._height % self._rows:
            return self._rows
        return least(self._rows, self.code.size(self._height) - self._top)

    def _row_tiles(self, rows: int) -> Iterator[list[Number]]:
        """Rows within the block. Those past its end are computed too, and never stored."""
        for first in self.code.range(self._count(), step=rows):
            yield self.code.spread(first, rows, self._rows)

    def _query(self, row: Number) -> Number:
        if self._count() == self._rows:
            return self._top + row
        return least(self._top + row, self.code.size(self._height) - 1)

    def _by_thinness(self) -> Iterator[bool]:
        return by_thinness(self.code, self._height, self._count(), self._tile)

    def clear(self) -> None:
        code, width = self.code, int(self._panels.count) * self._panels.width
        for is_thin in self._by_thinness():
            rows = self._count() if is_thin else self._rows
            for i in code.range(rows * code.lanes, step=code.lanes):
                code.store(code.splat(float(F32.limits.min)), self._largest, i)
                code.store(code.splat(0), self._total, i)
                code.store(code.splat(0), self._scale, i)
            # A whole tile reads the rows past the last, and no score is put there.
            first = self._count() * self._pitch
            for i in code.range(rows * self._pitch, first, code.lanes):
                code.store(code.splat(0), self._powers, i)
            for i in code.range(rows * width, step=code.lanes):
                code.store(code.splat(0), self._sums, i)

    def _present(self, key: Number, step: int) -> Number | None:
        """How many keys there are from this one on, unless all `step` always are."""
        whole = isinstance(self.length, int) and not self.length % step
        return None if whole else self.code.size(self.length) - key

    def score(self, first: Number, count: Number) -> None:
        """Fill the block with the scores of so many keys, and then one vector of -inf."""
        code, scores = self.code, self._scores
        if isinstance(scores, Scores):
            self._multiply(scores, first, count)
        else:
            given = placed(scores, lambda at: at.runs(code.lanes))
            for row in code.range(self._count()):
                for i in code.range(count, step=code.lanes):
                    at = [*self._matrix, self._query(row), first + i]
                    found = given.load(code, at, self._present(first + i, code.lanes))
                    code.store(found, self._powers, row * self._pitch + i)
        if self._present(0, code.lanes) is not None:
            for row in code.range(self._count()):
                code.store(
                    code.splat(-math.inf), self._powers, row * self._pitch + count
                )

    def _multiply(self, scores: Scores, first: Number, count: Number) -> None:
        code, matrix, product = self.code, self._matrix, self._product
        assert product
        width = product.panels.width

        def store(total: Vector, row: Number, query: Number, i: Number) -> None:
            at, present = [*matrix, query, first + i], self._present(first + i, width)
            found = scores.epilogue.value(total, at, present)
            code.store(found, self._powers, row * self._pitch + i)

        cached = product if isinstance(product, CachedProduct) else None
        for is_thin in self._by_thinness() if cached else [False]:
            if is_thin and cached:
                for row in code.range(self._count()):
                    for i in code.range(count, step=code.lanes):
                        query = self._top + row
                        store(cached.dotted(matrix, query, first + i), row, query, i)
                continue
            for start in code.range(count, step=width):
                if cached:
                    cached.fetch(matrix, first + start)
                for rows in self._row_tiles(product.tile.rows):
                    queries = [*map(self._query, rows)]
                    sums = iter(product.sums(matrix, queries, (first + start) // width))
                    for row, query in zip(rows, queries, strict=True):
                        for j in range(0, width, code.lanes):
                            store(next(sums), row, query, start + j)

    def exponentiate(self, count: Number) -> None:
        code, lanes = self.code, self.code.lanes
        for row in code.range(self._count()):
            start, state = row * self._pitch, row * lanes
            before = code.load(self._largest, state)
            largest = [before]
            for key in code.range(count, step=lanes, carried=largest):
                # This passes over a NaN, whose power then spoils the row.
                largest[0] = code.at_least(
                    largest[0], code.load(self._powers, start + key)
                )
            top = code.across(largest[0], "maxnumf")
            code.store(top, self._largest, state)
            code.store(exp_of_negative(before - top), self._scale, state)
        for row in code.range(self._count()):
            start, state = row * self._pitch, row * lanes
            top = code.load(self._largest, state)
            total = [code.load(self._total, state) * code.load(self._scale, state)]
            for key in code.range(count, step=lanes, carried=total):
                power = exp_of_negative(code.load(self._powers, start + key) - top)
                code.store(power, self._powers, start + key)
                total[0] += power
            code.store(total[0], self._total, state)

    def _places(self, row: Number, panel: Number) -> list[Number]:
        """Where a row's sums for one panel of the values are."""
        width = self._panels.width
        start = (row * int(self._panels.count) + panel) * width
        return [start + i for i in range(0, width, self.code.lanes)]

    def _values_of(self, columns: list[Number], key: Number, i: int) -> list[Vector]:
        code, at = self.code, (*self._matrix, key + i)
        if not isinstance(self._values, Joined):
            return [self._values.load(code, [*at, j]) for j in columns]
        if all(isinstance(j, int) for j in columns):
            return [code.load(self._values.row(code, [*at, 0]), j) for j in columns]
        row = self._values.row(code, [*at, columns[0]])
        return [code.load(row, j * code.lanes) for j in range(len(columns))]

    def _add_values(
        self, rows: list[Number], panels: Sequence[Number], first: Number, count: Number
    ) -> None:
        code = self.code
        columns = [j for panel in panels for j in self._panels.columns(code, panel)]
        places = [
            (row, i) for row in rows for p in panels for i in self._places(row, p)
        ]
        sums = [
            code.load(self._sums, i) * code.load(self._scale, row * code.lanes)
            for row, i in places
        ]
        for k in code.range(count, carried=sums):
            powers = [row * self._pitch + k for row in rows]
            values = functools.partial(self._values_of, columns, first + k)
            add_products(code, MULTIPLY_ADD, self._powers, powers, 1, values, sums)
        for total, (_, i) in zip(sums, places, strict=True):
            code.store(total, self._sums, i)

    def weigh(self, first: Number, count: Number) -> None:
        code, height, panels = (
            self.code,
            self._tile.rows,
            range(int(self._panels.count)),
        )
        for is_thin in self._by_thinness():
            if is_thin:
                together = max(_ROW_VECTORS // self._tile.vectors, 1)
                for row in code.range(self._count()):
                    for i in panels[::together]:
                        self._add_values([row], panels[i : i + together], first, count)
                continue
            for panel in code.range(len(panels)):
                for start in code.range(self._count(), step=height):
                    rows = [start + i for i in range(height)]
                    self._add_values(rows, [panel], first, count)

    def _hidden_keys_count(self) -> Vector:
        """1 if the keys from `_end` on may change a result, else 0. The others are done."""
        code, scores, matrix = self.code, self._scores, self._matrix
        assert isinstance(scores, Scores) and isinstance(self._values, Placed)
        length, rank = code.size(self.length), scores.keys.rank
        base, layout = placed(scores.keys)
        keys = Placed(base, layout.transposed((*range(rank - 2), rank - 1, rank - 2)))
        own, hidden = (self._top, self._top + self._count()), (self._end, length)
        depth, width = scores.queries.shape[-1], self._panels.size
        bound = magnitudes(code, placed(scores.queries), matrix, own, depth)
        bound *= magnitudes(code, keys, matrix, hidden, depth)
        values = magnitudes(code, self._values, matrix, hidden, width)
        # It ends up above the scores before the mask, and the negated largest of each row.
        risk, before = [(bound + values) * 0], unmasked(scores.epilogue.group)
        for row in code.range(self._count(), carried=risk):
            largest = code.load(self._largest, row * code.lanes)
            risk[0] += code.at_least(largest * -1, 0)
            for key in code.range(length, self._end, code.lanes, carried=risk):
                at = [*matrix, self._top + row, key], self._present(key, code.lanes)
                high, low = (
                    code.at_least(scores.epilogue.value(x, *at, before), 0)
                    for x in (bound, bound * -1)
                )
                risk[0] += high + low
        is_low = code.compare("olt", code.across(risk[0], "add"), ORDINARY)
        return code.select(is_low, 0, 1)

    def stretches(self) -> Iterator[tuple[Number, Number]]:
        """The keys to go through: those in sight, and then the hidden ones if they count."""
        code, length = self.code, self.code.size(self.length)
        if not self._skips:
            yield 0, length
            return
        verdict = code.scratch(code.lanes)
        code.store(code.splat(0), verdict, 0)
        for turn in code.range(2):
            for _ in code.if_below(0, turn * (length - self._end)):
                code.store(self._hidden_keys_count(), verdict, 0)
            counts = code.whole(code.load(verdict, 0))
            yield turn * self._end, self._end + counts * (length - self._end)

    def _cleared(self, row: Number, total: Vector) -> Vector:
        """A row's total. If that is NaN, it is 0, and the values get weights of 0."""
        code = self.code
        is_nan = code.compare("uno", total, total)
        for _ in code.if_below(0, code.whole(code.select(is_nan, 1, 0))):
            for panel in code.range(int(self._panels.count)):
                columns = self._panels.columns(code, panel)
                sums = [code.splat(0)] * len(columns)
                for key in code.range(code.size(self.length), carried=sums):
                    for i, x in enumerate(self._values_of(columns, key, 0)):
                        sums[i] += x * 0
                for each, place in zip(sums, self._places(row, panel), strict=True):
                    code.store(each, self._sums, place)
        return code.select(is_nan, 0, total)

    def finish(self) -> None:
        code, safe = self.code, self._clears or self._out.group.root.safe
        for row in code.range(self._count()):
            total = code.across(code.load(self._total, row * code.lanes), "add")
            total = self._cleared(row, total) if self._clears else total
            if not (safe or (isinstance(self.length, int) and self.length)):
                has_keys = code.first(code.size(self.length) * code.lanes)
                total = code.select(has_keys, total, 1)
            # Every row with a key that is not masked holds exp(0).
            factor = code.splat(1) / (code.at_least(total, 1) if safe else total)
            for panel in code.range(int(self._panels.count)):
                for column, i in zip(
                    self._panels.columns(code, panel),
                    self._places(row, panel),
                    strict=True,
                ):
                    position = [*self._matrix, self._top + row, column]
                    self._out.store(code.load(self._sums, i) * factor, position)


def attention(out: Output, scores: Value | Scores, values: Value) -> Value:
    block = _Block(out, scores, values)
    block.clear()
    for start, stop in block.stretches():
        for first in block.code.range(stop, start, block.keys):
            count = least(block.keys, stop - first)
            block.score(first, count)
            block.exponentiate(count)
            block.weigh(first, count)
    block.finish()
    return out.finished("attention", product(block.grid))
