"""How a product is shared among workgroups, and how its weights are fetched ahead."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat.extract.work import sizes
from eqsat.ir.sizes import Shape, product
from eqsat.targets.cpu.kernels.code import Code
from eqsat.targets.cpu.kernels.loops import Number, covering, least
from eqsat.targets.cpu.kernels.packing import Panels
from eqsat.targets.cpu.kernels.tiles import rows_for

#: The words in a line of the cache.
_LINE = 16
#: A right operand of up to this many words stays in the cache while all rows pass.
_SMALL = 1 << 15
#: Otherwise a block of rows does, with about this many words or at least so many rows.
_BLOCK, _LEAST_ROWS = 3 << 15, 192
#: With more tiles of rows than this, the weights have long been in the cache.
_MANY_TILES = 64
#: One row waits on memory alone, which serves so many runs of so many lines at once
#: about a fifth faster than one run.
_RUNS, _RUN = 3, 256


class Block:
    """A workgroup takes a block of rows through one panel, or through all if they are small.

    Meanwhile it fetches the weights that come next, a little at each step. So they arrive
    from memory while the multipliers are busy.
    """

    def __init__(
        self,
        code: Code,
        rows: Shape,
        tile: int,
        panels: Panels,
        length: int,
        depth: int,
        most_rows: int = 1 << 30,
    ) -> None:
        """`rows` ends in their number. Each has `length` words, and a column `depth`."""
        *batch, height = rows
        self._code, self._height, self._tile = code, height, tile
        usual, [count] = rows_for(height), sizes([panels.count])
        is_small = count == panels.count and depth * count * panels.width <= _SMALL
        #: The panels that a workgroup takes.
        self.together = count if is_small else 1
        most = 8 * tile if is_small else max(_BLOCK // length, _LEAST_ROWS)
        most = min(most, most_rows)
        if isinstance(height, int):  # blocks of about one size
            most = -(-height // -(-height // most))
        #: The tiles in a whole block.
        self.size = -(-most // tile)
        grid = [
            *batch,
            covering(height, self.size * tile),
            panels.count // self.together,
        ]
        self.workgroups = product(grid)
        *self.matrix, block, self._first = code.digits(code.workgroup, grid)
        self.first_tile = block * self.size
        self.top = self.first_tile * tile
        self._width, self._fetchers = panels.width, min(self.size, -(-usual // tile))
        self._fetches = usual < _MANY_TILES * tile

    @property
    def count(self) -> Number:
        """The rows of this block."""
        return least(self.size * self._tile, self._code.size(self._height) - self.top)

    def tiles(self) -> Iterator[Number]:
        return self._code.range((self.count + (self._tile - 1)) // self._tile)

    def panels(self) -> Iterator[Number]:
        is_one = self.together == 1
        return iter([self._first]) if is_one else self._code.range(self.together)

    def stream(self, at: Number, words: int) -> list[Number]:
        """What to fetch while one row uses so many words of each column, from an address on."""
        found, window = [], _RUNS * _RUN
        for i in range(0, words * self._width, _LINE):
            line = (at + i) // _LINE
            within = line % _RUNS * _RUN + line % window // _RUNS
            found.append(((line // window + 1) * window + within) * _LINE)
        return found

    def share(self, start: Number, done: Number, words: int) -> list[Number]:
        """What to fetch from an address on, while so many words of each column are used.

        `done` counts those that the block's tiles have used so far.
        """
        each = -(-self._width // self._fetchers)
        lines = range(0, each * words, _LINE) if self._fetches else ()
        return [start + done * each + i for i in lines]
