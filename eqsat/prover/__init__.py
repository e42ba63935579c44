"""Proves a rule for every size, constant and value, by running it on symbols.

The rule runs once for each way through its conditions. Z3 then shows that the two sides
have one shape, and the same element at any index. Whatever is not modelled is no proof.
"""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import z3

from eqsat.egraph.rule import Rule
from eqsat.errors import Declined
from eqsat.ir.types import Element, element
from eqsat.ir.value import Op, Pattern, Trait
from eqsat.ops.resampling import resize
from eqsat.prover import origins
from eqsat.prover.calls import Calls
from eqsat.prover.cases import Cases
from eqsat.prover.indices import Poly, equal, negation, some, within
from eqsat.prover.left import ELEMENTS, Left
from eqsat.prover.meanings.reductions import Fold, taken_in
from eqsat.prover.paths import NoProof, Path
from eqsat.prover.sums import are_equal
from eqsat.prover.tensors import Tensor, World

#: A proof goes on from each of these ranks to the next if it took at most so many paths.
_FEW_PATHS = {2: 120, 3: 40, 4: 16, 5: 8}
_MAX_PATHS = 200_000


class Proof(NamedTuple):
    holds: bool
    text: str  #: what was proved, or why nothing was


class _Claim(NamedTuple):
    arithmetic: str  #: with the types
    rank: float  #: the highest
    limits: list[str]


def _text_of(claims: Sequence[_Claim]) -> str:
    """Of a rule's forms in one arithmetic, it says what holds of them all."""
    texts = []
    for arithmetic in dict.fromkeys(claim.arithmetic for claim in claims):
        own = [claim for claim in claims if claim.arithmetic == arithmetic]
        rank = min(claim.rank for claim in own)
        limits = dict.fromkeys(limit for claim in own for limit in claim.limits)
        ranks = [f"up to rank {rank}"] if rank < math.inf else []
        texts.append(", ".join([arithmetic, *ranks, *limits]))
    return "; or ".join(texts)


def _parts(item: Any) -> Iterator[Pattern]:
    if isinstance(item, Pattern):
        yield from [item] * isinstance(item.op, Op)
        for arg in item.args:
            yield from _parts(arg)


def _has(trait: Trait, rule: Rule) -> bool:
    return any(trait in p.op.traits for root in rule.patterns for p in _parts(root))  # type: ignore[union-attr]


def _sums(rule: Rule) -> bool:
    """A structured op may sum, but only those that do not are modelled."""
    parts = [p for root in rule.patterns for p in _parts(root)]
    blends = any(p.op is resize and p.attrs[2] is not False for p in parts)
    return blends or (_has(Trait.SUMS, rule) and parts[0].family != "structured")


def _by_width(name: str) -> tuple[bool, int]:
    return not element(name).is_integer, element(name).bits


