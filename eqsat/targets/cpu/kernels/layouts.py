"""Where a tensor's elements lie in a buffer, so that a view of one needs no copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from eqsat.errors import Declined, require
from eqsat.ir.affine import inverse
from eqsat.ir.sizes import Dim, Shape, product
from eqsat.ir.value import Value
from eqsat.ops import movement as mv
from eqsat.targets.cpu.kernels.code import Code, Vector
from eqsat.targets.cpu.kernels.loops import Number

#: The ops that move every element to one new place, and those that also skip or repeat.
ONE_TO_ONE = (mv.reshape, mv.assume, mv.transpose)
VIEWS = (*ONE_TO_ONE, mv.slice_, mv.broadcast, mv.view)


class Digit(NamedTuple):
    size: Dim
    stride: Dim


#: A position along an axis is a number with these digits, the most significant first.
Axis = tuple[Digit, ...]


def _axis(*digits: Digit) -> Axis:
    """The fewest digits that give the same addresses."""
    found: list[Digit] = []
    for size, stride in digits:
        if found and found[-1].stride == size * stride:
            size *= found.pop().size
        found += [Digit(size, stride)] if size != 1 else []
    return tuple(found)


def _divides(a: Dim, b: Dim) -> bool:
    return b // a * a == b


def stride_of(axis: Axis) -> Dim:
    require(len(axis) < 2, "its elements are not evenly spaced")
    return axis[0].stride if axis else 0


class Layout(NamedTuple):
    axes: tuple[Axis, ...]
    offset: Dim = 0

    @staticmethod
    def dense(shape: Shape) -> Layout:
        return Layout(
            tuple(_axis(Digit(n, product(shape[i + 1 :]))) for i, n in enumerate(shape))
        )

    def transposed(self, perm: Sequence[int]) -> Layout:
        return self._replace(axes=tuple(self.axes[i] for i in perm))

    def reshaped(self, shape: Shape) -> Layout:
        left, axes = [*_axis(*(d for axis in self.axes for d in axis))], list[Axis]()
        for wanted in reversed(shape):
            digits: list[Digit] = []
            while wanted != 1:
                require(left, "the sizes are not known to agree")
                size, stride = left.pop()
                if not _divides(size, wanted):
                    require(_divides(wanted, size), "the reshape cuts across a gap")
                    left.append(Digit(size // wanted, stride * wanted))
                    size = wanted
                digits.insert(0, Digit(size, stride))
                wanted //= size
            axes.insert(0, tuple(digits))
        require(not left, "the sizes are not known to agree")
        return self._replace(axes=tuple(axes))

    def as_rows(self) -> Layout:
        """With all axes but the last joined into one."""
        rows = _axis(*(digit for axis in self.axes[:-1] for digit in axis))
        return self._replace(axes=(rows, self.axes[-1]))

    def sliced(self, starts: Shape, sizes: Shape, steps: Shape) -> Layout:
        axes, offset = [], self.offset
        for axis, start, size, step in zip(
            self.axes, starts, sizes, steps, strict=True
        ):
            if (start, size, step) != (0, product([d.size for d in axis]), 1):
                offset += start * stride_of(axis)
                axis = _axis(Digit(size, step * stride_of(axis)))
            axes.append(axis)
        return Layout(tuple(axes), offset)

    def through(self, v: Value) -> Layout:
        """The layout of the view v, if this is its operand's."""
        if v.op is mv.transpose:
            return self.transposed(v.perm)
        if v.op is mv.slice_:
            return self.sliced(v.starts, v.shape, mv.steps_of(v))
        if v.op is mv.broadcast:
            require(mv.unbroadcast(v) is not v, "whether it repeats is not known")
            pairs = zip(self.axes, v.shape, strict=True)
            return self._replace(
                axes=tuple(axis or _axis(Digit(n, 0)) for axis, n in pairs)
            )
        if v.op is mv.take:
            size = int(v.args[0].shape[v.axis])
            times = len(v.indices) // max(size, 1)
            repeats = times and v.indices == tuple(
                i // times for i in range(size * times)
            )
            require(repeats, "it does not just repeat each element")
            axis = _axis(*self.axes[v.axis], Digit(times, 0))
            return self._replace(axes=mv.replaced(self.axes, v.axis, axis))
        if v.op is mv.view:
            places = list(
                zip(v.indexing.results, map(stride_of, self.axes), strict=True)
            )
            strides = (
                sum(p.linear.get(i, 0) * s for p, s in places) for i in range(v.rank)
            )
            axes = (_axis(Digit(*pair)) for pair in zip(v.shape, strides, strict=True))
            return Layout(
                tuple(axes), self.offset + sum(p.offset * s for p, s in places)
            )
        return self.reshaped(v.shape)

    def back_through(self, moves: Sequence[Value]) -> Layout:
        """The layout before these one-to-one moves, if this is the one after them."""
        for v in reversed(moves):
            is_turn = v.op is mv.transpose
            self = (
                self.transposed(inverse(v.perm))
                if is_turn
                else self.reshaped(v.args[0].shape)
            )
        return self

    def runs(self, lanes: int, axis: int = -1) -> bool:
        """Whether the elements of any one vector along an axis are neighbours, or the same."""
        if not (digits := self.axes[axis]):
            return True
        return digits[-1].stride in (0, 1) and (
            not digits[1:] or _divides(lanes, digits[-1].size)
        )

    def left(self, code: Code, position: Sequence[Number]) -> Number | None:
        """The elements from here to the end of a row, if its length is dynamic."""
        length = product([digit.size for digit in self.axes[-1]])
        return None if isinstance(length, int) else code.size(length) - position[-1]

    def address(self, code: Code, position: Sequence[Number]) -> Number:
        total = code.given(self.offset)
        for axis, i in zip(self.axes, position, strict=True):
            for digit, n in zip(
                axis, code.digits(i, [d.size for d in axis]), strict=True
            ):
                total = total + n * code.size(digit.stride)
        return total


class Placed(NamedTuple):
    """A tensor, as some of the elements of another that is in memory."""

    base: Value
    layout: Layout

    def load(
        self, code: Code, position: Sequence[Number], count: Number | None = None
    ) -> Vector:
        """The vector along the last axis that starts here, of at most `count` elements."""
        memory, at = code.operand(self.base), self.layout.address(code, position)
        last = self.layout.axes[-1]
        count = self.layout.left(code, position) if count is None else count
        repeats = not last or last[-1].stride == 0
        return code.load_one(memory, at) if repeats else code.load(memory, at, count)


def _placements(x: Value) -> Iterator[Placed]:
    """The ways to read x, those that skip the most copies first."""
    # A view of a constant is folded, but for a broadcast.
    if x.op is mv.broadcast or (x.op in (*VIEWS, mv.take) and not x.is_constant):
        for base, layout in _placements(x.args[0]):
            try:
                yield Placed(base, layout.through(x))
            except Declined:
                continue
    yield Placed(x, Layout.dense(x.shape))


def placed(
    x: Value, suits: Callable[[Layout], object] = bool, moves: Sequence[Value] = ()
) -> Placed:
    """The first way to read x that suits, as seen from before these moves."""
    for base, layout in _placements(x):
        try:
            if suits(layout := layout.back_through(moves)):
                return Placed(base, layout)
        except Declined:
            continue
    raise Declined("no layout of an operand suits")
