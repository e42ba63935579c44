"""Affine expressions and indexing maps, kept in a simplified normal form."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

#: A program has few distinct maps, and asks about each very often.
_remembered = functools.lru_cache(maxsize=4096)


class Division(NamedTuple):
    """`left function right`, where the function is floordiv, ceildiv or mod."""

    function: str
    left: Affine
    right: int


class Affine(NamedTuple):
    """`offset + sum(coefficient * term)`; a term is a loop's number or a division."""

    terms: tuple[tuple[int | Division, int], ...] = ()
    offset: int = 0

    @staticmethod
    @functools.cache
    def loop(position: int) -> Affine:
        return Affine(((position, 1),))

    def plus(self, other: Affine) -> Affine:
        sums: Counter[int | Division] = Counter()
        for term, coefficient in (*self.terms, *other.terms):
            sums[term] += coefficient
        terms = sorted(((t, c) for t, c in sums.items() if c), key=_order)
        return Affine(tuple(terms), self.offset + other.offset)

    def times(self, factor: int) -> Affine:
        terms = tuple((t, c * factor) for t, c in self.terms if factor)
        return Affine(terms, self.offset * factor)

    def divided(self, function: str, by: int) -> Affine:
        if all(c % by == 0 for _, c in self.terms):
            rest = _divide(function, self.offset, by)
            terms = tuple((t, c // by) for t, c in self.terms if function != "mod")
            return Affine(terms, rest)
        return Affine(((Division(function, self, by), 1),))

    def substitute(self, loops: Sequence[Affine]) -> Affine:
        total = Affine((), self.offset)
        for term, coefficient in self.terms:
            if isinstance(term, Division):
                part = term.left.substitute(loops).divided(term.function, term.right)
            else:
                part = loops[term]
            total = total.plus(part.times(coefficient))
        return total

    def evaluate(self, loops: Sequence[Any]) -> Any:
        """The value at these loop indices, which may be arrays or sizes."""
        total: Any = self.offset
        for t, coefficient in self.terms:
            if isinstance(t, Division):
                part = _divide(t.function, t.left.evaluate(loops), t.right)
            else:
                part = loops[t]
            total = total + part * coefficient
        return total

    @property
    def single(self) -> int | None:
        """The loop's number, if this is nothing but one loop."""
        term, coefficient = self.terms[0] if len(self.terms) == 1 else (None, 0)
        alone = coefficient == 1 and not self.offset
        return term if alone and isinstance(term, int) else None

    @property
    def linear(self) -> dict[int, int] | None:
        """Each loop's coefficient, if there is no division."""
        found = {t: c for t, c in self.terms if isinstance(t, int)}
        return found if len(found) == len(self.terms) else None

    @property
    def loops(self) -> set[int]:
        return {
            position
            for t, _ in self.terms
            for position in (t.left.loops if isinstance(t, Division) else [t])
        }

    def __repr__(self) -> str:
        parts = [
            (f"d{t}" if isinstance(t, int) else f"(({t.left}) {t.function} {t.right})")
            + (f" * {c}" if c != 1 else "")
            for t, c in self.terms
        ]
        return " + ".join(parts + [str(self.offset)] * bool(self.offset or not parts))


def _order(entry: tuple[int | Division, int]) -> tuple[int, str]:
    term = entry[0]
    return (term, "") if isinstance(term, int) else (1 << 30, repr(term))


def _divide(function: str, left: Any, right: int) -> Any:
    if function == "mod":
        return left % right
    return left // right if function == "floordiv" else -(-left // right)


class AffineMap(NamedTuple):
    """From `rank` loop indices to one index for each axis of an operand."""

    rank: int
    results: tuple[Affine, ...]

    @staticmethod
    def select(rank: int, loops: Iterable[int | None]) -> AffineMap:
        """The map that reads these loops in turn; None stands for index 0."""
        results = (Affine() if i is None else Affine.loop(i) for i in loops)
        return AffineMap(rank, tuple(results))

    @staticmethod
    @functools.cache
    def identity(rank: int) -> AffineMap:
        return AffineMap.select(rank, range(rank))

    @property
    @_remembered
    def projection(self) -> tuple[int | None, ...] | None:
        """The argument of `select` that gives this map, with no loop twice."""
        loops = tuple(r.single for r in self.results)
        used = [i for i in loops if i is not None]
        plain = all(r.single is not None or r == Affine() for r in self.results)
        return loops if plain and len(set(used)) == len(used) else None

    @property
    @_remembered
    def permutation(self) -> tuple[int, ...] | None:
        loops = tuple(i for i in self.projection or () if i is not None)
        return loops if len(loops) == len(self.results) == self.rank else None

    @property
    def is_identity(self) -> bool:
        return self == AffineMap.identity(self.rank)

    @_remembered
    def after(self, inner: AffineMap) -> AffineMap:
        """Apply `inner`, then this map."""
        results = tuple(r.substitute(inner.results) for r in self.results)
        return AffineMap(inner.rank, results)

    def __repr__(self) -> str:
        loops = ", ".join(f"d{i}" for i in range(self.rank))
        return f"affine_map<({loops}) -> ({', '.join(map(repr, self.results))})>"


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes `perm`."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))
