"""Terms over square matrices, as plain trees, and the ops that they are made of."""

from __future__ import annotations

import contextlib
import functools
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from eqsat.errors import Declined, Error, Unsupported
from eqsat.ir.types import F32, Type
from eqsat.ir.value import Op, Value
from eqsat.ops.constants import leaf
from eqsat.ops.sampling import Source, sample

SIDE = 4
#: An op's sampler is asked so often, and so many of its most usual attributes are taken.
_DRAWS, _MOST_LETTERS = 200, 4


class Letter(NamedTuple):
    """An op with its attributes."""

    op: Op[...]
    attrs: tuple[Any, ...]
    arity: int

    def __call__(self, *operands: Any) -> Value:
        return self.op(*self.op.arguments(operands, self.attrs))


class Node(NamedTuple):
    letter: Letter
    args: tuple[Tree, ...]


#: A number stands for a variable.
Tree: TypeAlias = Node | int


@functools.cache
def matrix(number: int) -> Value:
    return leaf(("matrix", number), Type((SIDE, SIDE), F32))


def built(tree: Tree, leaves: Sequence[Any] | None = None) -> Any:
    """Its term over these operands, by default matrices. Over variables, its pattern."""
    if isinstance(tree, int):
        return matrix(tree) if leaves is None else leaves[tree]
    return tree.letter(*(built(x, leaves) for x in tree.args))


def nodes_of(tree: Tree) -> Iterator[Node]:
    if not isinstance(tree, int):
        for x in tree.args:
            yield from nodes_of(x)
        yield tree


@functools.lru_cache(1 << 18)
def leaves_of(tree: Tree) -> tuple[int, ...]:
    return (tree,) if isinstance(tree, int) else sum(map(leaves_of, tree.args), ())


def size_of(tree: Tree) -> int:
    return sum(1 for _ in nodes_of(tree))


def _depth_of(tree: Tree) -> int:
    return 0 if isinstance(tree, int) else 1 + max(map(_depth_of, tree.args))


def renamed(tree: Tree, names: Mapping[int, int]) -> Tree:
    if isinstance(tree, int):
        return names[tree]
    return Node(tree.letter, tuple(renamed(x, names) for x in tree.args))


class Equation(NamedTuple):
    """Its left side has every variable, and they first appear there in order."""

    left: Tree
    right: Tree

    @staticmethod
    def of(left: Tree, right: Tree) -> Equation | None:
        names = {x: i for i, x in enumerate(dict.fromkeys(leaves_of(left)))}
        if isinstance(left, int) or not names.keys() >= {*leaves_of(right)}:
            return None
        return Equation(renamed(left, names), renamed(right, names))

    @property
    def ways(self) -> list[Equation]:
        """Itself, and the way back if that is another, and does more than wrap its side."""
        back = Equation.of(self.right, self.left)
        wraps = any(node == self.right for node in nodes_of(self.left))
        return [self, back] if back and back != self and not wraps else [self]

    @property
    def rank(self) -> tuple[int, ...]:
        """The small, the general and the shallow come first."""
        sizes, variables = [*map(size_of, self)], len({*leaves_of(self.left)})
        return max(sizes), -variables, sum(sizes), sum(map(_depth_of, self))


def letters_of(op: Op[...]) -> list[Letter]:
    """Ops whose attributes hold sizes have none, as their rules would be for one size."""
    arity, rng = 2 if op.variadic else op.arity, random.Random(0)
    operands, counts = [*map(matrix, range(arity))], Counter[tuple[Any, ...]]()
    for _ in range(0 if op.shape_attr or op.per_axis_attrs else _DRAWS):
        with contextlib.suppress(Declined, Unsupported, ValueError, IndexError):
            source = Source(rng.randrange, [F32])
            source.rank = 2
            attrs = sample(source, op, operands)[arity:]
            term = op(*op.arguments(operands, attrs))
            is_whole = term.op is op and term.element is F32 and term.rank == 2
            counts[term.attrs] += is_whole and all(
                n in (1, SIDE, 2 * SIDE) for n in term.shape
            )
    if not (usual := (+counts).most_common(_MOST_LETTERS)):
        raise Error(
            f"no rules can be found for {op.name}: it makes no matrix of matrices"
        )
    return [Letter(op, attrs, arity) for attrs, _ in sorted(usual, key=repr)]
