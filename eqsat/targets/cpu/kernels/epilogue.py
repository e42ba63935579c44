"""What a dispatch does with each vector of its root op before that leaves the registers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eqsat.errors import require
from eqsat.ir.sizes import Dim, product
from eqsat.ir.types import F32, I1
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import splat_of
from eqsat.targets.cpu.kernels.code import Code, Vector
from eqsat.targets.cpu.kernels.conversions import FLOATS, INTEGERS, held, loaded, stored
from eqsat.targets.cpu.kernels.functions import applied
from eqsat.targets.cpu.kernels.layouts import ONE_TO_ONE, Layout, Placed, placed
from eqsat.targets.cpu.kernels.loops import Number, least
from eqsat.targets.cpu.machine import machine


class Group(NamedTuple):
    """The terms that one dispatch computes. Only the last is read by any other."""

    root: Value
    #: Elementwise ops and one-to-one moves, each of which follows from the root.
    steps: tuple[Value, ...] = ()
    #: A `pad` of the last term, whose border the dispatch then writes too.
    pad: Value | None = None

    @property
    def last(self) -> Value:
        return (self.root, *self.steps)[-1]


def lanes_for(size: Dim) -> int:
    """The elements in a vector along an axis of this size."""
    return min(size, machine().lanes) if isinstance(size, int) else machine().lanes


class Operand:
    """What an elementwise op reads from outside its dispatch, in the op's own shape."""

    def __init__(
        self, x: Value, lanes: int, moves: Sequence[Value] = (), rows: bool = False
    ) -> None:
        """Positions are those before the `moves`. With `rows`, they are a row and a column."""
        self._is_mask = x.element is I1
        x = ew.cast_unsigned(x, F32) if self._is_mask else x
        self._number, self._element = splat_of(x), x.element
        if self._number is None:
            base, layout = placed(x, lambda at: at.runs(lanes), moves)
            self._place = Placed(base, layout.as_rows() if rows else layout)

    def load(
        self, code: Code, position: Sequence[Number], count: Number | None = None
    ) -> Vector:
        if self._number is None:
            found = loaded(self._place.load(code, position, count), self._element)
        else:
            found = code.splat(self._number, held(self._element))
        return code.compare("une", found, 0) if self._is_mask else found


class Epilogue:
    """A group's steps. Positions are the root's, with vectors along its last axis."""

    def __init__(self, group: Group, new: Mapping[Value, Value], lanes: int) -> None:
        """`new` has what stands for each term outside. It declines what it cannot read."""
        self.group = group
        self._operands: dict[tuple[Value, Value], Operand] = {}
        moves: dict[Value, tuple[Value, ...]] = {group.root: ()}
        for step in group.steps:
            before, *others = (moves[x] for x in step.args if x in moves)
            require(all(each == before for each in others), "its operands moved apart")
            moves[step] = (*before, step) if step.op in ONE_TO_ONE else before
            for x in (x for x in step.args if x not in moves):
                whole = mv.broadcast(new.get(x, x), step.shape)
                self._operands[step, x] = Operand(whole, lanes, before)
        self._moves = moves[group.last]

    @property
    def work(self) -> float:
        """The instructions for each vector, roughly."""
        return sum(ew.KINDS[v.op].work for v in self.group.steps if v.op in ew.KINDS)

    def value(
        self,
        x: Vector,
        position: Sequence[Number],
        count: Number | None = None,
        of: Value | None = None,
    ) -> Vector:
        """A term's vector, or the last's, given the root's. `count` elements of it exist."""
        code, known = x.code, {self.group.root: x}
        for step in self.group.steps:
            operands = [
                known.get(arg) or self._operands[step, arg].load(code, position, count)
                for arg in step.args
            ]
            known[step] = (
                operands[0] if step.op in ONE_TO_ONE else applied(code, step, operands)
            )
        return known[of or self.group.last]


class Output(Epilogue):
    """An epilogue that ends in the dispatch's result."""

    def __init__(self, group: Group, new: Mapping[Value, Value], lanes: int) -> None:
        require(group.last.element in (*FLOATS, *INTEGERS), "it gives no numbers")
        super().__init__(group, new, lanes)
        last = group.last
        self._shape = (group.pad or last).shape
        self.code = Code(lanes, self._shape, last.element)
        starts = group.pad.low if group.pad else (0,) * last.rank
        inside = Layout.dense(self._shape).sliced(starts, last.shape, (1,) * last.rank)
        self._layout = inside.back_through(self._moves)
        require(self._layout.runs(lanes), "its vectors would be scattered")

    def store(self, x: Vector, position: Sequence[Number]) -> None:
        code, at = self.code, self._layout.address(self.code, position)
        x = stored(self.value(x, position), self.group.last.element)
        if self.group.root.shape[-1] == 1:
            code.store_one(x, code.output, at)
        else:
            code.store(x, code.output, at, self._layout.left(code, position))

    def finished(self, kind: str, workgroups: Dim) -> Value:
        if self.group.pad:
            for _ in self.code.if_below(self.code.workgroup, 1):
                _write_border(self.code, self.group.pad)
        return self.code.finished(kind, workgroups)


def _write_border(code: Code, pad: Value) -> None:
    number = stored(code.splat(splat_of(pad.args[1]), held(pad.element)), pad.element)
    for axis, sides in enumerate(zip(pad.low, pad.high, strict=True)):
        if sides == (0, 0):
            continue
        inner, whole = product(pad.shape[axis + 1 :]), product(pad.shape[axis:])
        low, high = (n * inner for n in sides)
        for outer in code.range(code.size(product(pad.shape[:axis]))):
            for start, count in ((0, low), (whole - high, high)):
                first, size = (
                    outer * code.size(whole) + code.size(start),
                    code.size(count),
                )
                if isinstance(size, int) and size >= code.lanes:
                    for i in code.range(size, step=code.lanes):
                        code.store(
                            number, code.output, first + least(i, size - code.lanes)
                        )
                else:
                    for i in code.range(size):
                        code.store_one(number, code.output, first + i)
