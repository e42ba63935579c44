"""Arrays and lists of any size: a function from an index to a number."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import z3

from eqsat.prover.indices import Poly, either, equal, within
from eqsat.prover.paths import NoProof, Path
from eqsat.prover.symbols import Count, Number, Symbolic, Unknown, count

Index = Sequence[Poly]


class Table(Unknown):
    """Of what is not modelled here, such as its maximum, nothing is known."""

    def __init__(
        self, path: Path, shape: Sequence[Any], at: Callable[[Index], Any]
    ) -> None:
        self.path, self.at = path, at
        self.shape = tuple(count(path, n).static() for n in shape)
        self.ndim = len(self.shape)
        self.is_free = False  #: whether nothing has been said of its elements
        self.is_list = False  #: an array compares element by element

    def tolist(self) -> Table:
        return self

    def repeat(self, times: Any) -> Any:
        if self.ndim != 1:
            return self.another()
        by = count(self.path, times)
        return Table(
            self.path, [self.shape[0] * by], lambda i: self.at([i[0] // by.value])
        )

    def __neg__(self) -> Table:
        return Table(self.path, self.shape, lambda index: -self.at(index))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Count) and self.ndim == 1:
            # Python would count a negative one from the end.
            size = self.shape[0].value
            at = either(within([key.value], [size]), key.value, key.value + size)
            return self.at([at])
        items = key if isinstance(key, tuple) else (key,)
        if not all(i is None or (type(i) is slice and i == slice(None)) for i in items):
            return self.another()
        new, shape = [j for j, i in enumerate(items) if i is None], [*self.shape]
        for j in new:
            shape.insert(j, count(self.path, 1))
        return Table(
            self.path,
            shape,
            lambda index: self.at([i for j, i in enumerate(index) if j not in new]),
        )

    def is_same(self, other: Any) -> bool:
        """Go both ways. Where it is equal to another, it takes that one's elements."""
        if not self.path.choose([True, False]):
            return False
        if isinstance(other, Table) and self.is_free and not other.is_free:
            pairs = zip(self.shape, other.shape, strict=True)
            self.path.assume(*(equal(a.value, b.value) for a, b in pairs))
            self.at, self.is_free = other.at, False
        return True


def any_list(length: Count, element: Any = None) -> Table:
    """Any integers, or any numbers of a float type."""
    path = length.path
    sort = z3.IntSort() if element is None else z3.RealSort()
    entry = z3.Function(path.name(f"{sort}s"), z3.IntSort(), sort)

    def at(index: Index) -> Any:
        term = entry(index[0].z3)
        if element is None:
            return Count(path, Poly.atom(term))
        return Number(path, term, element)

    made = Table(path, [length], at)
    made.is_free = made.is_list = True
    return made


def as_table(path: Path, items: Any) -> Table:
    if isinstance(items, Table):
        return items
    if isinstance(items, Symbolic):
        raise NoProof("it computes a table of positions")
    sizes = [count(path, n) for n in items]

    def at(index: Index) -> Count:
        found = sizes[0].value if sizes else index[0]
        for i, n in enumerate(sizes[1:], 1):
            found = either(equal(index[0], i), n.value, found)
        return Count(path, found)

    return Table(path, [len(sizes)], at)


class Comprehension:
    """`[f(i) for i in table]`, where f runs once, on an entry at any position."""

    def __init__(self, table: Table) -> None:
        self._table, path = table, table.path
        self._position = Poly.variable(path.name("j"))
        self.entry = table.at([self._position])
        self._facts = len(path.facts)

    def result(self, item: Any) -> Table:
        path, position = self._table.path, self._position.z3
        decided = any(position.sexpr() in f.sexpr() for f in path.facts[self._facts :])
        if decided or not isinstance(item, Count):
            raise NoProof("it loops over a size, or makes a table of one")

        def at(index: Index) -> Count:
            term = z3.substitute(item.value.z3, (position, index[0].z3))
            return Count(path, Poly.atom(term))

        return Table(path, self._table.shape, at)


def makers(path: Path) -> dict[Any, Callable[..., Any]]:
    """What stands for each function that makes an array of a given size."""

    def full(shape: Any, number: Any) -> Table:
        sizes = shape if isinstance(shape, tuple | list) else [shape]
        return Table(path, sizes, lambda _: number)

    def eye(size: Any) -> Table:
        one, zero = Poly.of(1), Poly.of(0)
        return Table(
            path, [size] * 2, lambda i: Count(path, either(equal(*i), one, zero))
        )

    def counting(size: Any) -> Table:
        if not operator.ge(size, 0):
            size = 0
        return Table(path, [size], lambda index: Count(path, index[0]))

    return {
        np.full: full,
        np.ones: lambda shape: full(shape, 1.0),
        np.zeros: lambda shape: full(shape, 0.0),
        np.eye: eye,
        np.arange: counting,
        range: counting,
    }
