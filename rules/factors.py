"""Sums and concats of products that share an operand become one product.

The rules that factor are made from what each op declares: see `Op.declare_linear`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eqsat.egraph.rule import Rule, as_written, only_if, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.extract.detours import cheaper
from eqsat.ir.sizes import static
from eqsat.ir.types import F32, F64
from eqsat.ir.value import LINEAR, Op, Trait, Value, Variable
from eqsat.ops.arithmetic import add, div, mul, sub
from eqsat.ops.constants import is_finite
from eqsat.ops.movement import (
    broadcast,
    concat,
    gather,
    replaced,
    reshape,
    take,
    unrepeated,
)
from eqsat.ops.products import Window, conv, matmul
from eqsat.ops.sampling import Source, sample
from eqsat.rules.algebra import require_range, require_room

x, y, w, v, a, b, bias, other = variables("x y w v a b bias other")
axis, window = variables("axis window")

Group = tuple[int, ...]
#: What may stand between a product and the sum: nothing, a bias or a scale.
Between = Op[...] | None


def linear_groups(op: Op[...]) -> tuple[Group, ...]:
    """A commutative op's pattern matches in either order, so one group serves it."""
    return op.linear[:1] if Trait.COMMUTATIVE in op.traits else op.linear


def pattern_of(op: Op[...], names: Sequence[str]) -> Any:
    """A linear op on variables of these names. Those of its attributes have theirs."""
    return applied(
        op, variables(" ".join(names)), {n: Variable(n) for n in op.attr_names}
    )


def attributes(op: Op[...], bound: Mapping[str, Any]) -> list[Any]:
    where = op.linear_where
    return [where[n] if n in where else bound[n] for n in op.attr_names]


def applied(op: Op[...], xs: Sequence[Value], bound: Mapping[str, Any]) -> Value:
    return op(*xs, *attributes(op, bound))


def any_linear(s: Source, op: Op[...]) -> Value:
    """A sample of an op on floats, with the attributes under which it is linear."""
    s.element = s.element if s.element.is_float else F32
    made = sample(s, op, [None] * op.arity)
    named = dict(zip(op.attr_names, made[op.arity :], strict=True))
    return applied(op, made[: op.arity], named)


def require_floats(*xs: Value) -> None:
    """Decline where a new partial sum of these operands could overflow."""
    for x in xs:
        require(x.element.is_float, "a new sum of integers might overflow")
        require_room(x)


def _unmoved(term: Value) -> Value:
    while Trait.REARRANGES in term.op.traits and term.op not in (take, gather):
        term = term.args[0]
    return term


def _has_like_terms(terms: Sequence[Value]) -> bool:
    """Whether the two sides of a sum may have a factor in common."""
    factors: dict[Value, set[tuple[Op[...], object]]] = {}
    for term in (t for t in terms if t.op.linear or t.op is gather):
        xs = [*map(_unmoved, term.args)]
        inner = [factors.get(x, set()) for x in xs]
        if term.op in (add, sub):
            if inner[0] & inner[1]:
                return True
            whole = [
                found
                for x, found in zip(term.args, inner, strict=True)
                if x.shape == term.shape and not x.is_constant
            ]
            factors[term] = whole[0] if len(whole) == 1 else set()
        else:
            shared: Sequence[object] = xs[:2] if xs[1:] else [term.attrs]
            factors[term] = {(term.op, x) for x in shared}
            # Other factors come out through a scale, or by regrouping ops of one kind.
            scales = sum(not x.is_constant and x.type.size != 1 for x in xs) < 2
            for kind, x in set().union(*inner):
                if kind is term.op or (scales and Trait.SUMS not in term.op.traits):
                    factors[term].add((kind, x))
    return False


def _joined(combine: Op[...], x: Value, y: Value) -> Value:
    both = combine(x, y)
    require(not both.is_constant or is_finite(both), "a constant would not be finite")
    return both


def _require_no_cancelling(combine: Op[...], x: Value, y: Value) -> None:
    """Opposite terms that overflow give NaN, which a factor of 0 would erase."""
    if x.is_constant and y.is_constant:
        cancel = np.any((unrepeated(combine(x, y)) == 0) & (unrepeated(x) != 0))
        require(not cancel, "the factors cancel")
    else:
        require(not (combine is sub and x == y), "the factors cancel")


