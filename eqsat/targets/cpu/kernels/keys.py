"""The product of queries and keys that lie in a cache, of which no copy is made."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from eqsat.ir.value import Value
from eqsat.targets.cpu.kernels import tiles
from eqsat.targets.cpu.kernels.code import Buffer, Code, Vector
from eqsat.targets.cpu.kernels.instructions import MULTIPLY_ADD
from eqsat.targets.cpu.kernels.joined import Joined
from eqsat.targets.cpu.kernels.layouts import Digit, placed
from eqsat.targets.cpu.kernels.loops import Number, least
from eqsat.targets.cpu.kernels.packing import Panels
from eqsat.targets.cpu.kernels.products import tile_for

#: A longer key would make its panel too large for the stack.
DEEPEST = 256


class CachedProduct:
    """As `Product`, but each panel is first turned onto the stack, by `fetch`."""

    def __init__(self, code: Code, queries: Value, keys: Value, rows: Joined) -> None:
        self._code, self._rows = code, rows
        self._depth, self._last = int(queries.shape[-1]), keys.shape[-1] - 1
        self._left = placed(queries, lambda at: at.axes[-1] == (Digit(self._depth, 1),))
        tile = tile_for(queries, keys.shape[-1], code.lanes)
        self.tile = tile._replace(vectors=min(tile.vectors, 4))
        self.panels = Panels(keys.shape[-1], code.lanes, self.tile.vectors, False)
        self._panel = code.scratch(self._depth * self.panels.width)

    def _key(self, matrix: Sequence[Number], key: Number, column: Number) -> Buffer:
        """Those past the end repeat the last."""
        at = *matrix, least(key, self._code.size(self._last)), column
        return self._rows.row(self._code, at)

    def fetch(self, matrix: Sequence[Number], first: Number) -> None:
        code, lanes, width = self._code, self._code.lanes, self.panels.width
        for i in code.range(width, step=lanes):
            for k in code.range(self._depth, step=lanes):
                keys = (self._key(matrix, first + i + n, k) for n in range(lanes))
                square = code.transposed([code.load(key, 0) for key in keys])
                for j, row in enumerate(square):
                    code.store(row, self._panel, (k + j) * width + i)

    def _words(self, k: Number, i: int) -> list[Vector]:
        width = self.panels.width
        places = range(0, width, self._code.lanes)
        return [self._code.load(self._panel, (k + i) * width + j) for j in places]

    def sums(
        self, matrix: Sequence[Number], rows: Sequence[Number], _: Number
    ) -> list[Vector]:
        code, (base, layout) = self._code, self._left
        starts = [layout.address(code, [*matrix, row, 0]) for row in rows]
        sums = [code.splat(0)] * (len(rows) * self.tile.vectors)
        for k in code.range(self._depth, carried=sums):
            items, words = [i + k for i in starts], functools.partial(self._words, k)
            tiles.add_products(
                code, MULTIPLY_ADD, code.operand(base), items, 1, words, sums
            )
        return sums

    def dotted(self, matrix: Sequence[Number], row: Number, first: Number) -> Vector:
        """One query's scores for a vector of keys, which need no turning."""
        code, sums = self._code, []
        columns = range(0, self._depth, code.lanes)
        query = [self._left.load(code, [*matrix, row, k]) for k in columns]
        for lane in range(code.lanes):
            key, total = self._key(matrix, first + lane, 0), code.splat(0)
            for k, items in zip(columns, query, strict=True):
                total = code.fma(items, code.load(key, k), total)
            sums.append(total)
        return code.each_across(sums)
