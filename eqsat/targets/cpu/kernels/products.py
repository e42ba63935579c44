"""Matrix products. A convolution is one too, whose left operand is a view of patches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from eqsat.extract.work import sizes
from eqsat.ir.data import Data
from eqsat.ir.sizes import Dim, product, static
from eqsat.ir.types import F32, Array
from eqsat.ir.value import Value
from eqsat.ops.constants import array_of, literal
from eqsat.targets.cpu.kernels.code import Code, Number, Vector, covering, least
from eqsat.targets.cpu.kernels.epilogue import Output
from eqsat.targets.cpu.kernels.layouts import Layout, Placed, placed
from eqsat.targets.cpu.kernels.tiles import (
    Tile,
    best_tile,
    dotted,
    spread,
    summed,
)

#: The elements in a line of the cache, and in a page. Rows a page apart share a set.
_LINE, _PAGE = 16, 1024
#: A right operand of up to this many elements stays in the cache while all rows pass.
_SMALL = 1 << 15
#: Otherwise a block of rows does, with about this many elements or at least so many rows.
_BLOCK, _LEAST_ROWS = 3 << 15, 192
#: Up to this many rows, a right operand is read as it lies even along its columns.
_FEW_ROWS = 4
#: An epilogue of up to this many instructions is written out for each vector of a tile.
_LIGHT = 4


@dataclass(frozen=True)
class Panels:
    """The columns of a right operand, in runs of so many vectors."""

    size: Dim
    lanes: int
    vectors: int
    #: Whether the last vectors move back to end at the last column, or else run past it.
    overlap: bool = True

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def count(self) -> Dim:
        return covering(self.size, self.width)

    def columns(self, code: Code, panel: Number) -> list[Number]:
        """The first column of each of a panel's vectors."""
        if self.overlap:
            return spread(code, panel * self.width, self.vectors, self.size, self.lanes)
        return [panel * self.width + i * self.lanes for i in range(self.vectors)]


def _packed_constant(b: Value, panels: Panels) -> Value:
    code, count = Code(panels.lanes), int(panels.count)
    starts = [panels.columns(code, panel) for panel in range(count)]
    columns = np.add.outer(np.array(starts), np.arange(panels.lanes)).reshape(count, -1)
    *batch, inner, size = static(b.shape)

    def load() -> Array:
        found = np.empty((*batch, count, inner, panels.width), np.float32)
        for panel, each in enumerate(np.minimum(columns, size - 1)):
            found[..., panel, :, :] = array_of(b)[..., each]
        return found

    return literal(Data((*batch, count, inner, panels.width), F32, load))


def _packed(b: Value, panels: Panels) -> Value:
    """b with each panel in one piece: (batch, panels, inner size, width)."""
    if b.is_constant:
        return _packed_constant(b, panels)
    code, (base, layout) = Code(panels.lanes), placed(b)
    *batch, inner, size = b.shape
    *matrix, panel = code.digits(code.workgroup, [*batch, panels.count])
    for i, column in enumerate(panels.columns(code, panel)):
        first = code.workgroup * code.size(inner * panels.width) + i * panels.lanes
        columns = [
            least(column + lane, code.size(size) - 1) for lane in range(code.lanes)
        ]
        for k in code.range(code.size(inner)):
            for lane, each in enumerate(columns):
                item = code.load_one(
                    code.operand(base), layout.address(code, [*matrix, k, each])
                )
                code.store_one(item, code.output, first + k * panels.width + lane)
    shape = (*batch, panels.count, inner, panels.width)
    return code.finished("pack", shape, product(shape[:-2]))


def _is_even(layout: Layout, rows: Dim) -> bool:
    """Whether rows lie a constant apart."""
    return isinstance(rows, int) and len(layout.axes[-2]) < 2


def _lies_along(x: Value, axis: int, lanes: int) -> Placed | None:
    """x as it is in memory already, if that has neighbours along an axis."""
    found = placed(x)
    return (
        found
        if found.layout.runs(lanes, axis)
        and [d.stride for d in found.layout.axes[axis]] == [1]
        else None
    )


def has_few_rows(a: Value, lanes: int) -> bool:
    """Whether a left operand is so short that packing the right one would not pay."""
    rows, inner = a.shape[-2:]
    return (
        isinstance(rows, int)
        and isinstance(inner, int)
        and rows <= _FEW_ROWS
        and not inner % lanes
    )


