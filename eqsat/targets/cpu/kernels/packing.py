"""The right operand of a product, with the columns that a tile reads in one piece."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from eqsat.extract.work import nbytes, passing
from eqsat.ir.data import Data
from eqsat.ir.sizes import Dim, product, static
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ops.constants import array_of, forget_folded, literal
from eqsat.targets.cpu.kernels.code import Code
from eqsat.targets.cpu.kernels.formats import Format
from eqsat.targets.cpu.kernels.layouts import placed
from eqsat.targets.cpu.kernels.loops import Loops, Number, covering, least

#: Weights are packed about so many elements at a time, which stay in the cache.
_AT_ONCE = 1 << 16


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

    def columns(self, code: Loops, panel: Number) -> list[Number]:
        """The first column of each of a panel's vectors."""
        if self.overlap:
            return code.spread(panel * self.width, self.vectors, self.size, self.lanes)
        return [panel * self.width + i * self.lanes for i in range(self.vectors)]


def packed_weights(
    b: Value, panels: Panels, form: Format, divisors: Value | None = None
) -> Value:
    """(batch, panels, words, width). The starts and the scales follow a panel's words.

    `divisors` has a number for each row of b.
    """
    *batch, inner, size = static(b.shape)
    count, instruction = int(panels.count), form.instruction
    length = form.length(inner, panels.lanes)
    words = form.depth(length)
    shape = (*batch, count, words + (2 if form.row else 0), panels.width)

    def load() -> Array:
        starts = [panels.columns(Loops(), panel) for panel in range(count)]
        columns = np.add.outer(np.array(starts), np.arange(panels.lanes))
        columns = np.minimum(columns.reshape(count, -1), size - 1)
        found, source = np.empty(shape, form.word.dtype), array_of(b).swapaxes(-1, -2)
        step = max(_AT_ONCE // (math.prod(batch) * inner * panels.width), 1)
        for first in range(0, count, step):
            x = source[..., columns[first : first + step], :]
            if divisors:
                x /= array_of(divisors)[..., None, :, :]
            if more := length * form.per_word - inner:
                x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, more)])
            made = form.columns(x, instruction, panels.lanes)
            part = found[..., first : first + step, :, :]
            part[..., :words, :] = made.words.swapaxes(-1, -2)
            for i, row in enumerate(made[1:] if form.row else (), words):
                part[..., i, :] = np.asarray(row).view(part.dtype)
        forget_folded()  # or each product's would stay, several times over
        return found

    return literal(Data(shape, form.word, load))


def packed(b: Value, panels: Panels) -> Value:
    """The same for f32 that is computed, by a kernel of its own."""
    *batch, inner, size = b.shape
    shape, (base, layout) = (*batch, panels.count, inner, panels.width), placed(b)
    code = Code(lanes := panels.lanes, shape)
    *matrix, panel = code.digits(code.workgroup, shape[:-2])
    source, last = code.operand(base), code.size(size) - 1
    turned = isinstance(inner, int) and inner >= lanes and not lanes & (lanes - 1)
    turned = turned and [digit.stride for digit in layout.axes[-2]] == [1]
    for i in code.range(panels.vectors):
        start = panels.columns(code, panel)[0] + i * lanes
        start = (
            least(start, size - lanes)
            if panels.overlap and isinstance(size, int)
            else start
        )
        first = code.workgroup * code.size(inner * panels.width) + i * lanes
        columns = [least(start + lane, last) for lane in range(lanes)]
        for step in code.range(code.size(inner), step=lanes if turned else 1):
            [k] = code.spread(step, 1, inner, lanes) if turned else [step]
            places = [layout.address(code, [*matrix, k, each]) for each in columns]
            if not turned:
                for lane, place in enumerate(places):
                    item = code.load_one(source, place)
                    code.store_one(item, code.output, first + k * panels.width + lane)
                continue
            square = code.transposed([code.load(source, place) for place in places])
            for j, row in enumerate(square):
                code.store(row, code.output, first + (k + j) * panels.width)
    return code.finished("pack", product(shape[:-2]), [*passing(2 * nbytes(b)).items()])
