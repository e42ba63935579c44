"""The fastest program within an error: a format for each product, chosen and then checked.

A narrow product is not equal to the wide one, so it enters after the search, and no rule
builds on it.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from eqsat.egraph.rule import Rule
from eqsat.errors import Error
from eqsat.extract.costs import Costs
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.precision.frontier import Frontier, error_of, saving_of
from eqsat.precision.measure import Figure, Measure
from eqsat.precision.places import Places, Plan
from eqsat.precision.samples import Case, Samples
from eqsat.targets.backend import Runner
from eqsat.targets.narrowing import Narrowing
from eqsat.targets.target import Target

Program = TypeVar("Program")
#: The share of the budget that the first plan aims at, and that later ones aim to reach.
_FIRST_AIM, _AIM = 0.78, 0.93
#: The deviations that are kept in hand: by the samples that choose, and those that check.
_CHOOSING, _CHECKING = 3.0, 2.0
#: Another program is built only if it is expected to save this share of the time.
_WORTHWHILE = 0.04
#: After so many programs it only retreats.
_TRIALS = 2
#: A metric's scale is not known at first, so its search starts from a usual error.
_AIM_OF_A_METRIC, _TRIALS_OF_A_METRIC = 0.02, 5
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Narrowed(Generic[Program]):
    plan: Plan
    program: Program
    figure: Figure


class Search(Generic[Program]):
    """The even cases choose, and the odd ones check."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        rules: Collection[Rule],
        samples: Samples,
        cases: Sequence[Case],
        only: Collection[Value] | None = None,
        judged: int | None = None,
    ) -> None:
        """The error is that of the first `judged` results, or of all. `only` is as in `Places`."""
        self._cases, self.budget = cases, samples.budget
        metric = samples.metric if self.budget.metric else None
        self.choosing, self.checking = (range(i, len(cases), 2) for i in (0, 1))
        self._measure = Measure(graph, [x.expected for x in cases], metric, judged)
        if not (self._measure.floats or metric):
            raise Error("max_error bounds results that are floats, and there is none")
        _log.info("measuring how far each product's rounding travels")
        assert target.dialect
        with exclusive():
            costs = Costs(target, target.dialect)
            each = map(costs.estimate, postorder(graph.roots, constants=False))
            self.seconds = math.fsum(filter(math.isfinite, each))
            self.places = Places(graph, target.narrowing or Narrowing(list), only)
            #: What rules out every narrow format, if anything does.
            self.obstacle, forms = self.places.obstacle(), {}
            if not self.obstacle:
                inputs = [cases[n].inputs for n in self.choosing]
                forms = self.places.forms(inputs, self._measure, costs, rules)
        self.frontier = Frontier(forms)

    def figure(self, run: Runner, numbers: range | None = None) -> Figure:
        """By default, on the cases that chose nothing."""
        caution = _CHOOSING if numbers == self.choosing else _CHECKING
        return self._measure(
            lambda n: run(self._cases[n].inputs), numbers or self.checking, caution
        )

    def within(
        self, build: Callable[[Plan], tuple[Program, Runner]]
    ) -> Narrowed[Program] | None:
        """The fastest program that was seen to keep the budget, if a narrow one does."""
        best: Narrowed[Program] | None = None
        budget = self.budget.max_error
        aim, trials, too_much = budget * _FIRST_AIM, _TRIALS, math.inf
        if self.budget.metric:
            aim, trials = _AIM_OF_A_METRIC, _TRIALS_OF_A_METRIC
        while budget and self._gains(plan := self.frontier.within(aim), best):
            _log.info("trying narrow formats for %d products", len(plan))
            program, run = build(plan)
            bound, expected = self.figure(run, self.choosing).bound, error_of(plan)
            trials -= 1
            if bound <= budget and (figure := self.figure(run)).bound <= budget:
                best = Narrowed(plan, program, figure)
            else:
                too_much, bound = expected, max(bound, budget)
            if (best and trials <= 0) or not too_much:
                break
            ratio = budget * _AIM / bound if bound > 0 else math.inf
            aim = expected * min(max(ratio, 1 / 16), 16) * 2 ** min(trials, 0)
            if best and not (least := error_of(best.plan)) < aim < too_much:
                aim = math.sqrt(least * too_much) if too_much < math.inf else least
        return best

    def _gains(self, plan: Plan, best: Narrowed[Program] | None) -> bool:
        saved = saving_of(best.plan) if best else 0
        least = _WORTHWHILE * (self.seconds - saved) if best else 0
        return saving_of(plan) - saved > least