def _factor(
    op: Op[...], group: Group, combine: Op[...], between: tuple[Between, Between]
) -> Rule:
    names = [
        [f"{side}{i}" if i in group else f"x{i}" for i in range(op.arity)]
        for side in "ab"
    ]

    def whole(products: Sequence[Any], extras: Sequence[Any]) -> Value:
        sides = zip(between, products, extras, strict=True)
        return combine(*[f(p, c) if f else p for f, p, c in sides])

    def factor(**bound: Any) -> Value:
        """`f(x, a) + f(x, b) = f(x, a + b)`, where f is linear. Biases are added last."""
        sides = [[bound[n] for n in side] for side in names]
        main, biases = group[0], list[Value]()
        require_floats(*sides[0], *sides[1])
        alike = sides[0][main].shape == sides[1][main].shape
        require(alike or Trait.ELEMENTWISE in op.traits, "the operands' shapes differ")
        for xs, f, name in zip(sides, between, "cd", strict=True):
            if f is mul:
                require(bound[name].type.size == 1, "the scale is no single number")
                filled = is_finite(bound[name]) or 0 not in static(xs[main].shape)
                require(filled, "an empty sum would drop a scale that is not finite")
                xs[main] = mul(xs[main], bound[name])
                folds = main == 1 and xs[main].is_constant
                require(not folds, "the scale goes into the weights instead")
            elif f:
                # Any other addend might be a product too, and each subset would be tried.
                small = bound[name].shape != applied(op, xs, bound).shape
                require(small or bound[name].is_constant, "the addend is no bias")
                biases.append(bound[name])
        if op in (mul, div):
            _require_no_cancelling(combine, sides[0][main], sides[1][main])
        xs = [
            _joined(combine, x, y) if i in group else x
            for i, (x, y) in enumerate(zip(*sides, strict=True))
        ]
        product = applied(op, xs, bound)
        return add(product, functools.reduce(combine, biases)) if biases else product

    def sampler(s: Source) -> Value:
        first = any_linear(s, op)
        xs = [
            s.operand(static(x.shape), x.element) if i in group else x
            for i, x in enumerate(first.args)
        ]
        shapes = (
            s.against(first.shape) if f is add else [1] * first.rank for f in between
        )
        extras = [s.operand(shape, first.element) for shape in shapes]
        return whole([first, first.op.build(tuple(xs), first.attrs)], extras)

    left = whole([pattern_of(op, side) for side in names], variables("c d"))
    left = as_written(left) if between[0] is between[1] else left
    made = rule(left, error=4, sums_factors=op.arity > 1)(factor)
    return only_if(_has_like_terms)(sampled_by(sampler)(made))


def factoring(op: Op[...]) -> Iterator[Rule]:
    """The rules that take a linear op out of a sum."""
    forms: list[tuple[Op[...], tuple[Between, Between]]]
    forms = [(add, (None, None)), (sub, (None, None))]
    if op is matmul:  # a convolution holds its bias, and its weights take a scale
        forms += [(add, (add, None)), (add, (add, add)), (sub, (add, add))]
        forms += [(add, (mul, None)), (add, (mul, mul)), (add, (add, mul))]
    if op not in (add, sub):
        yield from (_factor(op, g, *form) for g in linear_groups(op) for form in forms)


def _low_rank(on_left: bool) -> Callable[[Rule], Rule]:
    def sampler(s: Source) -> Value:
        n, thin = 64 * s.size(), s.size()
        shapes = (n, n), (n, thin), (thin, n), (n, 1) if on_left else (1, n)
        w, a, b, x = (s.input(shape, F32) for shape in shapes)
        return (w + a @ b) @ x if on_left else x @ (w + a @ b)

    return sampled_by(sampler)


def _require_update(w: Value, a: Value, b: Value) -> None:
    require_floats(w)
    require(w.shape == matmul(a, b).shape, "an addend is broadcast")


@_low_rank(on_left=False)
@rule(x @ (w + a @ b), error=4, sums_factors=True)
def distribute(x: Value, w: Value, a: Value, b: Value) -> Value:
    """A few rows meet a low-rank update through its two thin factors."""
    _require_update(w, a, b)
    return cheaper(x @ w + x @ a @ b, x @ (w + a @ b), x, w, a, b)


@_low_rank(on_left=True)
@rule((w + a @ b) @ x, name="distribute", error=4, sums_factors=True)
def distribute_columns(x: Value, w: Value, a: Value, b: Value) -> Value:
    _require_update(w, a, b)
    return cheaper(w @ x + a @ (b @ x), (w + a @ b) @ x, x, w, a, b)


def _joins_products(terms: Sequence[Value]) -> bool:
    """Whether a concat's parts are products, perhaps with a bias."""

    def is_product(term: Value) -> bool:
        term = _unmoved(term)
        parts = map(_unmoved, term.args) if term.op is add else [term]
        return any(Trait.PRODUCT in part.op.traits for part in parts)

    return any(t.op is concat and all(map(is_product, t.args)) for t in terms)


