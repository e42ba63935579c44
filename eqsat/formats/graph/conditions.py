"""What a model's terms take for granted, and a program has to check when it runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from eqsat.errors import require
from eqsat.ir.sizes import Dim, Size, bounds, is_polynomial
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, extent

MISFIT = "the sizes of the inputs do not suit the model or each other"


class Conditions:
    """For an op that may be written to its file again, where nothing could check one."""

    def add(self, truth: Value, message: str) -> None:
        """Note that `truth`, of rank 0, must hold. `message` says what is wrong if not."""
        require(truth.is_constant, "it depends on a dynamic size, or on data")
        require(array_of(truth), message)

    def at_least(
        self,
        size: Dim,
        least: Dim,
        message: str = "an input is too small for the model",
    ) -> None:
        low, high = bounds(size - least)
        require(high >= 0, "a size is too small")
        if low < 0:
            truth = ew.greater_equal(extent(size), extent(least))
            self.add(truth, message)

    def same(self, a: Dim, b: Dim) -> Dim:
        """The plainer of two sizes that must be equal."""
        a, b = sorted(
            (a, b), key=lambda n: (isinstance(n, Size), not is_polynomial(n), repr(n))
        )
        if a != b:
            low, high = bounds(a - b)
            require(low <= 0 <= high, "the sizes differ")
            self.add(ew.equal(extent(a), extent(b)), MISFIT)
        return a

    def _met(self, sizes: set[Dim]) -> Dim:
        """The size of an axis along which operands have these, or else 1."""
        is_unit = any(bounds(n)[1] == 1 for n in sizes)
        require(len(sizes) == 1 or not is_unit, "a size is 0 or 1")
        return functools.reduce(self.same, sorted(sizes, key=repr))

    def common(self, shapes: Sequence[Sequence[Dim]]) -> list[Dim]:
        """The shape that these of one rank broadcast to."""
        axes = zip(*shapes, strict=True)
        return [self._met({n for n in axis if n != 1} or {1}) for axis in axes]

    def stretched(self, x: Value, shape: Sequence[Dim]) -> Value:
        """x, with this shape's size on each axis where it does not have 1."""
        own = [1 if n == 1 else m for n, m in zip(x.shape, shape, strict=True)]
        for sizes in zip(x.shape, own, strict=True):
            self.same(*sizes)
        return mv.assume(x, own)

    def together(self, xs: Sequence[Value]) -> list[Value]:
        """These operands of one rank, in shapes that are known to broadcast."""
        shape = self.common([x.shape for x in xs])
        return [self.stretched(x, shape) for x in xs]


class Assertions(Conditions):
    """For a program that asserts each condition."""

    def __init__(self) -> None:
        #: In the order that they were met, so that each may rely on those before it.
        self.messages: dict[Value, str] = {}

    def add(self, truth: Value, message: str) -> None:
        if truth.is_constant:
            super().add(truth, message)
        else:
            self.messages[truth] = message
