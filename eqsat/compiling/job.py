"""One subject to one program: from the cache, or by a contest and then a budget."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eqsat import scratch
from eqsat.bisection import retreat
from eqsat.compare.graphs import RecordedGraph
from eqsat.compare.runnable import Runnable
from eqsat.compiling.bench import Bench, Executable
from eqsat.compiling.budgeted import within_budget
from eqsat.compiling.cache import ProgramCache, key_of
from eqsat.compiling.compiled import Compiled
from eqsat.compiling.contest import Contest, PlainIsWrong
from eqsat.compiling.machines import kernels_for, notes_on
from eqsat.compiling.optimizer import Optimizer
from eqsat.compiling.outcome import Outcome
from eqsat.compiling.subject import Reference, Subject, is_tensor
from eqsat.errors import Error
from eqsat.formats import Plan, Step
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.precision.budget import Budget
from eqsat.precision.samples import Samples
from eqsat.result import Result
from eqsat.search.settings import numerics_of
from eqsat.targets.backend import Backend
from eqsat.targets.iree.cpus import Cpu
from eqsat.targets.target import Target


@dataclass(frozen=True)
class Job:
    """The user's keywords, checked. A whole model is several subjects of one job."""

    target: Target
    backend: Backend
    threads: int
    cpu: Cpu | None
    measure: bool
    options: Mapping[str, Any]  #: those of `optimize`
    #: All but the subject that a cached program depends on. None if it is not to be cached.
    facts: Sequence[Any] | None
    #: What went wrong on the way, for all subjects so far.
    faults: list[str] = field(default_factory=list)

    def __call__(
        self, subject: Subject, budget: Budget | None, inputs: Any = None
    ) -> Compiled:
        references = [subject.example(), *_own_references(subject, inputs)]
        key, samples = None, Samples(subject.call, budget) if budget else None
        if self.facts is not None:
            own: list[Any] = [budget and budget.max_error, samples and samples.digests]
            own += [[x.shape for x in references[0].inputs]]
            key = key_of([*self.facts, *own], subject.fingerprint())
        evaluated = functools.partial(_evaluated, subject, self.target)
        with scratch.workspace() as folder, kernels_for(self.cpu):
            bench = Bench(
                subject, self.backend, self.threads, folder, references, evaluated
            )
            with contextlib.closing(bench):
                found = self._compiled(bench, samples, key)
        self.faults.extend(found._outcome.faults)
        return found

    def _compiled(
        self, bench: Bench, samples: Samples | None, key: str | None
    ) -> Compiled:
        subject, target, example = bench.subject, self.target, bench.references[0]
        cache, path = ProgramCache(self.backend.suffixes), bench.new_path()
        finished = functools.partial(
            _kind_for(subject), subject, self.backend, self.threads, example.inputs
        )
        optimizer_for = functools.partial(
            Optimizer, subject, target, self.options, example
        )
        if key and (known := cache.get(key, path)):
            program = bench.checked(Executable(path, _plan_of(known, subject, target)))
            if not bench.fault(program, known.limit):

                def searched_again() -> Result:
                    with kernels_for(self.cpu):
                        return optimizer_for(known.avoided)(known.left_out, known.tuned)

                return finished(program, known, searched_again)
        result, program, outcome = _searched(
            bench, optimizer_for, self.options["tolerance"], self.measure
        )
        if samples:
            optimizer = optimizer_for(outcome.avoided)
            program = within_budget(samples, bench, optimizer, result, program, outcome)
        outcome.cpu = self.cpu.name if self.cpu else outcome.cpu
        outcome.notes += notes_on(self.cpu)
        if key:
            cache.put(key, program.path, outcome)
        return finished(program, outcome, lambda: result)


def _kind_for(subject: Subject) -> type[Compiled]:
    if subject.framework != "PyTorch":
        return Compiled
    from eqsat.compiling.torch_modules import CompiledModule

    return CompiledModule


def _evaluated(subject: Subject, target: Target) -> Runnable:
    module = subject.module(target)
    if runtime := module._document.runtime:
        with exclusive():
            return RecordedGraph(runtime.recorded(lambda _: True, (), hopeful=False))
    return module._runnable(subject.function)


def _plan_of(
    known: Outcome, subject: Subject, target: Target
) -> tuple[Plan, Graph] | None:
    if not known.plan:
        return None
    steps, results = known.plan
    graph = subject.module(target, known.avoided)._document.read()[subject.function]
    return Plan([Step(*step) for step in steps], results), graph


def _searched(
    bench: Bench,
    optimizer_for: Callable[[Sequence[str]], Optimizer],
    tolerance: float | None,
    measure: bool,
) -> tuple[Result, Executable, Outcome]:
    """The contest, with those kinds of op left to the framework that have to be."""
    subject, optimizer = bench.subject, optimizer_for(())
    bench.references += subject.others()
    # A back end rounds in its own way, so even exact numerics get the usual tolerance.
    numerics = numerics_of("relaxed", tolerance)
    limit = optimizer.module._runnable(subject.function).limit(numerics)
    contest = Contest(bench, optimizer, limit)
    try:
        result, program, outcome = contest.run(measure)
    except PlainIsWrong as first:
        contest, avoided = retreat(
            contest,
            Contest.plain_fault,
            Contest.labels,
            lambda labels: Contest(bench, optimizer_for(labels), limit),
        )
        if contest.plain_fault():
            raise Error(
                f"cannot compile {subject.name}, even without rewrites: {first}"
            ) from None
        result, program, outcome = contest.run(measure)
        outcome.avoided = [*avoided]
        outcome.faults[:0] = (
            f"left {label} to {subject.framework}: {why}"
            for label, why in avoided.items()
        )
    if outcome.foreign:
        outcome.notes.append(
            f"{subject.framework} runs these ops, between compiled parts: {outcome.foreign}"
        )
    return result, program, outcome


def _own_references(subject: Subject, inputs: Any) -> list[Reference]:
    if isinstance(inputs, Mapping):
        inputs = inputs.get(subject.function)
    if isinstance(inputs, np.ndarray) or is_tensor(inputs):
        inputs = [inputs]
    return [] if inputs is None else [subject.reference("the given inputs", inputs)]
