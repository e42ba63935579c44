"""A compiled program, made faster by as much error as the user allows."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eqsat.compiling.bench import Bench, Executable
from eqsat.compiling.kernels import Listing
from eqsat.compiling.optimizer import Optimizer
from eqsat.compiling.outcome import Outcome
from eqsat.compiling.subject import Subject
from eqsat.errors import Error
from eqsat.ir.graph import Graph
from eqsat.ir.types import Array
from eqsat.precision import Case, Search
from eqsat.precision.account import account, summary
from eqsat.precision.budget import Budget, Sample, require_enough
from eqsat.result import Result
from eqsat.targets.backend import Runner

#: On made-up inputs no budget holds, but an error this large shows a wrong program.
_OUTRIGHT = 0.5


class _Taken(Exception):
    """It ends a call whose flat inputs are all that was wanted."""


class _Wrong(Exception):
    """The back end refuses a narrow program, or gets it wrong outright."""


def _flat(subject: Subject, sample: Sample) -> list[Array]:
    def take(inputs: Sequence[Array]) -> list[Array]:
        raise _Taken(inputs)

    try:
        subject.call(take, *sample)
    except _Taken as taken:
        return [np.array(x) for x in taken.args[0]]
    raise Error("the compiled program does not take it")


class Samples:
    """The user's samples, as the subject's function takes them. Repeated ones count once."""

    def __init__(self, subject: Subject, budget: Budget) -> None:
        self._subject, self.budget = subject, budget
        #: By their digests: each one's position among the user's, and its inputs.
        self._distinct: dict[str, tuple[int, list[Array]]] = {}
        for number, sample in enumerate(budget.samples):
            try:
                inputs = _flat(subject, sample)
            except Error as error:
                raise Error(f"samples[{number}] does not fit: {error}") from None
            digest = hashlib.sha256(repr([x.shape for x in inputs]).encode())
            for x in inputs:
                digest.update(x.tobytes())
            self._distinct.setdefault(digest.hexdigest(), (number, inputs))
        require_enough(len(self._distinct), "samples that differ")
        self.digests = [*self._distinct]
        self._cases: list[Case] = []

    def cases(self, wide: Runner) -> list[Case]:
        """With the model's own results, or the wide program's where nothing else runs it."""
        for number, inputs in [*self._distinct.values()][len(self._cases) :]:
            try:
                expected = self._subject.reference("it", inputs).expected
                self._cases.append(Case(inputs, expected or wide(inputs)))
            except Error as error:
                raise Error(f"samples[{number}] does not fit: {error}") from None
        return self._cases

    def metric(self, case: int, results: Sequence[Array]) -> float:
        """The user's own, which gets results as the model gives them."""
        assert self.budget.metric
        sample = self.budget.samples[self._distinct[self.digests[case]][0]]
        got, want = (
            self._subject.call(lambda _, x=x: [*map(np.array, x)], *sample)  # type: ignore[misc]
            for x in (results, self._cases[case].expected)
        )
        return float(self.budget.metric(got, want))


def within_budget(
    samples: Samples,
    bench: Bench,
    optimizer: Optimizer,
    result: Result,
    wide: Executable,
    outcome: Outcome,
) -> Executable:
    """The program to keep, given the one in f32. It completes the outcome."""
    assert wide.run
    subject, limit, left_out = bench.subject, samples.budget.max_error, outcome.left_out

    def build(graph: Graph) -> tuple[Executable, Runner]:
        graphs, listing = {**result._chosen, subject.function: graph}, Listing()
        program = bench.tried(optimizer.written(graphs, left_out, listing))
        if fault := bench.fault(program, _OUTRIGHT):
            raise _Wrong(fault)
        assert program.run
        return replace(program, listing=listing), program.run

    found, target = None, optimizer.target_without(left_out)
    why = "no narrow format is both faster and exact enough"
    metric = samples.metric if samples.budget.metric else None
    with optimizer.usual_sizes():
        graph, cases = result._chosen[subject.function], samples.cases(wide.run)
        search = Search[Executable](
            graph, target, optimizer.rules, cases, metric, subject.judged
        )
        try:
            found = search.within(limit, build)
        except _Wrong as wrong:
            why = "the narrow one was wrong"
            outcome.faults.append(f"left out the narrow formats: {wrong}")
    if found and outcome.after:
        before, after = bench.timed(wide, found.program)
        if after < before:
            outcome.after *= after / before
        else:
            found, why = None, "the narrow one was no faster, measured"
    error = (found.figure if found else search.figure(wide.run)).error
    if not error <= limit and (metric or limit):
        raise Error(
            f"max_error={limit:g} cannot be kept: with no narrow format at all, rounding"
            f" gives {subject.name} an error of {error:.2g}"
        )
    outcome.budget = account(search, limit, error, found)
    outcome.summary += f"\n{summary(outcome.budget)}"
    if not found:
        outcome.notes.append(
            f"kept the f32 program for max_error={limit:g}: {search.obstacle or why}"
        )
        return wide
    outcome.is_plain, outcome.limit = False, _OUTRIGHT
    outcome.plan = found.program.plan and found.program.plan[0]
    outcome.kernels = [*found.program.listing.kernels.values()]
    outcome.check = f"in f32, {outcome.check}"
    return found.program