class _Prover:
    def __init__(self, rule: Rule, is_late: Callable[[], bool], seed: int = 0) -> None:
        self._rule, self._is_late, self._sums = rule, is_late, _sums(rule)
        self._seed = seed
        self.was_unlucky = False  #: whether Z3 gave up on the way that failed
        self._paths = self._shown = 0
        self._typed = self._ranked = self._free_rank = False
        self._types: set[Element] = set()  #: of the paths that were shown
        self._limits: dict[str, None] = {}

    def proof(self) -> _Claim:
        if self._rule.approximate:
            raise NoProof("it is an approximation")
        # Where nothing looks at a shape, one rank stands for all.
        self._explore(rank := 1)
        is_bounded = self._ranked and self._free_rank
        if is_bounded:
            self._explore(0)
        while is_bounded:
            before, rank = self._paths, rank + 1
            self._explore(rank)
            if self._paths - before > _FEW_PATHS.get(rank, -1):
                break
        if not self._shown:
            raise NoProof("it declines all that is modelled")
        reals = self._sums or self._rule.error is not None
        types = f"{'i8' if self._sums else 'i1'} to i64 and f16 to f64"
        if self._types and not self._types >= {*ELEMENTS[: -1 if self._sums else None]}:
            types = ", ".join(sorted((x.name for x in self._types), key=_by_width))
        words = [
            "in the reals" if reals else "bit for bit",
            "for all sizes and constants",
            f"on {types if self._typed else 'any type'}",
        ]
        limits = ["with factors of one type"] if _has(Trait.PRODUCT, self._rule) else []
        highest = rank if is_bounded else math.inf
        return _Claim(", ".join(words), highest, [*limits, *self._limits])

    def _explore(self, rank: int) -> None:
        waiting: list[list[Any]] = [[]]
        while waiting:
            if self._paths > _MAX_PATHS:
                raise NoProof("it has too many cases")
            path = Path(waiting.pop(), self._is_late, self._seed)
            path.require_time()
            world = World(path, Cases(path), self._rule.error is not None, self._sums)
            try:
                self._follow(world, rank)
            except Declined:
                pass
            except (NoProof, Exception) as error:
                if not path.rules_out():
                    own = isinstance(error, NoProof)
                    self.was_unlucky = own and path.gave_up
                    raise NoProof(
                        str(error) if own else "its Python is not modelled"
                    ) from error
            self._typed |= world.cases.were_asked
            self._ranked |= world.ranked
            self._limits |= world.limits
            waiting += path.others

    def _follow(self, world: World, rank: int) -> None:
        rule, side = self._rule, Left(world, rank)
        world.call, world.look = (
            Calls(world).call,
            functools.partial(origins.look, side),
        )
        try:
            left = [side.build(pattern) for pattern in rule.patterns]
            if rank not in (side.ranks or [1]):
                return
            self._paths, world.path.on_left = self._paths + 1, False
            given = rule.arguments(side.bound)
            found = world.call(functools.partial(rule.function, **given))
        finally:
            self._free_rank |= bool(side.ranks)
        # Where the guards contradict each other all holds, and sums can grow for minutes.
        if found is None or (self._sums and world.path.check() == z3.unsat):
            return
        right = list(found) if isinstance(found, list | tuple) else [found]
        if not all(isinstance(term, Tensor) for term in right):
            raise NoProof("its result is not modelled")
        try:
            for sides in zip(left, right, rule.patterns, strict=True):
                _compare(world, *sides)
        except Declined:
            raise NoProof("a meaning is not defined here") from None
        self._shown += 1
        self._types |= {*ELEMENTS} & world.cases.values() or {*ELEMENTS}


def _compare(world: World, a: Tensor, b: Tensor, pattern: Pattern) -> None:
    path = world.path
    if len(a.dims) != len(b.dims) or not world.cases.same(a.of, b.of):
        raise NoProof("Z3 did not show that the types are equal")
    # An elementwise rule may drop the operand that broadcast its result.
    repeats = pattern.family == "elementwise"
    fits = [
        some(equal(m.value, n.value), repeats and n.equals(1))
        for m, n in zip(a.dims, b.dims, strict=True)
    ]
    for condition in (*path.needs, *fits):
        if not path.rules_out(negation(condition)):
            raise NoProof("Z3 did not show that the shapes fit")
        path.assume(condition)
    # Where all is elementwise, one element of each operand stands for the rest.
    extents = a.extents if world.ranked else []
    index = [Poly.variable(path.name("i")) for _ in extents]
    inside = within(index, extents)
    if isinstance(a, Fold) and not a.is_sum and world.is_real(a.of):
        left, right = (taken_in(x, a).read(index) for x in (a, b))
        if are_equal(path, left, right, inside):
            return

    def elements() -> tuple[Any, Any]:
        world.laws.forget()
        found = a.read(index), b.read(b.broadcast(index, extents) if repeats else index)
        world.laws.state(index, extents)
        world.bound_elements()
        return found

    while not are_equal(path, *elements(), inside):
        if not world.unsettled:
            raise NoProof("Z3 did not show that the elements are equal")
        world.computes = True
        while world.unsettled:
            world.unsettled.pop().settled()


def _claim(rule: Rule, is_late: Callable[[], bool]) -> _Claim:
    """What Z3 finds within its effort depends on all that it did before. So it gets two tries."""
    first = _Prover(rule, is_late)
    try:
        return first.proof()
    except NoProof:
        if first.was_unlucky:
            with contextlib.suppress(NoProof):
                return _Prover(rule, is_late, seed=1).proof()
        raise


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
        found = [_claim(rule, lambda: clock() > until) for rule in both_ways]
    except NoProof as reason:
        return Proof(False, str(reason))
    return Proof(True, _text_of(found))
