"""One run of a rule on symbols: what it has decided so far, and what follows from that."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import z3

from eqsat.errors import Declined

T = TypeVar("T")
#: Z3's own measure of work, so that an answer does not depend on the clock.
EFFORT, GLANCE = 2_000_000, 100_000
#: Some of Z3's searches do not count their work.
_MILLISECONDS = 10_000
_MAX_DECISIONS = 400


class NoProof(BaseException):
    """Why a rule cannot be proved. No `except Exception` on the way can swallow it."""


def _solver(effort: int) -> Any:
    solver = z3.SimpleSolver()
    solver.set("rlimit", effort, "timeout", _MILLISECONDS)
    return solver


class Path:
    """Replays the `given` decisions, and notes in `others` each way that it did not go."""

    def __init__(self, given: Sequence[Any]) -> None:
        self._given, self._taken = given, list[Any]()
        self.others: list[list[Any]] = []
        self.facts: list[Any] = []
        #: What the right side needs to be defined, which nothing checks as it is built.
        self.needs: list[Any] = []
        self.on_left = True
        self._names = itertools.count()
        self._solver, self._added = _solver(GLANCE), 0
        self._model: Any = None
        self._held: dict[int, tuple[Any, bool]] = {}

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._names)}"

    def assume(self, *facts: Any) -> None:
        self.facts += facts

    def need(self, condition: Any, checked: Any = False) -> None:
        """An op is defined only if this holds. Where it is `checked`, it declines otherwise."""
        if self.on_left or checked is True:
            self.assume(condition)
        else:
            self.assume(z3.Implies(checked, condition))
            self.needs.append(condition)

    def check(self, *more: Any) -> Any:
        """Z3's answer at a glance, from a solver that keeps what it has learnt."""
        self._solver.add(*self.facts[self._added :])
        self._added = len(self.facts)
        self._solver.push()
        self._solver.add(*more)
        found = self._solver.check()
        self._model = self._solver.model() if found == z3.sat and not more else None
        self._solver.pop()
        return found

    def rules_out(self, *more: Any) -> bool:
        """Whether these cannot all hold here, by all of Z3's effort."""
        if (found := self.check(*more)) == z3.unknown:
            solver = _solver(EFFORT)
            solver.add(*self.facts, *more)
            found = solver.check()
        return bool(found == z3.unsat)

    def _step(self, options: Callable[[], Sequence[T]]) -> T:
        if len(self._taken) > _MAX_DECISIONS:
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
        ways = {True: condition, False: z3.Not(condition)}
        way = self._step(lambda: [w for w in ways if self.check(ways[w]) != z3.unsat])
        self.assume(ways[way])
        return way

    def holds(self, condition: Any) -> bool:
        """Whether this is known to follow. It decides nothing."""
        simple = z3.simplify(condition)
        if z3.is_true(simple) or z3.is_false(simple):
            return bool(z3.is_true(simple))
        if simple.get_id() not in self._held:
            self._held[simple.get_id()] = simple, self.check(z3.Not(simple)) == z3.unsat
        return self._held[simple.get_id()][1]

    def only_value(self, number: Any) -> int | None:
        """The one value that an integer can have here, if there is just one."""

        def found() -> list[int | None]:
            if self.check() != z3.sat:
                return [None]
            value = self._model.eval(number, model_completion=True).as_long()
            return [value if self.holds(number == value) else None]

        return self._step(found)
