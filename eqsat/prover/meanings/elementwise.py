"""Elementwise ops: on bits, on reals, or as mere functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import z3

from eqsat.errors import Declined, Unsupported, require
from eqsat.ir.types import I1, INDEX, Element, Type
from eqsat.ir.value import Op, Trait
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import leaf
from eqsat.prover import scalars
from eqsat.prover.cases import Varying
from eqsat.prover.indices import every, negation, some
from eqsat.prover.paths import NoProof, Path
from eqsat.prover.sums import Sum
from eqsat.prover.symbols import Count, agree, count, identical
from eqsat.prover.tables import Index
from eqsat.prover.tensors import Tensor, World

#: These take an infinity as they take any number.
_ORDERING = ew.select, ew.maximum, ew.minimum, ew.equal, ew.greater, ew.greater_equal
_SIGNS = {ew.add: (1, 1), ew.sub: (1, -1), ew.negate: (-1,)}


def broadcast_shape(path: Path, shapes: Sequence[Sequence[Any]]) -> tuple[Count, ...]:
    require(len({len(shape) for shape in shapes}) == 1, "the operands differ in rank")
    found = []
    for axis in zip(*shapes, strict=True):
        a, *others = (count(path, n) for n in axis)
        for b in others:
            one, other, same = a.equals(1), b.equals(1), identical(a, b)
            path.assume(some(one, other, same))
            if not path.holds(some(other, same)):
                dynamic = some(every(one, b.dynamic), every(negation(one), a.dynamic))
                either = Count(path, path.either(one, b.value, a.value), dynamic)
                a = b if path.holds(some(one, same)) else either
        found.append(a)
    return tuple(found)


def fit(bias: Tensor, dims: Sequence[Any]) -> None:
    """Assume that it broadcasts to these sizes."""
    require(len(bias.dims) == len(dims), "the bias does not fit")
    pairs = zip(bias.dims, bias.world.sizes(dims), strict=True)
    bias.path.assume(*(some(b.equals(1), agree(b, n)) for b, n in pairs))


@functools.cache
def _typed(op: Op[...], to: Element | None, *elements: Element) -> Element | None:
    stand_ins = [leaf(i, Type((), e)) for i, e in enumerate(elements)]
    try:
        return op.type_rule(*stand_ins, *[to] * len(op.attr_names)).element
    except (Declined, Unsupported):
        return None


def _result(op: Op[...], to: Element | None, *elements: Element) -> Element:
    if found := _typed(op, to, *elements):
        return found
    raise Declined("the op does not take these types")


def inverse(world: World, x: Any) -> Any:
    if world.path.holds(x != 0):
        return 1 / x
    found = z3.Function("1/", z3.RealSort(), z3.RealSort())(x)
    world.path.assume(z3.Or(x == 0, x * found == 1))
    return found


def keeps_values(x: Tensor, to: Any) -> bool:
    """Whether a cast does nothing to the reals that stand for x's elements.

    Those of an integer that may have wrapped round are only right modulo its range.
    """

    def keeps(given: Element, to: Element) -> bool:
        exact = x.in_range or to.bits <= given.bits or given.is_float
        return given.kind == to.kind != "bool" and exact and INDEX not in (given, to)

    return x.world.is_real(x.of) and bool(x.world.cases.map(keeps, x.of, to))


def _cast(x: Tensor, to: Any) -> Tensor:
    world = x.world
    made = Tensor(world, ["cast", x, to], x.dims, to, lambda index: x.read(index))
    if x.of.is_float:
        made.form = x.form
    else:
        made.in_range = x.in_range and world.cases.map(_widens, x.of, to) is True
    made.keeps_values = made.in_range or bool(x.of.is_float)
    return made


def _widens(given: Element, to: Element) -> bool:
    return to.bits >= given.bits


def _on_indices(op: Op[...], found: Sequence[Any], world: World, to: Any) -> Any:
    """Indices are taken to be far from overflow, as sizes are."""
    if op is ew.cast and world.is_real(to):
        return z3.ToReal(found[0])
    if op is ew.floor_div:
        if world.path.holds(found[1] > 0):
            return found[0] / found[1]
        return world.function(op, to, found)
    if op not in scalars.REALS:
        raise NoProof(f"{op} is not modelled on indices")
    return scalars.REALS[op](*found)


def _is_open(world: World, item: Any, is_op: bool) -> bool:
    """Whether an op or a type has yet to be chosen. All types of reals are alike."""
    varies = isinstance(world.cases.narrowed(item), Varying)
    return varies and (is_op or not world.is_real(item))


def _element(
    op: Any, xs: Sequence[Tensor], at: Sequence[Index], to: Any, attrs: Sequence[Any]
) -> Any:
    world, given = xs[0].world, xs[-1].of
    if isinstance(op, Varying) or op not in _ORDERING:
        world.compute_with(*xs)
    is_ring = not isinstance(op, Varying) and world.is_real(to) and world.is_real(given)
    if is_ring and world.has_sums and (op is ew.mul or op in _SIGNS):
        parts = [Sum.of(x.read(place)) for x, place in zip(xs, at, strict=True)]
        if op is ew.mul:
            return parts[0].times(parts[1])
        return Sum.weighted(zip(_SIGNS[op], parts, strict=True))
    if is_ring and op is ew.div and to.is_float:
        first, factor = xs[0].read(at[0]), inverse(world, xs[1].term(at[1]))
        return Sum.of(first).times(factor) if world.has_sums else first * factor
    found = [x.term(place) for x, place in zip(xs, at, strict=True)]
    open_ = [x for x in (op, given, to) if _is_open(world, x, x is op)]
    if open_:
        world.unsettled += open_
        return world.function([op, *(x.of for x in xs), attrs], to, found)
    if given is INDEX:
        return _on_indices(op, found, world, to)
    if not (world.is_real(to) or world.is_real(given)):
        given, to = map(world.cases.split, (given, to))
        if "complex" not in (given.kind, to.kind):
            return scalars.applied(op, found, given, to)
    elif (
        op is ew.select
        or (op in scalars.REALS and given.is_float)
        or (op in (ew.maximum, ew.minimum) and all(x.is_exact for x in xs))
    ):
        return scalars.REALS[op](*found)
    types = ["real" if world.is_real(e) and e.is_float else e for e in (given, to)]
    other = world.function([op, types], to, found)
    if op.monotone and not found[1:] and z3.is_real(other) and to.is_float:
        world.laws.rising.append((op, found[0], other))
        if op is ew.exp:
            world.path.assume(other > 0, z3.Implies(found[0] == 0, other == 1))
    for n in range(4) if op is ew.power and world.is_real(to) and to.is_float else ():
        other = z3.If(found[1] == n, math.prod([found[0]] * n, start=1), other)
    return other


def elementwise(op: Any, xs: Sequence[Tensor], attrs: Sequence[Any]) -> Tensor:
    """`op` may still be open. Then `attrs` has the type that it gives if it is a cast."""
    world, is_open = xs[0].world, isinstance(op, Varying)
    to = world.cases.map(_result, op, attrs[0] if attrs else None, *(x.of for x in xs))
    if not is_open:
        if Trait.RETYPES in op.traits and world.cases.same(to, xs[0].of) is True:
            return xs[0]
        if op is ew.cast and keeps_values(xs[0], to):
            return _cast(xs[0], to)
        if Trait.RETYPES in op.traits and world.cases.same(to, xs[0].of):
            return xs[0]
        world.computes = True
    dims = broadcast_shape(world.path, [x.dims for x in xs])

    def read(index: Index) -> Any:
        now = world.cases.narrowed(op)
        if not isinstance(now, Varying):
            if Trait.RETYPES in now.traits and world.cases.same(to, xs[0].of):
                return xs[0].read(index)
            if now.definition:
                return world.call(now.definition, *xs).read(index)
        at = [x.broadcast(index, made.extents) for x in xs]
        return _element(now, xs, at, to, attrs)

    made_of = [op, *xs, *[to] * bool(attrs)]
    made = Tensor(world, made_of, dims, to, read)
    if world.cases.narrowed(to) is I1:
        made.is_infinite = False
    return made
