"""Sums of any length, as polynomials in rationals. Two are equal where their summands are."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import z3

from eqsat.checking.proving.paths import NoProof, Path


class Atom:
    """A Z3 term, as a key."""

    def __init__(self, term: Any) -> None:
        self.term, self._id = term, term.get_id()

    def __hash__(self) -> int:
        return self._id  # type: ignore[no-any-return]

    def __eq__(self, other: object) -> bool:
        return bool(hash(other) == self._id)


class Monomial(NamedTuple):
    """The product of the factors where the conditions hold, summed over the loops."""

    loops: tuple[tuple[Atom, Atom], ...]  #: each index, and its extent
    conditions: tuple[Atom, ...]
    factors: tuple[Atom, ...]


class Sum(dict[Monomial, Fraction]):
    @staticmethod
    def of(item: Any) -> Sum:
        if isinstance(item, Sum):
            return item
        return Sum({Monomial((), (), (Atom(item),)): Fraction(1)})

    @staticmethod
    def weighted(parts: Iterable[tuple[Fraction | int, Any]]) -> Sum:
        total: dict[Monomial, Fraction] = defaultdict(Fraction)
        for weight, part in parts:
            for monomial, factor in Sum.of(part).items():
                total[monomial] += factor * weight
        return Sum({monomial: n for monomial, n in total.items() if n})

    def times(self, other: Any) -> Sum:
        total: dict[Monomial, Fraction] = defaultdict(Fraction)
        for (a, m), (b, n) in itertools.product(self.items(), Sum.of(other).items()):
            if not set(a.loops).isdisjoint(b.loops):
                raise NoProof("it multiplies a sum by itself")
            parts = (
                a.loops + b.loops,
                a.conditions + b.conditions,
                a.factors + b.factors,
            )
            total[Monomial(*parts)] += m * n
        return Sum(total)

    def where(self, condition: Any) -> Sum:
        more = (Atom(condition),)
        return Sum(
            {m._replace(conditions=m.conditions + more): n for m, n in self.items()}
        )

    def over(self, index: Any, extent: Any) -> Sum:
        loop = ((Atom(index), Atom(extent)),)
        return Sum({m._replace(loops=m.loops + loop): n for m, n in self.items()})


def choice(condition: Any, a: Any, b: Any) -> Any:
    if not (isinstance(a, Sum) or isinstance(b, Sum)):
        return z3.If(condition, a, b)
    ways = Sum.of(a).where(condition), Sum.of(b).where(z3.Not(condition))
    return Sum.weighted((1, way) for way in ways)


def _summand(part: Sum, times: Any) -> Any:
    def term(monomial: Monomial, weight: Fraction) -> Any:
        product = functools.reduce(times, (f.term for f in monomial.factors))
        conditions = [c.term for c in monomial.conditions]
        product = z3.If(z3.And(conditions), product, 0) if conditions else product
        return z3.RealVal(weight) * product

    return z3.Sum([term(*item) for item in part.items()])


Loops = tuple[tuple[Atom, Atom], ...]


def _renamings(path: Path, loops: Loops, to: Loops) -> Iterator[list[tuple[Any, Any]]]:
    for order in itertools.permutations(to) if len(to) == len(loops) else ():
        pairs = list(zip(loops, order, strict=True))
        if all(path.holds(a[1].term == b[1].term) for a, b in pairs):
            yield [(a[0].term, b[0].term) for a, b in pairs]


def are_equal(path: Path, left: Any, right: Any, given: Sequence[Any]) -> bool:
    """Whether two elements are shown to be equal, wherever `given` holds."""
    if not (isinstance(left, Sum) or isinstance(right, Sum)):
        same = z3.BoolRef(z3.Z3_mk_eq(left.ctx_ref(), left.ast, right.ast))
        differ = z3.simplify(z3.Not(same))
        return path.rules_out(*given, differ)
    parts: dict[Loops, Sum] = defaultdict(Sum)
    for monomial, weight in Sum.weighted([(1, left), (-1, right)]).items():
        parts[monomial.loops][monomial] = weight
    # Sums over the same extents are taken together, and must cancel term by term.
    groups: dict[Loops, list[tuple[Sum, list[tuple[Any, Any]]]]] = {}
    for loops, part in parts.items():
        ways = ((to, way) for to in groups for way in _renamings(path, loops, to))
        to, renaming = next(ways, (loops, []))
        groups.setdefault(to, []).append((part, renaming))
    # Most rules move no factor, and Z3 is far quicker if products mean nothing to it.
    opaque = z3.Function("times", *[z3.RealSort()] * 3)

    def cancels(loops: Loops, times: Any) -> bool:
        inside = [z3.And(i.term >= 0, i.term < n.term) for i, n in loops]
        terms = [z3.substitute(_summand(p, times), *way) for p, way in groups[loops]]
        return path.rules_out(*given, *inside, z3.Sum(terms) != 0)

    return all(cancels(g, opaque) or cancels(g, lambda a, b: a * b) for g in groups)
