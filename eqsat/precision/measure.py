"""The error of a program's results on some samples, and what other samples may show."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.ir.graph import Graph
from eqsat.ir.types import Array
from eqsat.ir.walks import postorder
from eqsat.ops.movement import gather
from eqsat.precision.tape import signs

#: The user's own error of one sample, from its number and the results for it.
Metric = Callable[[int, Sequence[Array]], float]
#: A table with fewer rows is no vocabulary.
_FEWEST_WORDS = 64


class Figure(NamedTuple):
    error: float
    #: What it may rise to on other samples. It is wider where these are few or uneven.
    bound: float


def _vocabularies(graph: Graph) -> set[object]:
    """The rows of each table that the inputs look up."""
    terms = postorder(graph.roots, constants=False)
    tables = (v.args[0] for v in terms if v.op is gather and v.args[0].is_constant)
    return {x.shape[0] for x in tables if x.rank == 2 and x.shape[0] >= _FEWEST_WORDS}


def _raised(each: Array, caution: float) -> float:
    """The mean, and so many deviations of its difference from that of as many others.

    Errors that vary much have a long tail, of which few samples show too little. So the
    margin grows as it would on a logarithmic scale, to second order.
    """
    count, mean = len(each), float(each.mean())
    spread = each.std(ddof=1) * (1 + 2 / count) * max(math.sqrt(2 / count), 0.35)
    margin = float(caution * spread)
    return mean + margin + (margin**2 / (2 * mean) if mean > 0 else 0)


class Measure:
    """The root mean square of the difference over the result's standard deviation.

    A result with an element for each word of a vocabulary holds logits. Adding one number
    to all of those means nothing, so they are centred first.
    """

    def __init__(
        self,
        graph: Graph,
        expected: Sequence[Sequence[Array]],
        metric: Metric | None,
        judged: int | None = None,
    ) -> None:
        self._expected, self._metric = expected, metric
        self.floats = [
            i for i, x in enumerate(graph.results[:judged]) if x.element.is_float
        ]
        words = _vocabularies(graph)
        self._logits = {
            i for i, x in enumerate(graph.results) if x.rank and x.shape[-1] in words
        }
        self._moments = [
            [self._moments_of(i, results[i]) for i in self.floats]
            for results in expected
        ]
        self._variances = self._variances_of(range(len(expected)))

    def _centred(self, i: int, x: Array, finite: Array) -> Array:
        """The elements that are to be finite."""
        x = np.where(finite, np.asarray(x, np.float64), 0)
        if i in self._logits:
            x -= x.sum(-1, keepdims=True) / finite.sum(-1, keepdims=True).clip(1)
        return x.ravel() if finite.all() else np.asarray(x[finite])

    def _moments_of(self, i: int, wanted: Array) -> tuple[float, float, float]:
        x = self._centred(i, wanted, np.isfinite(np.asarray(wanted, np.float64)))
        return (x.size, x.mean(), x.var()) if x.size else (0, 0, 0)

    def _variances_of(self, numbers: Sequence[int]) -> Array:
        moments = np.array([self._moments[n] for n in numbers], np.float64)
        counts, means, variances = moments.reshape(len(numbers), -1, 3).transpose(
            2, 0, 1
        )
        shares = counts / counts.sum(0).clip(1)
        apart = (means - (shares * means).sum(0)) ** 2
        return np.asarray((shares * (variances + apart)).sum(0))

    def seeds(
        self, results: Sequence[Array], rng: np.random.Generator
    ) -> list[tuple[Array, Array]]:
        """Gradients whose product with a change of the results is as large as its error."""
        found = []
        for i, variance in zip(self.floats, self._variances, strict=True):
            if (x := results[i]).size and variance > 0:
                g = signs(x.shape, rng) * np.float32((x.size * variance) ** -0.5)
                found.append(
                    (x, g - g.mean(-1, keepdims=True) if i in self._logits else g)
                )
        return found

    def _squared(self, i: int, found: Array, wanted: Array) -> float:
        found, wanted = (np.asarray(x, np.float64) for x in (found, wanted))
        if found.shape != wanted.shape:
            return math.inf
        finite = np.isfinite(wanted)
        if not np.array_equal(found[~finite], wanted[~finite], equal_nan=True):
            return math.inf
        total = np.square(self._centred(i, found - wanted, finite)).sum()
        return float(total) if total < math.inf else math.inf

    @np.errstate(all="ignore")
    def __call__(
        self,
        results_for: Callable[[int], Sequence[Array]],
        numbers: Sequence[int],
        caution: float,
    ) -> Figure:
        """Of the samples with these numbers, and for the result where it is largest."""
        if metric := self._metric:
            each = np.array([metric(n, results_for(n)) for n in numbers])
            figure = Figure(float(each.mean()), _raised(each, caution))
            return figure if figure.bound < math.inf else Figure(math.inf, math.inf)
        squares = np.array(
            [
                [self._squared(i, found[i], self._expected[n][i]) for i in self.floats]
                for n in numbers
                for found in [results_for(n)]
            ]
        )
        counts = np.array([self._moments[n] for n in numbers])[..., 0]
        units = counts.mean(0) * self._variances_of(numbers)
        shares = np.where(squares > 0, squares / units, 0)
        if not np.isfinite(shares).all():
            return Figure(math.inf, math.inf)
        # A long sample has more of the error than a short one, which is no spread.
        sizes = counts / counts.mean(0).clip(1e-9)
        even = shares - shares.mean(0) * (sizes - 1)
        bound = max(_raised(each, caution) for each in even.T)
        return Figure(math.sqrt(shares.mean(0).max()), math.sqrt(bound))
