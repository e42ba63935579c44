"""Equations that hold on random matrices.

Two terms can only be equal if they are so where all their variables are one. So the
*shapes* of terms are grouped by that value first, and variables are handed out only within a
group. A shape that is another with its leaves in some order is no part of a larger one.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from eqsat.compare.evaluator import Evaluator
from eqsat.discovery.trees import SIDE, Equation, Letter, Node, Tree, built, leaves_of
from eqsat.errors import Declined, Error, Unsupported
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ops.products import matmul

#: The most variables that leaves share out among them: in a group, and in a shape alone.
_VARIABLES, _VARIABLES_ALONE = 4, 2
_DIGITS = 9
#: Of the ways in which two shapes are equal, no more than so many are kept.
_MOST_WAYS = 6
Leaves = tuple[int, ...]


def _filled(shape: Tree, leaves: Iterator[int]) -> Tree:
    if isinstance(shape, int):
        return next(leaves)
    return Node(shape.letter, tuple(_filled(x, leaves) for x in shape.args))


def _applied(term: Value, operands: Sequence[Array], evaluate: Evaluator) -> Array:
    if term.op is matmul:  # the evaluator would round it to f32
        return operands[0] @ operands[1]
    return evaluate(term, operands, {})


class _Shape:
    """A tree whose leaves are yet to be named."""

    def __init__(self, tree: Tree, term: Value, parts: Sequence[_Shape] = ()) -> None:
        self.tree, self.term, self._parts = tree, term, parts
        self.count = len(leaves_of(tree))
        self.is_redundant = False
        self._values: dict[Leaves, Array] = {}

    def value(self, leaves: Leaves, evaluate: Evaluator) -> Array:
        if not self._parts:
            rng = np.random.default_rng(leaves)
            return self._values.setdefault(leaves, rng.normal(0.3, 1, (SIDE, SIDE)))
        operands, start = [], 0
        for part in self._parts:
            own, start = leaves[start : start + part.count], start + part.count
            if own not in part._values:
                part._values[own] = part.value(own, evaluate)
            operands.append(part._values[own])
        return _applied(self.term, operands, evaluate)

    def over(self, leaves: Leaves) -> Tree:
        return _filled(self.tree, iter(leaves))


def _is_in_order(leaves: Leaves) -> bool:
    firsts = [*dict.fromkeys(leaves)]
    return firsts == [*range(len(firsts))]


class Enumeration:
    def __init__(self, letters: Sequence[Letter], is_late: Callable[[], bool]) -> None:
        self._letters, self._is_late, self._evaluate = letters, is_late, Evaluator()
        self._weights = np.random.default_rng(0).random(1 << 16)
        start = _Shape(0, built(0))
        self._by_size, self._values = [[start]], dict[Tree, Array]()
        self._groups: dict[Hashable, list[_Shape]] = defaultdict(list)
        self._groups[self._print(start, (0,))].append(start)

    def _print(self, shape: _Shape, leaves: Leaves) -> Hashable:
        return self._print_of(shape.value(leaves, self._evaluate))

    def _print_of(self, x: Array) -> Hashable:
        """What is the same for equal values. None for one that shows nothing."""
        total = float(x.ravel() @ self._weights[: x.size])
        if total - total:  # it is not finite
            if not (finite := np.isfinite(x)).any():
                return None
            total = float(np.where(finite, x, 7).ravel() @ self._weights[: x.size])
        return x.shape, f"{total + 1:.{_DIGITS}g}"

    def _shapes(self, size: int) -> Iterator[_Shape]:
        for letter in self._letters:
            splits = itertools.product(range(size), repeat=letter.arity)
            for sizes in (each for each in splits if sum(each) == size - 1):
                for parts in itertools.product(*(self._by_size[n] for n in sizes)):
                    terms = [part.term for part in parts]
                    with contextlib.suppress(Declined, Unsupported, Error):
                        term, tree = (
                            letter(*terms),
                            Node(letter, (*(p.tree for p in parts),)),
                        )
                        if term.op is letter.op:
                            yield _Shape(tree, term, parts)

    def _reordered(self, shape: _Shape, group: Sequence[_Shape]) -> Iterator[Equation]:
        """The equations by which a shape is itself or an earlier one, in another order."""
        plain = (*range(shape.count),)
        own = self._print(shape, plain)
        for other in (x for x in (*group, shape) if x.count == shape.count):
            orders = (
                x for x in itertools.permutations(plain) if (other, x) != (shape, plain)
            )
            equal = (x for x in orders if self._print(other, x) == own)
            for leaves in itertools.islice(equal, _MOST_WAYS if other is shape else 1):
                shape.is_redundant = other is not shape
                yield Equation(shape.over(plain), other.over(leaves))
            if shape.is_redundant:
                return

    def _shared(self, group: Sequence[_Shape], new: set[_Shape]) -> Iterator[Equation]:
        """Those in which some variable stands twice, and some shape is new."""
        most = _VARIABLES if group[1:] else _VARIABLES_ALONE
        classes: dict[Hashable, list[tuple[_Shape, Leaves]]] = defaultdict(list)
        for shape in group:
            for leaves in itertools.product(range(most), repeat=shape.count):
                classes[self._print(shape, leaves)].append((shape, leaves))
        ways: dict[tuple[_Shape, _Shape], list[Equation]] = defaultdict(list)
        for members in (each for key, each in classes.items() if key and each[1:]):
            firsts = dict(reversed(members))
            for a, leaves in members:
                if a in new and _is_in_order(leaves):
                    for b, others in firsts.items():
                        sides = a.over(leaves), b.over(others)
                        found = Equation.of(*sides) or Equation.of(*sides[::-1])
                        ways[a, b] += [found] if found and found[0] != found[1] else []
        for each in ways.values():
            yield from sorted(each, key=lambda x: x.rank)[:_MOST_WAYS]

    @np.errstate(all="ignore")
    def grown(self) -> list[Equation]:
        """The equations whose larger side has one op more than those so far, best first."""
        found, new, touched = list[Equation](), list[_Shape](), dict[Hashable, None]()
        for shape in self._shapes(len(self._by_size)):
            if self._is_late():
                break
            if key := self._print(shape, (0,) * shape.count):
                found += self._reordered(shape, self._groups[key])
                if not shape.is_redundant:
                    self._groups[key].append(shape)
                    new.append(shape)
                    touched[key] = None
        self._by_size.append(new)
        fresh = set(new)
        for key in itertools.takewhile(lambda _: not self._is_late(), touched):
            found += self._shared(self._groups[key], fresh)
        return [*self._new(sorted(dict.fromkeys(found), key=lambda x: x.rank))]

    def _value(self, tree: Tree) -> Array:
        if isinstance(tree, int):
            return self._by_size[0][0].value((tree,), self._evaluate)
        if tree not in self._values:
            operands = [*map(self._value, tree.args)]
            self._values[tree] = _applied(built(tree), operands, self._evaluate)
        return self._values[tree]

    def _new(self, equations: Iterable[Equation]) -> Iterator[Equation]:
        """Those that do not follow from smaller or earlier ones, by putting equal for equal."""
        classes: dict[Hashable, list[Hashable]] = {}
        for equation in equations:
            sides = [
                side
                if isinstance(side, int)
                else (side.letter, *(self._print_of(self._value(x)) for x in side.args))
                for side in equation
            ]
            few, many = sorted((classes.setdefault(x, [x]) for x in sides), key=len)
            if few is not many:
                many += few
                classes.update(dict.fromkeys(few, many))
                yield equation
