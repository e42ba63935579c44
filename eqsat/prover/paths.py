"""One run of a rule on symbols: what it has decided so far, and what follows from that."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import z3

from eqsat.errors import Declined
from eqsat.prover.indices import Poly, either, equal, every, implies, negation

T = TypeVar("T")
#: Z3's own measure of work, so that an answer does not depend on the clock.
EFFORT, GLANCE = 20_000_000, 50_000
#: Some of Z3's searches do not count their work.
_MILLISECONDS = 10_000
_MAX_STEPS = 3000
_BLASTING = ("simplify", "propagate-values", "fpa2bv", "simplify", "qfufbv")
_blasted: dict[int, tuple[Any, bool]] = {}


class NoProof(BaseException):
    """Why a rule cannot be proved. No `except Exception` on the way can swallow it."""


def _limited(solver: Any, effort: int, seed: int = 0) -> Any:
    solver.set("rlimit", effort, "timeout", _MILLISECONDS, "random_seed", seed)
    return solver


class Path:
    """Replays the `given` steps, and notes in `others` each way that it did not go."""

    def __init__(
        self, given: Sequence[Any], is_late: Callable[[], bool], seed: int = 0
    ) -> None:
        self._is_late, self._seed = is_late, seed
        self.gave_up = False  #: whether Z3 left a question open
        self._given, self._taken = given, list[Any]()
        self.others: list[list[Any]] = []
        self.facts: list[Any] = []
        #: The facts on bits, which have a solver of their own.
        self._bits: list[Any] = []
        #: What the right side needs to be defined, which nothing checks as it is built.
        self.needs: list[Any] = []
        self.on_left = True
        #: How far each variable of a sum runs.
        self.loops: dict[str, Poly] = {}
        self._names = itertools.count()
        self._solver: Any = None
        self._added = 0
        self._model: Any = None
        self._decided: dict[int, tuple[Any, bool]] = {}
        self._values: dict[Poly, Poly] = {}
        self._found: dict[Hashable, Any] = {}

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._names)}"

    def require_time(self) -> None:
        """Asked before each question to Z3, as one path can have thousands."""
        if self._is_late():
            raise NoProof("the time limit ended the proof")

    def assume(self, *facts: Any) -> None:
        for fact in facts:
            if fact is False:
                raise Declined("nothing gets here")
            if fact is not True:
                self.facts.append(fact)

    def need(self, condition: Any, checked: Any = False) -> None:
        """An op is defined only if this holds. Where it is `checked`, it declines otherwise."""
        if self.on_left or checked is True:
            self.assume(condition)
        elif condition is not True:
            self.assume(implies(checked, condition))
            self.needs.append(condition)

    def check(self, *more: Any) -> Any:
        """Z3's answer at a glance, from a solver that keeps what it has learnt."""
        self.require_time()
        self._solver = self._solver or _limited(z3.SimpleSolver(), GLANCE, self._seed)
        if self.facts[self._added :]:
            self._solver.add(every(*self.facts[self._added :]))
            self._added = len(self.facts)
        self._solver.push()
        self._solver.add(*more)
        found = self._solver.check()
        self._model = self._solver.model() if found == z3.sat and not more else None
        self._solver.pop()
        self.gave_up |= found == z3.unknown
        return found

    def rules_out(self, *more: Any) -> bool:
        """Whether these cannot all hold here, by all of Z3's effort."""
        found = self.check(*more)
        found = z3.unknown if found == z3.sat and self._bits else found
        # A search on products of symbols is quick or hopeless, by the luck of its start.
        for seed, share in enumerate([64, 64, 64, 16, 16, 1], 6 * self._seed):
            if found == z3.unknown:
                solver = z3.SimpleSolver() if seed % 2 == 0 else z3.Solver()
                _limited(solver, EFFORT // share, seed).add(
                    every(*self.facts, *self._bits, *more)
                )
                found = solver.check()
        return bool(found == z3.unsat)

    def rules_out_bits(self, condition: Any) -> bool:
        """The same from what is known of bits alone, which most paths have in common."""
        problem = every(condition, *self._bits)
        if problem.get_id() not in _blasted:
            solver = _limited(z3.Then(*_BLASTING).solver(), 10 * EFFORT)
            solver.add(problem)
            found = solver.check()
            _blasted[problem.get_id()] = problem, found == z3.unsat
        return _blasted[problem.get_id()][1]

    def _step(self, options: Callable[[], Sequence[T]]) -> T:
        if len(self._taken) > _MAX_STEPS:
            raise NoProof("it loops on a size")
        if len(self._taken) < len(self._given):
            found = [self._given[len(self._taken)]]
        elif not (found := [*options()]):
            raise Declined("nothing gets here")
        self.others += ([*self._taken, other] for other in found[1:])
        self._taken.append(found[0])
        return found[0]  # type: ignore[no-any-return]

    def choose(self, options: Sequence[T]) -> T:
        return options[self._step(lambda: range(len(options)))]

    def decide(self, condition: Any) -> bool:
        """Go one way. A way is left out only if Z3 shows that nothing takes it."""
        if isinstance(condition, bool):
            return condition
        if condition.get_id() not in self._decided:
            ways = {True: condition, False: negation(condition)}
            way = self._step(
                lambda: [w for w in ways if self.check(ways[w]) != z3.unsat]
            )
            self.assume(ways[way])
            self._decided[condition.get_id()] = condition, way
        return self._decided[condition.get_id()][1]

    def decide_bits(self, condition: Any) -> bool:
        ways = {True: condition, False: negation(condition)}
        way = self._step(lambda: [w for w in ways if not self.rules_out_bits(ways[w])])
        self._bits.append(ways[way])
        return way

    def holds(self, condition: Any) -> bool:
        """Whether this is known to follow. It decides nothing."""
        if isinstance(condition, bool):
            return condition
        if condition.get_id() in self._decided:
            return self._decided[condition.get_id()][1]
        if found := self._step(lambda: [self.check(negation(condition)) == z3.unsat]):
            self._decided[condition.get_id()] = condition, True
        return bool(found)

    def once(self, function: Callable[..., T], *args: Hashable) -> T:
        """What a function finds of this path, which stays true as the path goes on."""
        if (key := (function, *args)) not in self._found:
            self._found[key] = function(self, *args)
        return self._found[key]  # type: ignore[no-any-return]

    def either(self, condition: Any, a: Poly, b: Poly) -> Poly:
        """a where the condition holds, and else b, in the simplest form."""
        if a == b or self.holds(condition):
            return a
        return b if self.holds(negation(condition)) else either(condition, a, b)

    def simple(self, number: Poly) -> Poly:
        """The one value that an integer can have here, if there is just one."""

        def found() -> list[Poly]:
            value = 1  # the likeliest, where Z3 finds no example at a glance
            if self.check() == z3.sat:
                value = self._model.eval(number.z3, model_completion=True).as_long()
            only = self.check(negation(equal(number, value))) == z3.unsat
            return [Poly.of(value) if only else number]

        if number.constant is None and number not in self._values:
            self._values[number] = self._step(found)
        return self._values.get(number, number)
