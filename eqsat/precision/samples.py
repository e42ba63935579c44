"""The user's samples, as a model's function takes them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat.errors import Error
from eqsat.ir.types import Array
from eqsat.precision.budget import Budget, Sample, require_enough
from eqsat.targets.backend import Runner

#: Calls a function of flat arrays as the model is called, and gives what the model would.
Call = Callable[[Runner, Sequence[Any], Mapping[str, Any]], Any]


class Case(NamedTuple):
    inputs: Sequence[Array]
    expected: Sequence[Array]


class _Taken(Exception):
    """It ends a call whose flat inputs are all that was wanted."""


def _flat(call: Call, sample: Sample) -> list[Array]:
    def take(inputs: Sequence[Array]) -> list[Array]:
        raise _Taken(inputs)

    try:
        call(take, *sample)
    except _Taken as taken:
        return [np.array(x) for x in taken.args[0]]
    raise Error("the compiled program does not take it")


class Samples:
    """Repeated ones count once."""

    def __init__(self, call: Call, budget: Budget) -> None:
        self._call, self.budget = call, budget
        #: By their digests: each one's position among the user's, and its inputs.
        self._distinct: dict[str, tuple[int, list[Array]]] = {}
        for number, sample in enumerate(budget.samples):
            try:
                inputs = _flat(call, sample)
            except Error as error:
                raise Error(f"samples[{number}] does not fit: {error}") from None
            digest = hashlib.sha256(repr([x.shape for x in inputs]).encode())
            for x in inputs:
                digest.update(x.tobytes())
            self._distinct.setdefault(digest.hexdigest(), (number, inputs))
        require_enough(len(self._distinct), "samples that differ")
        self.digests = [*self._distinct]
        self.first = self._distinct[self.digests[0]][1]
        self._cases: list[Case] = []

    def cases(self, model: Callable[[Sequence[Array]], Sequence[Array]]) -> list[Case]:
        for number, inputs in [*self._distinct.values()][len(self._cases) :]:
            try:
                self._cases.append(Case(inputs, model(inputs)))
            except Error as error:
                raise Error(f"samples[{number}] does not fit: {error}") from None
        return self._cases

    def metric(self, case: int, results: Sequence[Array]) -> float:
        """The user's own, which gets results as the model gives them."""
        assert self.budget.metric
        sample = self.budget.samples[self._distinct[self.digests[case]][0]]
        got, want = (
            self._call(lambda _, x=x: [*map(np.array, x)], *sample)  # type: ignore[misc]
            for x in (results, self._cases[case].expected)
        )
        return float(self.budget.metric(got, want))