def _join(op: Op[...], at: int, result_axis: int, count: int, biased: bool) -> Rule:
    """`at` is the operand that differs, and the result follows it along `result_axis`."""
    own = [at, *range(2, op.arity)]  # a bias differs too
    names = [
        [f"a{k}_{i}" if i in own else "x" for i in range(op.arity)]
        for k in range(count)
    ]

    def join_products(axis: int, **bound: Any) -> Value:
        """Products that share an operand, side by side, are one with the others joined."""
        sides = [[bound[n] for n in side] for side in names]
        parts = [applied(op, xs, bound) for xs in sides]
        require(
            axis == result_axis % parts[0].rank, "they are joined along another axis"
        )
        xs = [*sides[0]]
        require(all(s[at].element is xs[at].element for s in sides), "the types differ")
        xs[at] = concat([side[at] for side in sides], axis if op is matmul else 0)
        last = [bound[f"c{k}"] for k in range(count * biased)]
        if biases := last or [b for side in sides for b in side[2:]]:
            sizes = [part.shape[axis] for part in parts]
            shapes = [replaced([1] * parts[0].rank, axis, n) for n in sizes]
            for b, shape in zip(biases, shapes, strict=True):
                fits = all(m in (1, n) for m, n in zip(b.shape, shape, strict=True))
                require(fits, "a bias varies along another axis")
            joined = concat([*map(broadcast, biases, shapes)], axis)
            if biased:
                return add(applied(op, xs, bound), joined)
            xs[2] = joined
        return applied(op, xs, bound)

    def sampler(s: Source) -> Value:
        first = any_linear(s, op)
        along = result_axis % first.rank
        parts = []
        for _ in range(count):
            n, xs = s.size(), [*first.args]
            shape = replaced(xs[at].shape, along if op is matmul else 0, n)
            xs[at] = s.operand(shape, xs[at].element)
            row = replaced([1] * first.rank, along, s.pick([n, 1]))
            xs[2:] = [s.operand(row, first.element) for _ in xs[2:]]
            part = op.build(tuple(xs), first.attrs)
            parts.append(part + s.operand(row, part.element) if biased else part)
        return concat(parts, along)

    parts = [pattern_of(op, side) for side in names]
    if biased:
        parts = [add(part, *variables(f"c{k}")) for k, part in enumerate(parts)]
    made = rule(concat(parts, axis), error=1)(join_products)
    return only_if(_joins_products)(sampled_by(sampler)(made))


def _two_convs(s: Source) -> Value:
    s.element = s.pick([F32, F64])
    first = any_linear(s, conv)
    channels, filters = int(first.shape[3]), s.pick([1, s.size()])
    v, other = (
        s.operand(shape, s.element)
        for shape in ([filters, 1, 1, channels], [1, 1, 1, filters])
    )
    return conv(first, v, other, Window())


@sampled_by(_two_convs)
@rule(conv(conv(x, w, bias, window), v, other, Window()), error=4, sums_factors=True)
def compose_convs(
    x: Value, w: Value, bias: Value, v: Value, other: Value, window: Window
) -> Value:
    """A 1x1 convolution of another is one convolution, whose filters it has mixed."""
    require(v.shape[1:3] == (1, 1), "the second is not 1x1")
    require(all(c.is_constant for c in (w, bias, v, other)), "a weight is not constant")
    require_floats(x)
    require(all(c.element is x.element for c in (w, bias, v, other)), "it widens")
    require(bias.shape[:3] == (1, 1, 1), "the bias varies over the image")
    (filters, *_, between), depth = v.shape, w.shape[1] * w.shape[2] * w.shape[3]
    require(filters * depth < between * (depth + filters), "it would take more work")
    mixed = matmul(reshape(v, (filters, between)), reshape(w, (between, depth)))
    shift = conv(broadcast(bias, (1, 1, 1, between)), v, other, Window())
    require_range(mixed)
    require(is_finite(shift), "the bias would not be finite")
    return conv(x, reshape(mixed, (filters, *w.shape[1:])), shift, window)


_JOINED: list[tuple[Op[...], int, int, bool]] = [
    (matmul, 1, -1, False),
    (matmul, 1, -1, True),
    (matmul, 0, -2, False),
    (conv, 1, -1, False),
]
MADE = [
    *(made for op in LINEAR if not op.mlir_name for made in factoring(op)),
    *(
        _join(op, at, along, n, biased)
        for op, at, along, biased in _JOINED
        for n in (2, 3)
    ),
]
