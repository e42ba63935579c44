"""Sums of any length, as polynomials in the elements of tensors.

Two are equal if each product of elements has the same coefficient in both. A sum's
variables are found from the positions of those elements, so what is left for Z3 is
integer arithmetic, however the two sides order, split or pad their sums.
"""

from __future__ import annotations

import functools
import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import z3

from eqsat.prover.indices import (
    ZERO,
    Poly,
    at_least,
    equal,
    every,
    negation,
    same,
    within,
)
from eqsat.prover.paths import NoProof, Path
from eqsat.prover.reshapes import joined
from eqsat.prover.reshapes import loop as new_loop

_LOOP = re.compile(r"\bk\d+\b")


class Term:
    """A Z3 term, as a key."""

    def __init__(self, term: Any) -> None:
        self.z3, self.id = term, term.get_id()

    def __hash__(self) -> int:
        return self.id  # type: ignore[no-any-return]

    def __eq__(self, other: object) -> bool:
        return bool(hash(other) == self.id)


class Read(NamedTuple):
    """An element of a tensor of which nothing is known."""

    tensor: str
    at: tuple[Poly, ...]

    @property
    def z3(self) -> Any:
        sorts = [*[z3.IntSort()] * len(self.at), z3.RealSort()]
        return z3.Function(self.tensor, *sorts)(*(i.z3 for i in self.at))


class Monomial(NamedTuple):
    """A product where some conditions hold, summed over all values of the loops."""

    reads: tuple[Read, ...] = ()
    numbers: tuple[Term, ...] = ()
    conditions: frozenset[Term] = frozenset()
    zeros: frozenset[Poly] = frozenset()  #: more conditions: that these are 0
    loops: tuple[str, ...] = ()

    @property
    def names(self) -> set[str]:
        """Those of the loops that occur in it."""
        polys = (*(i for read in self.reads for i in read.at), *self.zeros)
        terms = (term.z3.sexpr() for term in (*self.numbers, *self.conditions))
        return {*_LOOP.findall(" ".join([*map(repr, polys), *terms]))}

    def times(self, other: Monomial) -> Monomial:
        if not set(self.loops).isdisjoint(other.loops):
            raise NoProof("it multiplies a sum by itself")
        return Monomial(
            tuple(sorted(self.reads + other.reads, key=operator.itemgetter(0))),
            tuple(sorted(self.numbers + other.numbers, key=hash)),
            self.conditions | other.conditions,
            self.zeros | other.zeros,
            self.loops + other.loops,
        )


def _digits_of(loop: Poly) -> set[str]:
    own = {name for digit, _ in loop.digits for name in next(iter(digit.terms))}
    return own.union(*(_digits_of(digit) for digit, _ in loop.digits))


class Sum(dict[Monomial, Fraction]):
    @staticmethod
    def of(item: Any) -> Sum:
        if isinstance(item, Sum):
            return item
        if isinstance(item, Read):
            return Sum({Monomial(reads=(item,)): Fraction(1)})
        if z3.is_rational_value(item):
            return Sum.weighted([(item.as_fraction(), Sum({Monomial(): Fraction(1)}))])
        return Sum({Monomial(numbers=(Term(item),)): Fraction(1)})

    @staticmethod
    def weighted(parts: Iterable[tuple[Fraction | int, Any]]) -> Sum:
        total: dict[Monomial, Fraction] = defaultdict(Fraction)
        for weight, part in parts:
            for monomial, factor in Sum.of(part).items():
                total[monomial] += factor * weight
        return Sum({monomial: n for monomial, n in total.items() if n})

    def plus(self, other: Any, weight: int = 1) -> Sum:
        return Sum.weighted([(1, self), (weight, other)])

    def times(self, other: Any) -> Sum:
        total: dict[Monomial, Fraction] = defaultdict(Fraction)
        for (a, m), (b, n) in itertools.product(self.items(), Sum.of(other).items()):
            total[a.times(b)] += m * n
        return Sum(total)

    def _with(self, more: Monomial) -> Sum:
        return self.times(Sum({more: Fraction(1)}))

    def where(self, condition: Any) -> Sum:
        if isinstance(condition, bool):
            return self if condition else Sum()
        return self._with(Monomial(conditions=frozenset([Term(condition)])))

    def where_equal(self, a: Poly, b: Poly) -> Sum:
        if (a - b).constant is not None:
            return self.where(a == b)
        return self._with(Monomial(zeros=frozenset([a - b])))

    def over(self, *loops: Poly) -> Sum:
        """Summed over these. One that a reshape has split runs over its digits, where they occur."""
        total = self
        for loop in loops:
            assert loop.extent is not None
            digits = _digits_of(loop)
            split = Sum({m: n for m, n in total.items() if digits and digits & m.names})
            total = total.plus(split, -1).where(within([loop], [loop.extent]))
            if split:
                split = split.over(*(digit for digit, _ in loop.digits))
                total = total.plus(split.where_equal(loop, joined(loop.digits)))
            total = total._with(Monomial(loops=next(iter(loop.terms))))
        return total

    def counted(self, loop: Poly, counts: bool) -> Sum:
        """Summed over a loop. What does not vary is multiplied, if its number `counts`."""
        assert loop.extent is not None
        own = {*next(iter(loop.terms)), *_digits_of(loop)}
        fixed = Sum({m: n for m, n in self.items() if not own & m.names})
        if not counts and fixed == self:
            return self.where(at_least(loop.extent, 1))
        repeated = fixed.times(z3.ToReal(loop.extent.z3))
        return self.plus(fixed, -1).over(loop).plus(repeated)

    @property
    def z3(self) -> Any:
        """As one term, which it is not if it has loops."""
        if any(m.loops for m in self):
            return None
        return _total(
            _guarded(
                every(*(c.z3 for c in m.conditions), *(equal(p, 0) for p in m.zeros)),
                weight,
                [x.z3 for x in (*m.reads, *m.numbers)],  # type: ignore[attr-defined]
            )
            for m, weight in self.items()
        )


