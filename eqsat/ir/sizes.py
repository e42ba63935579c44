"""Extents that are only known at run time, as polynomials.

With a normal form, `(n * 49) // 49` is `n` again, so a rule written with plain
arithmetic holds for every size. A question that has no static answer, such as
`n < 4`, declines the rule that asks it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from eqsat.errors import Declined


@dataclass(frozen=True)
class Symbol:
    """Extent `axis` of an SSA value or, with no axis, the index that it holds."""

    source: int
    axis: int | None

    def __repr__(self) -> str:
        """Its name in NumPy source."""
        return f"n{self.source}" + ("" if self.axis is None else f"_{self.axis}")


@dataclass(frozen=True)
class Apply:
    """A step that leaves the polynomials: `floordiv` or `max`."""

    function: str
    left: Dim
    right: Dim

    def __repr__(self) -> str:
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Symbol | Apply
Terms: TypeAlias = tuple[tuple[tuple[Atom, ...], int], ...]


@dataclass(frozen=True)
class Size:
    """A sum of (product of atoms, coefficient) terms. It is never a constant."""

    terms: Terms

    @staticmethod
    def of(atom: Atom) -> Size:
        return Size((((atom,), 1),))

    def __add__(self, other: Dim) -> Dim:
        return _normal((*self.terms, *_terms(other)))

    def __mul__(self, other: Dim) -> Dim:
        return _normal(
            tuple((a + b, i * j) for a, i in self.terms for b, j in _terms(other))
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        if (quotient := _exact_quotient(self, other)) is not None:
            return quotient
        if len(_terms(other)) == 1:
            [(atoms, factor)] = _terms(other)
            divisor = Counter(atoms)
            if all(
                divisor <= Counter(a) and (i % factor == 0 or not a)
                for a, i in self.terms
            ):
                return _normal(
                    tuple(
                        (tuple((Counter(a) - divisor).elements()), i // factor)
                        for a, i in self.terms
                    )
                )
        return Size.of(Apply("floordiv", self, other))

    def __rfloordiv__(self, other: Dim) -> Dim:
        return 0 if other == 0 else Size.of(Apply("floordiv", other, self))

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def _unknown(self, *_: object) -> NoReturn:
        raise Declined("it depends on a dynamic size")

    __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __index__ = _unknown
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __divmod__ = _unknown
    __and__ = __rand__ = __lshift__ = __rshift__ = __abs__ = _unknown

    def __repr__(self) -> str:
        return render(self, repr)


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Size) else (((), dim),)


def _normal(terms: Terms) -> Dim:
    sums: Counter[tuple[Atom, ...]] = Counter()
    for atoms, factor in terms:
        sums[tuple(sorted(atoms, key=repr))] += factor
    kept = sorted(((a, i) for a, i in sums.items() if i), key=repr)
    return Size(tuple(kept)) if any(a for a, _ in kept) else sums[()]


def _exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """Long division, where it leaves nothing over."""

    def leading(dim: Dim) -> tuple[Counter[Atom], int]:
        atoms, factor = max(_terms(dim), key=lambda t: (len(t[0]), [*map(repr, t[0])]))
        return Counter(atoms), factor

    quotient: Dim = 0
    divisor, by = leading(b)
    while a != 0:
        atoms, factor = leading(a)
        if not by or factor % by or not divisor <= atoms:
            return None
        part = _normal(((tuple((atoms - divisor).elements()), factor // by),))
        a, quotient = a - part * b, quotient + part
    return quotient


def bounds(dim: Dim) -> tuple[float, float]:
    """The least and the most that a size can be. No extent is negative."""

    def of(atom: Atom) -> tuple[float, float]:
        if isinstance(atom, Symbol):
            return -math.inf if atom.axis is None else 0, math.inf
        (a, b), (c, d) = bounds(atom.left), bounds(atom.right)
        if atom.function == "max":
            return max(a, c), max(b, d)
        return (0, b) if min(a, c) >= 0 else (-math.inf, math.inf)

    low: float = 0
    high: float = 0
    for atoms, factor in _terms(dim):
        ends: list[float] = [factor]
        for atom in atoms:
            ends = [a and b and a * b for a in (min(ends), max(ends)) for b in of(atom)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def product(dims: tuple[Dim, ...] | list[Dim]) -> Dim:
    """The number of elements in a shape."""
    return math.prod(dims)


def larger(a: Dim, b: Dim) -> Dim:
    """`max`, for sizes that may be dynamic."""
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    return Size.of(Apply("max", *sorted((a, b), key=repr)))


def smaller(a: Dim, b: Dim) -> Dim:
    """`min`, for sizes that may be dynamic."""
    return -larger(-a, -b)


def static(dims: tuple[Dim, ...] | list[Dim]) -> tuple[int, ...]:
    """These sizes as integers; declines if one is dynamic."""
    return tuple(int(d) for d in dims)


def is_static(dims: tuple[Dim, ...] | list[Dim]) -> bool:
    return Size not in map(type, dims)


def is_polynomial(dim: Dim) -> bool:
    return all(isinstance(a, Symbol) for atoms, _ in _terms(dim) for a in atoms)


def lone_symbol(dim: Dim) -> Symbol | None:
    """The symbol that a size is, if it is no more than that."""
    return next((s for s in symbols(dim) if dim == Size.of(s)), None)


def symbols_within(item: object) -> Iterator[Symbol]:
    """Those of a size, or of the sizes at any depth of a tuple."""
    if isinstance(item, Size):
        yield from symbols(item)
    elif isinstance(item, tuple) and not {int, float}.issuperset(map(type, item)):
        for part in item:
            yield from symbols_within(part)


def symbols(dim: Dim) -> Iterator[Symbol]:
    for atoms, _ in _terms(dim):
        for atom in atoms:
            if isinstance(atom, Symbol):
                yield atom
            else:
                yield from (*symbols(atom.left), *symbols(atom.right))


def resolve(dim: Dim, value: Callable[[Symbol], int]) -> int:
    """The size once each symbol has a value."""
    if isinstance(dim, int):
        return dim

    def atom(a: Atom) -> int:
        if isinstance(a, Symbol):
            return value(a)
        left, right = resolve(a.left, value), resolve(a.right, value)
        return max(left, right) if a.function == "max" else left // (right or 1)

    return sum(i * math.prod(map(atom, atoms)) for atoms, i in dim.terms)


def render(dim: Dim, name: Callable[[Symbol], str]) -> str:
    """The size as a Python expression."""

    def atom(a: Atom) -> str:
        if isinstance(a, Symbol):
            return name(a)
        left, right = render(a.left, name), render(a.right, name)
        if a.function == "max":
            return f"max({left}, {right})"
        return f"(({left}) // ({right}))"

    return " + ".join(
        " * ".join([*map(atom, atoms), *([str(i)] if i != 1 or not atoms else [])])
        for atoms, i in _terms(dim)
    )
