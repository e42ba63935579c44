"""Reductions and pools.

A sum is a polynomial. Any other result is a function of the elements that it takes in,
in any order, and a maximum is also one of them, and no less than any.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import z3

from eqsat.errors import require
from eqsat.ir.types import I1
from eqsat.ir.value import Op
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import reductions
from eqsat.prover import constants
from eqsat.prover.indices import (
    ZERO,
    at_least,
    either,
    every,
    implies,
    negation,
    within,
)
from eqsat.prover.laws import Application, Bound, Part
from eqsat.prover.meanings.products import window_count
from eqsat.prover.meanings.registry import MEANINGS, means
from eqsat.prover.reshapes import loop
from eqsat.prover.sums import Sum
from eqsat.prover.symbols import Number, infinity
from eqsat.prover.tables import Index
from eqsat.prover.tensors import Operand, Tensor

#: Whether a result is no less than an element, for the ops that pick one.
_ORDERS = {ew.maximum: operator.ge, ew.minimum: operator.le}
_BIT_ORDERS = {ew.or_: z3.UGE, ew.and_: z3.ULE}
_IDEMPOTENT = *_ORDERS, *_BIT_ORDERS, ew.max_number, ew.min_number
_MOVES = mv.transpose, mv.reshape, mv.broadcast, mv.slice_, mv.pad, mv.reverse


class Fold(Tensor):
    """`place` gives the index in x, from the result's and a position within the extents."""

    def __init__(
        self,
        made_of: Sequence[Any],
        dims: Sequence[Any],
        extents: Index,
        place: Callable[[Index, Index], Index],
    ) -> None:
        self.combine, self.x, *_ = made_of
        world, self._made_of = self.x.world, made_of
        super().__init__(world, made_of, dims, self.x.of, self._read)
        world.cases.require(
            world.cases.map(reductions.can_combine, self.combine, self.of)
        )
        self._loops, self._place = [loop(self.path, n) for n in extents], place
        self._extents = extents
        self._counts = True  #: whether an element that is taken in twice counts twice

    @property
    def is_sum(self) -> bool:
        return (
            self.combine is ew.add
            and self.world.has_sums
            and self.world.is_real(self.of)
        )

    @property
    def is_exact(self) -> bool:
        return super().is_exact or (self.combine in _ORDERS and self.x.is_exact)

    def _read(self, index: Index) -> Any:
        if not self.is_sum:
            self.as_term(index)
            return self.opaque(index)
        self.world.compute_with(self.x)
        at = [
            ZERO if self.path.simple(n).constant == 1 else k
            for k, n in zip(self._loops, self._extents, strict=True)
        ]
        total = Sum.of(self.x.read(self._place(index, at)))
        for each in (k for k in at if k is not ZERO):
            total = total.counted(each, self._counts)
        return total

    def as_term(self, index: Index) -> Any:
        value = super().as_term(index)
        if (self.form, *index) not in (known := self.world.laws.known):
            known.add((self.form, *index))
            self._state(index, value)
        return value

    def _state(self, index: Index, value: Any) -> None:
        laws, exists = self.world.laws, within(index, self.extents)
        extents = self._extents

        def element(at: Index) -> Any:
            return self.x.term(self._place(index, at))

        part, witness = Part(extents, element, self.of), laws.witness(extents)
        laws.applications.append(Application(self.combine, value, exists, [part]))
        if self.is_sum and self.of.is_float:
            # The witness is a negative element, if there is one.
            has_none = implies(within(witness, extents), element(witness) >= 0)
            given = every(exists, has_none)
            laws.bounds.append(
                Bound(extents, lambda at: implies(given, value >= element(at)), [])
            )
        elif order := self._order():
            filled = every(*(at_least(n, 1) for n in extents))
            is_one = every(within(witness, extents), value == element(witness))
            self.path.assume(implies(every(exists, filled), is_one))
            if not self.path.holds(filled):
                is_empty = every(exists, negation(filled))
                self.path.assume(implies(is_empty, value == _identity(self)))
            witnesses = [witness, *self._first_inside(index)]
            laws.bounds.append(
                Bound(
                    extents,
                    lambda at: implies(exists, order(value, element(at))),
                    witnesses,
                )
            )

    def _order(self) -> Any:
        if self.world.is_real(self.of):
            return _ORDERS.get(self.combine) if self.x.is_exact else None
        return self.world.cases.narrowed(self.of) is I1 and _BIT_ORDERS.get(
            self.combine
        )

    def _first_inside(self, index: Index) -> list[Index]:
        """Of a window over padding, the first position that is none."""
        if not (self.x.made and self.x.made[0] is mv.pad and self.x.dims):
            return []
        corner = self._place(index, [ZERO] * len(self._extents))
        lows = self.world.values(self.x.made[2][0])
        gaps = [low - i for low, i in zip(lows, corner, strict=True)]
        return [[either(at_least(n, 0), n, ZERO) for n in gaps]]

    def as_sum(self, x: Tensor) -> Tensor:
        """The sum that takes in the same positions of x."""
        made_of = [ew.add, x, *self._made_of]
        made = Fold(made_of, self.dims, self._extents, self._place)
        made._counts = self.combine not in _IDEMPOTENT
        return made


def _identity(x: Fold) -> Any:
    world = x.world
    number = world.cases.split(world.cases.map(reductions.identity, x.combine, x.of))
    return world.literal(number, x.of) if math.isfinite(number) else infinity(number)


def taken_in(x: Tensor, by: Fold) -> Tensor:
    """How often each element goes into those of x, where ops like `by` combine them.

    That is a sum, in which the op's identity is 0. Where two are equal, so are the results.
    """
    world = x.world
    if isinstance(x, Fold) and x.combine is by.combine:
        return x.as_sum(taken_in(x.x, by))
    if isinstance(x.splat, Number):
        skips_nan = by.combine in (ew.max_number, ew.min_number)
        if not skips_nan and x.path.holds(x.splat.raw == _identity(by)):
            return constants.splat(world, x.dims, 0, x.of)
    elif x.made and x.made[0] in _MOVES and not isinstance(x, Operand):
        op, args, attrs = x.made
        return MEANINGS[op](*(taken_in(arg, by) for arg in args), *attrs)
    return Tensor(world, ["each of", x], x.dims, x.of)


@means(reductions.reduce)
def _(x: Tensor, combine: Op[...], axes: Sequence[int]) -> Tensor:
    require(list(axes) == sorted(set(axes) & set(range(x.rank))), "wrong axes")
    dims = [1 if i in axes else n for i, n in enumerate(x.dims)]

    def place(index: Index, at: Index) -> Index:
        return [at[axes.index(a)] if a in axes else i for a, i in enumerate(index)]

    return Fold([combine, x, "reduce", axes], dims, [x.extents[i] for i in axes], place)


@means(reductions.pool)
def _(x: Tensor, combine: Op[...], *window: Sequence[Any]) -> Tensor:
    dims = [window_count(x, *axis) for axis in zip(x.dims, *window, strict=True)]

    def place(index: Index, at: Index) -> Index:
        axes = zip(index, at, *map(x.world.values, window[1:]), strict=True)
        return [i * stride + k * gap for i, k, stride, gap in axes]

    extents = [n.value for n in x.world.sizes(window[0])]
    return Fold([combine, x, "pool", window], dims, extents, place)
