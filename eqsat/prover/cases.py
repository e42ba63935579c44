"""Element types and ops that stay open until a rule tells them apart.

A run for each combination of types would take a hundred times as long.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eqsat.errors import Declined, require
from eqsat.prover.instrument import COMPARISONS
from eqsat.prover.paths import Path
from eqsat.prover.symbols import Symbolic, Unknown

#: A value for each open choice.
Row = Mapping[int, Any]
_DECLINED = object()


def _alike(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, str, tuple) and a == b)


def _lifted(function: Callable[..., Any], swapped: bool = False) -> Any:
    def method(self: Varying, other: Any) -> Any:
        if isinstance(other, Unknown):
            return other.another()
        is_symbol = isinstance(other, Symbolic) and not isinstance(other, Varying)
        pair = self.settled() if is_symbol else self, other
        pair = pair[::-1] if swapped else pair
        return function(*pair) if is_symbol else self.cases.map(function, *pair)

    return method


class Varying(Symbolic):
    """A plain value that depends on open choices."""

    def __init__(
        self, cases: Cases, choices: frozenset[int], at: Callable[[Row], Any]
    ) -> None:
        self.cases, self.path, self.choices, self.at = cases, cases.path, choices, at

    def settled(self) -> Any:
        """Go on with each value that it can have."""
        return self.cases.split(self)

    def compared(self, kind: str, other: Any) -> Any:
        return _lifted(COMPARISONS[kind])(self, other)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.cases.map(getattr, self, name)

    def __bool__(self) -> bool:
        return bool(self.cases.split(self.cases.map(bool, self)))

    def __index__(self) -> int:
        return operator.index(self.settled())

    def __neg__(self) -> Any:
        return self.cases.map(operator.neg, self)

    __add__, __radd__ = _lifted(operator.add), _lifted(operator.add, True)
    __sub__, __rsub__ = _lifted(operator.sub), _lifted(operator.sub, True)
    __mul__, __rmul__ = _lifted(operator.mul), _lifted(operator.mul, True)
    __truediv__ = _lifted(operator.truediv)
    __rtruediv__ = _lifted(operator.truediv, True)
    __rlshift__ = _lifted(operator.lshift, True)


class Cases:
    """The combinations of open choices that can still be those of a path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._options: list[Sequence[Any]] = []
        self._rows: list[Row] = [{}]

    def open(self, options: Sequence[Any]) -> Any:
        choice = len(self._options)
        self._options.append(options)
        return Varying(self, frozenset([choice]), operator.itemgetter(choice))

    @property
    def were_asked(self) -> bool:
        return bool(self._rows[0])

    def values(self) -> set[Any]:
        """All that an open choice that was asked about can still be."""
        return {x for row in self._rows for x in row.values()}

    def _values(self, item: Varying) -> list[Any]:
        for i in sorted(item.choices - self._rows[0].keys()):
            self._rows = [{**r, i: x} for r in self._rows for x in self._options[i]]
        return [item.at(row) for row in self._rows]

    def map(self, function: Callable[..., Any], *args: Any) -> Any:
        """A pure function's result. The cases in which it declines are dropped."""
        varying = [(i, a) for i, a in enumerate(args) if isinstance(a, Varying)]
        if not varying:
            return function(*args)
        known: dict[tuple[int, ...], Any] = {}

        def at(row: Row) -> Any:
            given = [*args]
            for i, a in varying:
                given[i] = a.at(row)
            if (key := tuple(map(id, given))) not in known:
                try:
                    known[key] = function(*given)
                except Declined:
                    known[key] = _DECLINED
            return known[key]

        choices = frozenset[int]().union(*(a.choices for _, a in varying))
        found = self._values(made := Varying(self, choices, at))
        if any(x is _DECLINED for x in known.values()):
            pairs = zip(self._rows, found, strict=True)
            rows = [row for row, x in pairs if x is not _DECLINED]
            require(rows, "no type gets here")
            self._rows, found = rows, [x for x in found if x is not _DECLINED]
        if all(_alike(x, found[0]) for x in found):
            return found[0]
        same = (a for _, a in varying if all(map(operator.is_, self._values(a), found)))
        return next(same, made)

    def narrowed(self, item: Any) -> Any:
        """Its plain value, if only one is left."""
        return self.map(lambda known: known, item)

    def split(self, item: Any) -> Any:
        if not isinstance(item, Varying):
            return item
        values, distinct = self._values(item), list[Any]()
        for x in values:
            distinct += [] if any(_alike(x, y) for y in distinct) else [x]
        chosen = self.path.choose(distinct) if distinct[1:] else distinct[0]
        pairs = zip(self._rows, values, strict=True)
        self._rows = [row for row, x in pairs if _alike(x, chosen)]
        return chosen

    def same(self, a: Any, b: Any) -> Any:
        return a is b or self.map(operator.is_, a, b)

    def require(self, condition: Any) -> None:
        self.map(require, condition, "no type gets here")