def _guarded(condition: Any, weight: Fraction, factors: Sequence[Any]) -> Any:
    factors = [*[z3.RealVal(weight)] * (weight != 1 or not factors), *factors]
    product = functools.reduce(operator.mul, factors)
    return product if condition is True else z3.If(condition, product, 0)


def _total(terms: Iterable[Any]) -> Any:
    parts = [*terms]
    return z3.Sum(parts) if parts[1:] else parts[0] if parts else z3.RealVal(0)


def choice(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(condition, bool):
        return a if condition else b
    if not (isinstance(a, Sum) or isinstance(b, Sum)):
        return z3.If(condition, a, b)
    return Sum.of(a).where(condition).plus(Sum.of(b).where(negation(condition)))


def _solved(zeros: Sequence[Poly], loops: Sequence[str]) -> dict[str, Poly]:
    """The loops' values that follow where all of these are 0."""
    found: dict[str, Poly] = {}
    for _ in loops:
        for zero in (p.with_values(found) for p in zeros):
            uses = [a for a in zero.terms if any(map(_LOOP.search, a))]
            if len(uses) == 1 == len(uses[0]) and uses[0][0] in loops:
                [[loop]], sign = uses, zero.terms[uses[0]]
                if sign in (1, -1):
                    found[loop] = Poly.variable(loop) - zero * sign
    return found


def _in_one_loop(path: Path, m: Monomial) -> Monomial:
    """Two loops that only occur as `k * n + j`, where j runs up to n, are one."""
    for j, k in itertools.permutations(m.loops, 2):
        (inner, n), (outer, count) = ((Poly.variable(x), path.loops[x]) for x in (j, k))
        ranges = {Term(within([inner], [n])), Term(within([outer], [count]))}
        rest = m._replace(conditions=m.conditions - ranges)
        places = [i for x in m.reads for i in x.at if i.with_values({j: ZERO}) != i]
        if len(places) != 1 or not ranges <= m.conditions:
            continue
        [place], whole = places, new_loop(path, n * count)
        base = place.with_values({j: ZERO, k: ZERO})
        step = place.with_values({j: ZERO, k: Poly.of(1)}) - base
        if place != base + outer * step + inner or not path.holds(equal(step, n)):
            continue
        reads = (
            x._replace(at=tuple(base + whole if i is place else i for i in x.at))
            for x in m.reads
        )
        rest = rest._replace(reads=tuple(reads))
        if not {j, k} & rest.names:
            rest = rest._replace(loops=tuple(x for x in m.loops if x not in (j, k)))
            [found] = Sum({rest: Fraction(1)}).over(whole)
            return _in_one_loop(path, found)
    return m


class _Share(NamedTuple):
    """What a monomial adds to the coefficient of some elements at any positions."""

    kind: tuple[Any, ...]  #: the tensors, and how many loops are still open
    condition: Any
    numbers: tuple[Term, ...]
    weight: Fraction


def _shares(total: Sum) -> Iterator[_Share]:
    for m, weight in total.items():
        zeros = [
            i - Poly.variable(f"p{n}_{axis}")
            for n, read in enumerate(m.reads)
            for axis, i in enumerate(read.at)
        ]
        zeros += sorted(m.zeros, key=repr)
        values, rest = _solved(zeros, m.loops), 0
        # Any other loop gets a name by its turn, which the two sides may agree on.
        while open_ := [loop for loop in m.loops if loop not in values]:
            zeros.append(Poly.variable(open_[0]) - Poly.variable(f"rest{rest}"))
            values, rest = _solved(zeros, m.loops), rest + 1
        condition = every(
            *(c.z3 for c in m.conditions),
            *(equal(zero.with_values(values), 0) for zero in zeros),
        )
        if condition is not False:
            pairs = [(z3.Int(loop), value.z3) for loop, value in values.items()]
            terms = [z3.And(condition), *(x.z3 for x in m.numbers)]
            condition, *numbers = (z3.substitute(term, *pairs) for term in terms)
            kind = (*(read.tensor for read in m.reads), rest)
            yield _Share(kind, condition, tuple(map(Term, numbers)), weight)


def _grouped(shares: Iterable[_Share], field: str) -> Iterable[list[_Share]]:
    groups = defaultdict(list)
    for share in shares:
        groups[getattr(share, field)].append(share)
    return groups.values()


def _without_indices(formula: Any) -> Any:
    """With any number for each element and each condition on indices."""
    waiting, seen, found = [formula], set(), list[Any]()
    while waiting:
        if (term := waiting.pop()).get_id() not in seen:
            seen.add(term.get_id())
            is_on_indices = any(map(z3.is_int, parts := term.children()))
            found += [term] * is_on_indices
            waiting += () if is_on_indices else parts
    pairs = ((x, z3.Const(f"any{i}", x.sort())) for i, x in enumerate(found))
    return z3.substitute(formula, *pairs)


def _cancels_by_element(path: Path, total: Sum, given: Any) -> bool:
    """Whether each element's weights add up to 0, once equal indices have one spelling."""
    known: list[Poly] = []

    @functools.cache
    def spelled(index: Poly) -> Poly:
        for other in known:
            if path.check(given, negation(equal(index, other))) == z3.unsat:
                return other
        known.append(index)
        return index

    weights: dict[tuple[Read, ...], Sum] = defaultdict(Sum)
    for m, weight in total.items():
        reads = tuple(Read(x.tensor, tuple(map(spelled, x.at))) for x in m.reads)
        weights[reads] = weights[reads].plus(Sum({m._replace(reads=()): weight}))
    sums = (z3.simplify(each.z3, som=True, sort_sums=True) for each in weights.values())
    return all(path.check(given, each != 0) == z3.unsat for each in sums)


def are_equal(path: Path, left: Any, right: Any, given: Any) -> bool:
    """Whether two elements are shown to be equal, wherever `given` holds."""
    if not (isinstance(left, Sum) or isinstance(right, Sum)):
        differ = z3.simplify(z3.Not(same(left, right)))
        is_bits = z3.is_bv(left) or z3.is_fp(left)
        if is_bits and path.rules_out_bits(_without_indices(differ)):
            return True
        return path.rules_out(given, differ)

    def cancel(shares: Sequence[_Share], numbers: bool) -> bool:
        terms = (
            _guarded(s.condition, s.weight, [x.z3 for x in s.numbers if numbers])
            for s in shares
        )
        return path.rules_out(given, _total(terms) != 0)

    difference = Sum.of(left).plus(right, -1)
    is_blend = any(m.numbers for m in difference) and not any(
        m.loops for m in difference
    )
    if is_blend and _cancels_by_element(path, difference, given):
        return True

    def cancels(total: Sum) -> bool:
        # Most rules keep each factor as it is, and then Z3 needs no reals.
        return all(
            all(cancel(alike, False) for alike in _grouped(shares, "numbers"))
            or cancel(shares, True)
            for shares in _grouped(_shares(total), "kind")
        )

    if cancels(difference):
        return True
    if difference.z3 is not None:
        return path.rules_out(given, difference.z3 != 0)
    parts = (
        (n, Sum({_in_one_loop(path, m): Fraction(1)})) for m, n in difference.items()
    )
    return (joint := Sum.weighted(parts)) != difference and cancels(joint)
