"""Constants that a rule makes, and what it can learn of those that it is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import z3

from eqsat.ir.types import INDEX
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.prover.indices import (
    Poly,
    at_least,
    equal,
    every,
    implies,
    negation,
    same,
    within,
)
from eqsat.prover.paths import NoProof
from eqsat.prover.sums import choice
from eqsat.prover.symbols import Count, Number, Symbolic, Unknown, infinity
from eqsat.prover.tables import Index, Table
from eqsat.prover.tensors import Operand, Tensor, World

#: A longer table of given numbers ends the proof.
_MOST_ENTRIES = 64


def _fits(world: World, number: Any, element: Any) -> bool:
    if not isinstance(number, Count) or not element.is_integer:
        return not isinstance(number, Symbolic) or isinstance(number, Number)
    return world.path.holds(holds_integer(world, number, element))


def holds_integer(world: World, number: Count, element: Any) -> Any:
    """Whether it is in the type's range, of which only the least size is known."""
    top = Poly.variable(f"top{world.form(element)}")
    world.path.assume(at_least(top, 128))
    return every(at_least(number.value, -top), at_least(top, number.value + 1))


def is_infinity(raw: Any) -> bool:
    return any(raw.eq(infinity(sign)) for sign in (1, -1))


def splat(world: World, dims: Sequence[Any], number: Any, element: Any) -> Tensor:
    raw = world.literal(number := world.cases.split(number), element)
    made = Tensor(world, ["splat", raw, dims, element], dims, element, lambda _: raw)
    made.fixed, made.in_range = True, _fits(world, number, element)
    made.is_infinite = is_infinity(raw)
    if made.in_range and element is not INDEX:
        made.splat = Number(world.path, raw, element)
    return made


def scalar(number: Any, like: Tensor) -> Tensor:
    return splat(like.world, [1] * len(like.dims), number, like.of)


def constant(world: World, values: Any, element: Any) -> Tensor:
    world.ranked = world.computes = True
    if isinstance(values, Table):
        anywhere = [Poly.variable(world.path.name("j")) for _ in values.shape]
        if (first := values.at(anywhere)) is values.at(anywhere):
            return splat(world, values.shape, first, element)
        made = Tensor(
            world,
            [values, element],
            values.shape,
            element,
            lambda index: world.literal(values.at(index), element),
        )
    elif isinstance(values, Symbolic):
        return splat(world, (), values, element)
    elif len({x.tobytes() for x in np.asarray(values).flat[: _MOST_ENTRIES + 1]}) > 1:
        made = _listed(world, np.asarray(values), element)
    else:
        array = np.asarray(values)
        if array.size not in range(1, _MOST_ENTRIES + 1):
            raise NoProof("it makes a long table of constants")
        return splat(world, array.shape, array.flat[0].item(), element)
    made.fixed = True
    return made


def _listed(world: World, array: Any, element: Any) -> Tensor:
    if array.size > _MOST_ENTRIES:
        raise NoProof("it makes a long table of constants")

    def read(index: Index) -> Any:
        found = world.literal(0, element)
        for place, number in np.ndenumerate(array):
            here = every(*map(equal, index, place))
            found = choice(here, world.literal(number.item(), element), found)
        return found

    made_of = [array.tobytes(), array.shape, array.dtype, element]
    return Tensor(world, made_of, array.shape, element, read, moves=True)


def _as_given(x: Tensor) -> Tensor:
    """The tensor whose elements x has, all and only."""
    while x.made and x.made[1] and not isinstance(x, Operand):
        op, (inner, *_), _ = x.made
        widens = op is ew.cast and x.world.is_real(x.of) and x.keeps_values
        if not (widens or op in (mv.reshape, mv.transpose, mv.broadcast)):
            break
        x = inner
    return x


def _as_number(x: Tensor, raw: Any) -> None:
    x.path.assume(x.fixed, *(at_least(n, 1) for n in x.extents))
    x.splat = Number(x.path, raw, x.of)

    def holds(index: Index, extents: Index) -> Any:
        if len(index) != len(x.dims):
            return True
        at = x.broadcast(index, extents)
        return implies(within(at, x.extents), same(x.term(at), raw))

    if not isinstance(x, Operand):
        x.world.laws.throughout.append(holds)


def splat_of(x: Tensor) -> Any:
    world, x = x.world, _as_given(x)
    world.computes = True
    if x.splat is False and x.path.choose([True, False]):
        stays_open = world.is_real(x.of) or world.has_any_op
        element = x.of if stays_open else world.cases.split(x.of)
        _as_number(x, world.function(["all", x], element, ()))
    elif x.splat is False:
        x.path.assume(negation(every(x.fixed, *(equal(n, 1) for n in x.extents))))
        x.splat = None
    filled = every(*(at_least(n, 1) for n in x.extents))
    return x.splat if not isinstance(x.splat, Number) or x.path.decide(filled) else None


def is_zero(x: Tensor) -> bool:
    x = _as_given(x)
    if x.splat is False and is_zero not in x.answers:
        x.answers[is_zero] = x.path.choose([True, False])
        if x.answers[is_zero]:
            _as_number(x, x.world.literal(0, x.of))
    if is_zero not in x.answers:
        number = splat_of(x)
        zero = number is not None and number == 0
        x.answers[is_zero] = bool(zero and not number.signbit())
    return x.answers[is_zero]


def _admits(x: Tensor, admitted: Callable[[Any], Any]) -> Any:
    """Go both ways. Where the answer is yes, an operand has only such elements."""
    if not isinstance(x, Operand) or x.admitted or x.zero_point is not None:
        return Unknown(x.path)
    x.admitted = admitted if x.path.choose([True, False]) else None
    return x.admitted is not None


def is_finite(x: Tensor) -> Any:
    """Among the reals, it only tells that no element of a divisor is 0."""
    op, args, _ = x.made or (None, (), ())
    divides = op is ew.div and x.world.is_real(x.of) and x.of.is_float
    if divides and x.path.holds(every(*map(equal, x.extents, args[1].extents))):
        return _admits(args[1], lambda n: z3.If(n == 0, 1, n))
    return Unknown(x.path)


def lacks_negative_zero(x: Tensor) -> Any:
    def unsigned(n: Any) -> Any:
        return z3.If(z3.fpIsZero(n), z3.fpAbs(n), n) if z3.is_fp(n) else n

    return _admits(x, unsigned)


def array_of(x: Any) -> Unknown:
    """Only positions and weights that a rule computes itself are followed."""
    x.path.assume(x.fixed)
    if x.splat is False or (
        x.world.cases.same(x.of, INDEX) is False and not x.world.relaxed
    ):
        return Unknown(x.path)

    def at(index: Index) -> Any:
        x.world.ranked = True
        term = x.term(index)
        if z3.is_int(term):
            return Count(x.path, Poly.atom(term))
        return Number(x.path, term, x.of)

    return Table(x.path, x.dims, at)
