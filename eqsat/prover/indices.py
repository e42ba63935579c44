"""Sizes and indices as polynomials, and conditions on them.

Z3 is poor at multiplying and dividing symbols, so whatever cancels is cancelled here.
A condition is a Z3 formula, or a `bool` where it is known.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import z3

#: A product of atoms, each by its text.
Product = tuple[str, ...]
_ATOMS: dict[str, Any] = {}
_remembered = functools.lru_cache(maxsize=1 << 16)


class Poly:
    """A polynomial in atoms: variables, and integer terms that it does not look into."""

    def __init__(self, terms: Mapping[Product, int]) -> None:
        self.terms = {atoms: n for atoms, n in terms.items() if n}
        self._key = frozenset(self.terms.items())
        #: Of an index that a reshape joined: the indices and their extents.
        self.digits: list[tuple[Poly, Poly]] = []
        #: Of one that a reshape split off: the whole, and all of its parts.
        self.whole: tuple[Poly, list[tuple[Poly, Poly]]] | None = None
        #: Of the variable of a sum: how far it runs.
        self.extent: Poly | None = None

    @staticmethod
    def of(item: Poly | int) -> Poly:
        return item if isinstance(item, Poly) else Poly({(): item})

    @staticmethod
    def atom(term: Any) -> Poly:
        if z3.is_int_value(term):
            return Poly.of(term.as_long())
        _ATOMS[text := term.sexpr()] = term
        return Poly({(text,): 1})

    @staticmethod
    def variable(name: str) -> Poly:
        if name not in _ATOMS:
            _ATOMS[name] = z3.Int(name)
        return Poly({(name,): 1})

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def z3(self) -> Any:
        return _term(self)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self._key == other._key

    def __repr__(self) -> str:
        return repr(sorted(self.terms.items()))

    def __add__(self, other: Poly | int) -> Poly:
        other = Poly.of(other)
        if not (self.terms and other.terms):
            return self if self.terms else other
        total = Counter(self.terms)
        total.update(other.terms)
        return Poly(total)

    def __mul__(self, other: Poly | int) -> Poly:
        other = Poly.of(other)
        if 1 in (self.constant, other.constant):
            return self if other.constant == 1 else other
        total: Counter[Product] = Counter()
        for a, m in self.terms.items():
            for b, n in other.terms.items():
                total[tuple(sorted(a + b))] += m * n
        return Poly(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    def __rsub__(self, other: int) -> Poly:
        return -self + other

    def __floordiv__(self, other: Poly | int) -> Poly:
        """For a positive divisor. Long division takes out the multiples of it."""
        divisor, quotient, rest = Poly.of(other), ZERO, self
        if divisor.constant in (0, 1):
            return self
        lead = max(divisor.terms, key=lambda atoms: (len(atoms), atoms))
        by, needed = divisor.terms[lead], Counter(lead)
        while parts := {
            tuple(sorted((Counter(atoms) - needed).elements())): n // by
            for atoms, n in rest.terms.items()
            if needed <= Counter(atoms) and n // by and (n % by == 0 or not atoms)
        }:
            quotient, rest = quotient + Poly(parts), rest - Poly(parts) * divisor
        if not rest.terms or None not in (rest.constant, divisor.constant):
            return quotient
        return quotient + Poly.atom(rest.z3 / divisor.z3)

    def __mod__(self, other: Poly | int) -> Poly:
        return self - self // other * other

    def with_values(self, values: Mapping[str, Poly]) -> Poly:
        """With these in place of some atoms. It does not look into the others."""
        if not any(atom in values for atoms in self.terms for atom in atoms):
            return self
        parts = (
            product(values.get(a) or Poly({(a,): 1}) for a in atoms) * n
            for atoms, n in self.terms.items()
        )
        return sum(parts, ZERO)


ZERO = Poly({})


def product(factors: Iterable[Poly]) -> Poly:
    return math.prod(factors, start=Poly.of(1))


@_remembered
def _term(poly: Poly) -> Any:
    parts = [
        functools.reduce(
            lambda a, b: a * b,
            [*[z3.IntVal(n)] * (n != 1 or not atoms), *(_ATOMS[a] for a in atoms)],
        )
        for atoms, n in sorted(poly.terms.items())
    ]
    return z3.Sum(parts) if parts[1:] else parts[0] if parts else z3.IntVal(0)


@_remembered
def _is_zero(poly: Poly) -> Any:
    return poly.z3 == 0 if poly.constant is None else poly.constant == 0


@_remembered
def _is_natural(poly: Poly) -> Any:
    return poly.z3 >= 0 if poly.constant is None else poly.constant >= 0


def equal(a: Poly, b: Poly | int) -> Any:
    return _is_zero(a - b)


def at_least(a: Poly, b: Poly | int) -> Any:
    return _is_natural(a - b)


def within(index: Iterable[Poly], extents: Iterable[Poly]) -> Any:
    pairs = zip(index, extents, strict=True)
    return every(*(c for i, n in pairs for c in (at_least(i, 0), at_least(n, i + 1))))


def _joined(join: Any, neutral: bool, conditions: Iterable[Any]) -> Any:
    """Through Z3's C interface, since its `And` and `Or` took most of a proof's time."""
    open_ = [c for c in conditions if c is not neutral]
    if any(isinstance(c, bool) for c in open_):
        return not neutral
    if not open_[1:]:
        return open_[0] if open_ else neutral
    parts = (z3.Ast * len(open_))(*(c.ast for c in open_))
    return z3.BoolRef(join(z3.main_ctx().ref(), len(open_), parts))


def every(*conditions: Any) -> Any:
    return _joined(z3.Z3_mk_and, True, conditions)


def some(*conditions: Any) -> Any:
    return _joined(z3.Z3_mk_or, False, conditions)


def negation(condition: Any) -> Any:
    if isinstance(condition, bool):
        return not condition
    return z3.BoolRef(z3.Z3_mk_not(condition.ctx_ref(), condition.ast))


def same(a: Any, b: Any) -> Any:
    """Of two terms. Unlike `==` on floats, it tells zeros apart, and takes NaN for NaN."""
    return z3.BoolRef(z3.Z3_mk_eq(a.ctx_ref(), a.ast, b.ast))


def implies(a: Any, b: Any) -> Any:
    return some(negation(a), b)


def either(condition: Any, a: Poly, b: Poly) -> Poly:
    if isinstance(condition, bool) or a == b:
        return b if condition is False else a
    return Poly.atom(z3.If(condition, a.z3, b.z3))