class Product:
    """The tiles of `a @ b`."""

    def __init__(self, code: Code, a: Value, b: Value, overlap: bool = True) -> None:
        self._code, self._left = code, placed(a)
        self._inner, (rows, columns) = a.shape[-1], sizes([a.shape[-2], b.shape[-1]])
        lanes, layout = code.lanes, self._left.layout
        few = has_few_rows(a, lanes) and not b.is_constant
        self._dots = few and _lies_along(a, -1, lanes) and _lies_along(b, -2, lanes)
        steps = [d.stride for d in layout.axes[-2][-1:] if isinstance(d.stride, int)]
        most = 6 if any(step % _PAGE == 0 for step in steps) else rows
        self.tile = best_tile(
            rows, -(-columns // lanes), _is_even(layout, a.shape[-2]), most
        )
        self.tile = Tile(rows, 1) if self._dots else self.tile
        self.panels = Panels(b.shape[-1], lanes, self.tile.vectors, overlap)
        self._as_it_lies = (
            None if b.is_constant or not overlap else _lies_along(b, -1, lanes)
        )
        if not (self._dots or self._as_it_lies):
            self._right = _packed(b, self.panels)

    def panel_start(self, matrix: Sequence[Number], panel: Number) -> Number:
        layout = Layout.dense(self._right.shape)
        return layout.address(self._code, [*matrix, panel, 0, 0])

    def sums(
        self,
        matrix: Sequence[Number],
        rows: Sequence[Number],
        panel: Number,
        ahead: Callable[[Number], Sequence[Number]] = lambda _: (),
    ) -> list[Vector]:
        """A tile, row by row. `ahead` gives what to prefetch of the panels at each step."""
        code, (base, layout) = self._code, self._left
        starts = [layout.address(code, [*matrix, row, 0]) for row in rows]
        columns = self.panels.columns(code, panel)
        if right := self._dots:
            last = code.size(self.panels.size) - 1
            return dotted(
                code,
                code.operand(base),
                starts,
                code.operand(right.base),
                lambda lane: right.layout.address(
                    code, [*matrix, 0, least(columns[0] + lane, last)]
                ),
                int(self._inner),
            )

        def row_of_right(k: Number) -> list[Vector]:
            if self._as_it_lies:
                return [self._as_it_lies.load(code, [*matrix, k, j]) for j in columns]
            memory, width = code.operand(self._right), self.panels.width
            for address in ahead(k):
                code.prefetch(memory, address)
            first = self.panel_start(matrix, panel) + k * width
            return [code.load(memory, first + i) for i in range(0, width, code.lanes)]

        sums = [code.splat(0)] * (len(rows) * len(columns))
        summed(code, code.operand(base), starts, layout.axes[-1], row_of_right, sums)
        return sums


def matmul(out: Output, a: Value, b: Value) -> Value:
    """A workgroup takes a block of rows through one panel, or through all if they are small.

    Meanwhile it fetches the next workgroup's weights, a little at each step. So they
    arrive from memory while the multipliers are busy.
    """
    code, (*batch, height, inner) = out.code, a.shape
    each = Product(code, a, b)
    tile, panels, (rows, depth) = each.tile, each.panels, sizes([height, inner])
    count = int(panels.count)
    together = count if depth * count * panels.width <= _SMALL else 1
    most = 8 * tile.rows if together == count else max(_BLOCK // depth, _LEAST_ROWS)
    if isinstance(height, int):  # blocks of about one size
        most = -(-rows // -(-rows // most))
    tiles = -(-most // tile.rows)
    grid = [*batch, covering(height, tiles * tile.rows), count // together]
    *matrix, block, first = code.digits(code.workgroup, grid)
    top = block * (tiles * tile.rows)
    stride = -(-panels.width // min(tiles, -(-rows // tile.rows)))
    streams = b.is_constant and rows < 64 * tile.rows
    for t in code.range(
        least(tiles, (code.size(height) - top + (tile.rows - 1)) // tile.rows)
    ):
        at = spread(code, top + t * tile.rows, tile.rows, height)
        for panel in code.range(first + together, first) if together > 1 else [first]:

            def ahead(k: Number, t: Number = t, panel: Number = panel) -> list[Number]:
                start = (
                    each.panel_start(matrix, panel + together)
                    + (t * depth + k) * stride
                )
                return [start + i for i in range(0, stride * streams, _LINE)]

            columns = panels.columns(code, panel)
            sums = iter(each.sums(matrix, at, panel, ahead))
            if out.work <= _LIGHT:
                for row, column in itertools.product(at, columns):
                    out.store(next(sums), [*matrix, row, column])
                continue
            # Written out for a whole tile, a long epilogue would not fit in the registers.
            waiting = code.scratch(tile.rows * panels.width)
            for i, total in enumerate(sums):
                code.store(total, waiting, i * code.lanes)
            for r in code.range(tile.rows):
                row = least(at[0] + r, code.size(height) - 1)
                for j, column in enumerate(columns):
                    total = code.load(waiting, r * panels.width + j * code.lanes)
                    out.store(total, [*matrix, row, column])
    return out.finished("matmul", product(grid))
