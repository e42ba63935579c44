"""Proves a rule for every size, constant and value, by running it on symbols.

The rule runs once for each way through its conditions. Z3 then shows that the two sides
have one shape, and the same element at any index. Whatever is not modelled is no proof.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import z3

from eqsat.checking.proving.calls import Calls
from eqsat.checking.proving.left import Left
from eqsat.checking.proving.paths import NoProof, Path
from eqsat.checking.proving.sums import are_equal
from eqsat.checking.proving.symbols import Number
from eqsat.checking.proving.tensors import Tensor, World
from eqsat.egraph.rule import Rule
from eqsat.errors import Declined
from eqsat.ir.types import BF16, F16, F32, F64, I1, I8, I16, I32, I64, Element
from eqsat.ir.value import Op, Pattern, Trait

_ELEMENTS = (F32, F16, BF16, F64, I32, I8, I16, I64, I1)
#: A proof covers this rank, and goes on to the next while the last took few paths.
_LEAST_RANK, _MOST_RANK, _FEW_PATHS = 4, 6, 40
_MAX_PATHS = 6000


class Proof(NamedTuple):
    holds: bool
    text: str  #: what was proved, or why nothing was


def _has(trait: Trait, item: Any) -> bool:
    return isinstance(item, Pattern) and (
        (isinstance(item.op, Op) and trait in item.op.traits)
        or any(_has(trait, arg) for arg in item.args)
    )


def _number(x: Tensor) -> str:
    return x.splat.raw.sexpr() if isinstance(x.splat, Number) else ""


class _Prover:
    def __init__(self, rule: Rule, is_late: Callable[[], bool]) -> None:
        self._rule, self._is_late = rule, is_late
        self._sums = any(_has(Trait.SUMS, p) for p in rule.patterns)
        # On i1 a product is summed by `or`, which is no ring.
        self._elements = _ELEMENTS[:-1] if self._sums else _ELEMENTS
        self._shown: set[object] = set()
        self._paths = 0
        self._typed = self._ranked = self._free_rank = False
        self._by_definition = True

    def proof(self) -> str:
        if self._rule.approximate:
            raise NoProof("it is an approximation")
        # Where nothing looks at a type or a shape, one stands for all.
        rank = 1
        for element in self._elements:
            self._explore(element, rank, all_lower=True)
            if not self._typed:
                break
        is_bounded = self._ranked and self._free_rank
        while is_bounded and rank < _MOST_RANK:
            before, rank = self._paths, rank + 1
            for element in self._elements:
                self._explore(element, rank)
                if not self._typed:
                    break
            if rank >= _LEAST_RANK and self._paths - before > _FEW_PATHS:
                break
        if not self._shown:
            raise NoProof("it declines all that is modelled")
        if self._by_definition:
            return "as the op's own definition"
        if self._sums or self._rule.error is not None:
            arithmetic = "in the reals"
        else:
            arithmetic = "bit for bit"
        types = f"{'i8' if self._sums else 'i1'} to i64 and f16 to f64"
        types = types if self._typed else "any type"
        if any(_has(Trait.PRODUCT, p) for p in self._rule.patterns):
            types += ", with factors of one type"
        ranks = f", up to rank {rank}" * is_bounded
        return f"{arithmetic}, for all sizes and constants, on {types}{ranks}"

    def _explore(self, element: Element, rank: int, all_lower: bool = False) -> None:
        waiting: list[list[Any]] = [[]]
        while waiting:
            if self._is_late():
                raise NoProof("the time limit ended the proof")
            if self._paths > _MAX_PATHS:
                raise NoProof("it has too many cases")
            path = Path(waiting.pop())
            world = World(path, self._rule.error is not None, self._sums)
            try:
                self._follow(world, element, rank, all_lower)
            except (NoProof, Exception) as error:
                if not path.rules_out():
                    own = isinstance(error, NoProof)
                    raise NoProof(
                        str(error) if own else "its Python is not modelled"
                    ) from error
            self._typed |= world.typed
            self._ranked |= world.ranked
            waiting += path.others

    def _follow(
        self, world: World, element: Element, rank: int, all_lower: bool
    ) -> None:
        rule, calls = self._rule, Calls(world)
        world.call = calls.applied
        side = Left(world, calls, self._elements, element, rank)
        try:
            left = [side.build(pattern) for pattern in rule.patterns]
            if not all_lower and rank not in side.ranks:
                return
            self._paths, world.path.on_left = self._paths + 1, False
            given = rule.arguments(side.bound)
            found = calls.callee(rule.function)(**given)
        except Declined:
            return
        finally:
            self._free_rank |= bool(side.ranks)
        if found is None:
            return
        right = list(found) if isinstance(found, list | tuple) else [found]
        if not all(isinstance(term, Tensor) for term in right):
            raise NoProof("its result is not modelled")
        self._compare(world, left, right)

    def _compare(
        self, world: World, left: Sequence[Tensor], right: Sequence[Tensor]
    ) -> None:
        path = world.path
        if any(
            (a.of, len(a.dims)) != (b.of, len(b.dims))
            for a, b in zip(left, right, strict=True)
        ):
            raise NoProof("Z3 did not show that the types are equal")
        # In the reals, paths that differ only in their float types are one problem.
        numbers = [_number(x) for x in world.operands]
        formulas = (z3.And(True, *facts).sexpr() for facts in (path.facts, path.needs))
        problem = (*(x.form for x in (*left, *right)), *formulas, *numbers)
        if problem in self._shown or path.rules_out():
            return
        for a, b, pattern in zip(left, right, self._rule.patterns, strict=True):
            # An elementwise rule may drop the operand that broadcast its result.
            repeats = pattern.family == "elementwise"
            fits = [
                z3.Or(m.value == n.value, z3.And(repeats, n.equals(1)))
                for m, n in zip(a.dims, b.dims, strict=True)
            ]
            if not path.rules_out(z3.Not(z3.And(True, *fits, *path.needs))):
                raise NoProof("Z3 did not show that the shapes fit")
            path.assume(*fits, *path.needs)
            # Where all is elementwise, one element of each operand stands for the rest.
            dims = a.dims if world.ranked else []
            index = [z3.Int(path.name("i")) for _ in dims]
            inside = [
                z3.And(i >= 0, i < n.value) for i, n in zip(index, dims, strict=True)
            ]
            elements = a.read(index), b.read(b.broadcast(index) if repeats else index)
            if not are_equal(path, *elements, inside):
                raise NoProof("Z3 did not show that the elements are equal")
        self._shown.add(problem)
        self._by_definition &= world.by_definition


def prove(
    forms: Sequence[Rule],
    seconds: float = math.inf,
    clock: Callable[[], float] = time.thread_time,
) -> Proof:
    """A proof of all these rules, both ways where they have two."""
    until, both_ways = (
        clock() + seconds,
        [*forms, *(r.reverse for r in forms if r.reverse)],
    )
    try:
        found = [_Prover(rule, lambda: clock() > until).proof() for rule in both_ways]
    except NoProof as reason:
        return Proof(False, str(reason))
    return Proof(True, "; or ".join(dict.fromkeys(found)))
