"""How the operands of a product are held, and the instruction that then multiplies them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from eqsat.ir.types import F32, Array, Element
from eqsat.targets.cpu.kernels.code import Buffer, Code, Vector
from eqsat.targets.cpu.kernels.instructions import MULTIPLY_ADD, Instruction
from eqsat.targets.cpu.kernels.loops import Number
from eqsat.targets.cpu.machine import Machine, machine


class Columns(NamedTuple):
    """Weights in a format, with a row for each column."""

    words: Array
    #: For each column, what its sum starts from and is multiplied by at the end.
    starts: Array | None = None
    scales: Array | None = None


class Row(NamedTuple):
    """One row of a left operand on the stack, with zeros after it."""

    code: Code
    elements: Buffer
    largest: Vector  #: of its magnitudes, in every lane. It is NaN if any is.
    #: The loops over its vectors of words: each one's first word, and what stores it.
    #: It is given the vectors that the loops carry.
    vectors: Callable[[list[Vector]], Iterator[tuple[Number, Callable[[Vector], None]]]]


@dataclass(frozen=True, repr=False)
class Format:
    """A sum comes out as `(start + products + shift) * column's scale * row's scale`."""

    name: str
    #: None where a CPU has nothing for it.
    instruction_on: Callable[[Machine], Instruction | None]
    word: Element = F32
    #: Makes the words of constant columns, given the instruction and the lanes.
    columns: Callable[[Array, Instruction, int], Columns] = lambda x, *_: Columns(x)
    #: Writes a row's words, and gives its scale and its shift. With none, the left
    #: operand is read where it lies.
    row: Callable[[Row, Instruction], tuple[Vector, Vector]] | None = None
    per_word: int = 1  #: the elements in a word of a row
    #: For each of some rows, the mean square of its elements' rounding.
    row_noise: Callable[[Array, Instruction], Array] = lambda x, _: 0 * x[:, 0]
    column_noise: Callable[[Array, Instruction, int], Array] = lambda x, *_: 0 * x[:, 0]

    @property
    def instruction(self) -> Instruction:
        found = self.instruction_on(machine())
        assert found
        return found

    def depth(self, length: int) -> int:
        """The words of a column, for a row of so many."""
        return length * self.instruction.right // self.instruction.left

    def length(self, inner: int, lanes: int) -> int:
        """The words of a row with so many elements."""
        step = lanes if self.row else 1
        return -(-inner // (self.per_word * step)) * step

    def __repr__(self) -> str:
        return self.name


PLAIN = Format("f32", lambda _: MULTIPLY_ADD)
