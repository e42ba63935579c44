"""When two results differ by more than a sound rewrite can account for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from eqsat.compare.arrays import error_between, errors_between
from eqsat.compare.evaluator import Evaluator
from eqsat.compare.inputs import Trial
from eqsat.compare.noise import Noisy, free_to_round
from eqsat.egraph.numerics import Numerics, narrowest
from eqsat.errors import Error
from eqsat.ir.graph import Graph
from eqsat.ir.types import Array, Element
from eqsat.ir.value import Trait, Value
from eqsat.ops import arithmetic as ew

#: Noise is this share of the limit, and excuses this many times its own effect.
_NOISE, _EXCUSED = 1 / 16, 8
#: Noise may cancel by chance, so it is drawn this many times.
_DRAWS = 4


def sums(term: Value) -> bool:
    """Whether it adds or multiplies floats in an order that is open."""
    rounds = getattr(term, "combine", ew.add) in (ew.add, ew.mul)
    return Trait.SUMS in term.op.traits and rounds and not term.element.is_integer


def limit_of(
    elements: Iterable[Element], terms: Iterable[Value], numerics: Numerics
) -> float:
    """The error that results may have, where these types and terms lead to them."""
    element = narrowest(elements)
    if element and numerics.exact and any(map(sums, terms)):
        # NumPy orders a sum by memory layout, which even exact rules may change.
        return min(64 * element.epsilon, Numerics().limit(element))
    return numerics.limit(element)


def graph_limit(graph: Graph, numerics: Numerics) -> float:
    """The error that a model's results may have."""
    terms = [term for node in graph.nodes for term in node.terms]
    values = (x for node in graph.nodes for x in (*node.operands, *node.results) if x)
    return limit_of((x.element for x in (*values, *graph.results)), terms, numerics)


@dataclass(frozen=True)
class Margin:
    numerics: Numerics
    limit: float
    #: Whether the results lie within a program, where NaN comes of finite inputs too.
    within: bool = False
    #: Whether neither side is the input, so that the other may not be the better one.
    either_way: bool = False

    @property
    def bitwise(self) -> bool:
        return self.numerics.exact and not self.limit

    def error(self, actual: Array, expected: Array, trial: Trial) -> float:
        error = error_between([actual], [expected], self.bitwise)
        if error < np.inf or (actual.shape, actual.dtype) != (
            expected.shape,
            expected.dtype,
        ):
            return error
        return float(self._errors(actual, expected, trial).max(initial=0))

    def _errors(self, actual: Array, expected: Array, trial: Trial) -> Array:
        finite, relaxed = np.isfinite(expected), not self.numerics.exact
        spreads = relaxed and (
            not trial.is_finite or (self.within and not finite.all())
        )
        one_sided = finite.all() or (self.either_way and np.isfinite(actual).all())
        if trial.bold and trial.is_finite and not (self.bitwise or one_sided):
            # A sum may overflow in only one order, and a product in one grouping.
            actual, spreads = np.where(finite, actual, expected), True
        errors = errors_between(actual, expected, self.bitwise, spreads)
        if spreads and self.either_way and not one_sided:
            back = errors_between(expected, actual, spreads=True)
            return min(errors, back, key=lambda each: each.max(initial=0))
        return errors

    def excuses(
        self,
        actual: Array,
        expected: Array,
        trial: Trial,
        own: Sequence[Value],
        rerun: Callable[[Evaluator], Array],
    ) -> bool:
        """Whether the input's rounding, were it a little worse, would do as much.

        That is so where terms cancel, at a pole and at a step. `own` are the terms that
        only the input has, and `rerun` gives `expected` by another evaluator.
        """
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return False
        lenient = trial.bold and not (self.numerics.exact or self.either_way)
        if lenient and not trial.is_finite and any(map(sums, own)):
            return True  # a sum may spread a NaN to where a later op makes it finite
        rounding = free_to_round(own, self.numerics.exact)
        # On real data, the tolerance is a promise. Only a step is beyond it.
        promised = not (trial.bold or self.within or any(map(ew.is_step, own)))
        if promised or not (self.limit and rounding):
            return False
        errors = self._errors(actual, expected, trial)
        largest, count = 0.0, 0
        for seed in range(_DRAWS):
            try:
                noisy = rerun(Noisy(rounding, _NOISE * self.limit, seed))
            except Error:  # the inputs are at the edge of what it asserts
                return True
            moves = _EXCUSED * self._errors(noisy, expected, trial)
            largest = max(largest, moves.max(initial=0))
            count = max(count, int((moves > self.limit).sum()))
            # A few elements that flip at a step do not excuse the others.
            if (
                errors.max() <= largest
                and (errors > self.limit).sum() <= _EXCUSED * count
            ):
                return True
        return False

    def fault(self, error: float) -> str:
        return f"error {error:.1e} is above {self.limit:.1e}"
