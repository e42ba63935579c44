"""A compiled program, made faster by as much error as the user allows."""

from __future__ import annotations

from dataclasses import replace

from eqsat.compiling.bench import Bench, Executable
from eqsat.compiling.kernels import Listing
from eqsat.compiling.optimizer import Optimizer
from eqsat.compiling.outcome import Outcome
from eqsat.formats import Document
from eqsat.precision import Search
from eqsat.precision.account import settled
from eqsat.precision.places import Plan, changes
from eqsat.precision.samples import Samples
from eqsat.result import Result
from eqsat.targets.backend import Runner

#: On made-up inputs no budget holds, but an error this large shows a wrong program.
_OUTRIGHT = 0.5
#: On a made-up cache of keys, any rounding may change a row. Steps are checked on a text instead.
_OUTRIGHT_IN_A_STEP = 1e3


class _Wrong(Exception):
    """The back end refuses a narrow program, or gets it wrong outright."""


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
    subject, left_out, run = bench.subject, outcome.left_out, wide.run
    document, target = result.module._document, optimizer.target_without(left_out)
    limit = _OUTRIGHT if subject.judged is None else _OUTRIGHT_IN_A_STEP
    # A file that stays in its format is written anew at its products alone.
    products = document.products() if document.runtime else None

    def written(plan: Plan, listing: Listing) -> Document:
        if products:
            return products.changed(changes(plan))
        graphs = {**result._chosen, subject.function: search.places.narrowed(plan)}
        return optimizer.written(graphs, left_out, listing)

    def build(plan: Plan) -> tuple[Executable, Runner]:
        program = bench.tried(written(plan, listing := Listing()))
        if fault := bench.fault(program, limit):
            raise _Wrong(fault)
        assert program.run
        return replace(program, listing=listing), program.run

    found, why = None, ""
    cases = samples.cases(lambda x: subject.reference("it", x).expected or run(x))
    graph = products.graph if products else result._chosen[subject.function]
    with optimizer.usual_sizes():
        only = products.weights if products else None
        search = Search[Executable](
            graph, target, optimizer.rules, samples, cases, only, subject.judged
        )
        try:
            found = search.within(build)
        except _Wrong as wrong:
            why = "the narrow one was wrong"
            outcome.faults.append(f"left out the narrow formats: {wrong}")
    if found and outcome.after:
        before, after = bench.timed(wide, found.program)
        if after < before:
            outcome.after *= after / before
        else:
            found, why = None, "the narrow one was no faster, measured"
    outcome.budget, summary, notes = settled(
        search, found, lambda: run, subject.name, why
    )
    outcome.summary += f"\n{summary}"
    outcome.notes += notes
    if not found:
        return wide
    outcome.is_plain, outcome.limit = False, limit
    outcome.plan = found.program.plan and found.program.plan[0]
    outcome.kernels = [*found.program.listing.kernels.values()]
    outcome.check = f"in f32, {outcome.check}"
    return found.program
