"""Finds the fastest program that the back end gets right, the plain one included."""

from __future__ import annotations

import functools
import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eqsat.bisection import culprit, retreat
from eqsat.compiling.bench import Bench, Executable, Pending
from eqsat.compiling.kernels import Listing
from eqsat.compiling.optimizer import Optimizer
from eqsat.compiling.outcome import Outcome
from eqsat.errors import Error
from eqsat.formats import Document
from eqsat.formats.graph.parts import foreign_nodes
from eqsat.ir.graph import Graph, Status
from eqsat.result import Result

#: At most this many rules are left out, one by one, before all are.
_MOST_CULPRITS = 6
#: A program that takes this many times its estimate has its layers measured.
_SURPRISE = 1.5
#: One that is slower than the plain program by this factor is so by more than noise.
_SLOWER = 1.1
#: The rule behind a slow program is looked for only if that takes fewer seconds.
_PATIENCE = 240
#: Where a model magnifies rounding, the plain program may miss the tolerance this often.
_LEEWAY = 10
_log = logging.getLogger(__name__)


class PlainIsWrong(Error):
    """The back end refuses the program or gets it wrong, even without rewrites."""


class Entry(NamedTuple):
    result: Result
    program: Executable
    left_out: tuple[str, ...]
    tuned: bool = False


def _identity(function: Graph) -> Hashable:
    """What is equal for graphs that are written alike. Equal terms are one object."""
    nodes = (node for graph in function.walk() for node in graph.nodes)
    return function.results, *(
        (n.status, n.operands, n.results, n.spelling, n.dialect) for n in nodes
    )


class Contest:
    def __init__(self, bench: Bench, optimizer: Optimizer, limit: float) -> None:
        self._bench, self._optimizer = bench, optimizer
        self._outcome = Outcome(limit=limit)
        self._compile_plain = functools.cache(lambda: bench.started(optimizer.plain))
        self._probed: dict[Hashable, Pending] = {}
        self._effort = 0.0  #: the seconds that optimizing and compiling took
        self._is_plain_weaker = False

    def run(self, measure: bool) -> tuple[Result, Executable, Outcome]:
        bench, outcome = self._bench, self._outcome
        if measure:
            self._compile_plain()  # beside the optimizer, which uses one core
        judge = bench.subject.judge
        if any(reference.expected is None for reference in bench.references):
            judge = f"the plain program on {bench.backend.name}"
            if self._plain.run is None:
                raise Error(
                    f"nothing can run {bench.subject.name}: {self._plain.refusal}"
                )
        entry = self._righted(self._entry(()))
        outcome.is_plain = bool(self._fault(entry.program))
        if outcome.is_plain:
            self._require_right_plain()
            outcome.faults.append(
                "left out all rewrites, and kept the plain program:"
                f" {self._fault(entry.program)}"
            )
        if measure:
            entry = self._fastest(entry)
        program = self._plain if outcome.is_plain else entry.program
        outcome.left_out, outcome.tuned = list(entry.left_out), entry.tuned
        outcome.plan = program.plan and program.plan[0]
        outcome.kernels = [*program.listing.kernels.values()]
        outcome.notes += program.listing.notes(bench.backend.name)
        outcome.check = (
            f"checked on {bench.backend.name} against {judge}, for {len(bench.references)}"
            f" input{'s' * (len(bench.references) > 1)}: error {bench.error(program):.1e}"
        )
        if (error := bench.error(program)) > outcome.limit:
            moved = f"results by {error:.1e}" if error < math.inf else "integer results"
            outcome.notes.append(
                f"last bits decide its roundings to whole numbers, and so move its {moved};"
                " a little noise in its own sums does about as much"
            )
        if graph := self._optimizer.recorded:
            counts = Counter(node.label for node in foreign_nodes(graph))
            listed = (f"{name} x{n}" if n > 1 else name for name, n in counts.items())
            outcome.foreign = ", ".join(listed)
        outcome.summary = entry.result._summary(is_used=not outcome.is_plain)
        if measure and (rival := bench.subject.rival):
            outcome.summary = f"{bench.beside(rival, program)}\n{outcome.summary}"
        return entry.result, program, outcome

    def labels(self) -> list[str]:
        """The kinds of op that could stay with the framework, the commonest first."""
        nodes = graph.nodes if (graph := self._optimizer.recorded) else ()
        counts = Counter(node.label for node in nodes if node.status is Status.OPEN)
        return [label for label, _ in counts.most_common()]

    def _fault(self, program: Executable) -> str:
        return self._bench.fault(program, self._outcome.limit)

    @functools.cached_property
    def _plain(self) -> Executable:
        """The input itself, compiled in the first way that gets it right."""
        bench, outcome = self._bench, self._outcome
        _log.info("compiling the plain program with %s", bench.backend.name)
        program = bench.checked(self._compile_plain()())
        for build in bench.backend.builds[1:]:
            if bench.fault(program, _LEEWAY * outcome.limit):
                program = bench.tried(self._optimizer.plain, build)
                self._is_plain_weaker = True
        if (
            outcome.limit / 2
            < (error := bench.error(program))
            <= _LEEWAY * outcome.limit
        ):
            outcome.limit = 2 * error
            outcome.notes.append(
                f"rounding alone moves the plain program's results by {error:.1e},"
                " so twice that was allowed"
            )
        return program

    def plain_fault(self) -> str:
        return self._fault(self._plain)

    def _require_right_plain(self) -> None:
        if fault := self.plain_fault():
            raise PlainIsWrong(fault)

    def _entry(self, left_out: Sequence[str], tuned: bool = False) -> Entry:
        start, optimizer = time.monotonic(), self._optimizer
        # The back end compiles what was chosen while NumPy validates it.
        previews = functools.partial(self._started, left_out=left_out)
        is_early = optimizer.has_kernels(left_out)
        result = optimizer(left_out, tuned, previews if is_early else None)
        program = self._compiled(result, left_out)
        self._effort = time.monotonic() - start
        return Entry(result, program, (*left_out,), tuned)

    def _trial(self, left_out: Sequence[str], tuned: bool = False) -> Entry:
        """An entry that only the back end checks."""
        result = self._optimizer(left_out, tuned, validate=False)
        return Entry(result, self._compiled(result, left_out), (*left_out,), tuned)

    def _started(
        self,
        graphs: Mapping[str, Graph],
        left_out: Collection[str],
        written: Document | None = None,
    ) -> Pending:
        """Many choices of rules give one program, which is compiled once."""
        bench, has_kernels = self._bench, self._optimizer.has_kernels(left_out)
        if (key := (has_kernels, *map(_identity, graphs.values()))) not in self._probed:
            _log.info("compiling with %s", bench.backend.name)
            listing = Listing()
            try:
                if has_kernels or not written:
                    written = self._optimizer.written(graphs, left_out, listing)
                pending = bench.started(written)
            except Error as error:
                pending = bench.refused(error)
            # Each holds its weights, and only neighbouring choices tend to agree.
            self._probed = dict([*self._probed.items()][-2:])
            self._probed[key] = functools.cache(
                lambda: replace(bench.checked(pending()), listing=listing)
            )
        return self._probed[key]

    def _compiled(self, result: Result, left_out: Collection[str]) -> Executable:
        return self._started(result._chosen, left_out, result.module._document)()

    def _righted(self, first: Entry) -> Entry:
        """Leave out rules until the back end gets the program right, if it ever does."""

        def fault(entry: Entry) -> str:
            if (
                self._fault(entry.program)
                and self._bench.error(entry.program) < math.inf
            ):
                self.plain_fault()  # it shows how far rounding alone moves the results
            return self._fault(entry.program)

        def suspects(entry: Entry) -> Sequence[str]:
            if self._optimizer.recorded:
                self._require_right_plain()  # an op is at fault, and no rule
            if len(entry.left_out) >= _MOST_CULPRITS:
                return []
            return self._optimizer.suspects(entry.result, entry.left_out)

        entry, faults = retreat(first, fault, suspects, self._entry, self._trial)
        self._outcome.faults += (f"left out {n}: {why}" for n, why in faults.items())
        return entry

    def _fastest(self, entry: Entry) -> Entry:
        bench, outcome = self._bench, self._outcome
        if outcome.is_plain:
            outcome.before = outcome.after = bench.timed(self._plain)[0]
            return entry
        if fault := self._fault(self._plain):
            outcome.notes.append(f"the plain program was not timed: {fault}")
            outcome.after = bench.timed(entry.program)[0]
            return entry
        before, after = bench.timed(self._plain, entry.program)
        # Estimates are for one thread, and for an assumed size where it is dynamic.
        late = bench.subject.is_static and after > _SURPRISE * entry.result.cost_after
        if (late or after > before) and self._optimizer.can_tune:
            entry, before, after = self._with_measured_layers(entry, before, after)
        while after > _SLOWER * before and len(entry.left_out) < _MOST_CULPRITS:
            found = self._without_slow_rule(entry, after / before)
            if found is None:
                break
            entry = found
            before, after = bench.timed(self._plain, entry.program)
        outcome.before, outcome.after = before, min(before, after)
        if self._is_plain_weaker and after <= before:
            outcome.before = None
            outcome.notes.append(
                f"there is no speed-up to give: {bench.backend.name} refuses the plain program"
                f" or gets it wrong, but for {bench.backend.slower}. Over that, it is"
                f" {before / after:.2f}x"
            )
        if after > before:
            outcome.is_plain = True
            names = dict.fromkeys(n for r in entry.result.rewrites for n in r.rules)
            outcome.notes.append(
                f"left out {', '.join(names) or 'all rewrites'}, and kept the plain program:"
                f" eqsat's took {after / before:.2f} times as long, measured"
            )
        return entry

    def _with_measured_layers(
        self, entry: Entry, before: float, after: float
    ) -> tuple[Entry, float, float]:
        result = self._optimizer.with_measured_layers(entry.left_out)
        program = self._compiled(result, entry.left_out) if result else entry.program
        if result is None or program is entry.program or self._fault(program):
            return entry, before, after
        before, old, new = self._bench.timed(self._plain, entry.program, program)
        if new >= old:
            return entry, before, old
        self._outcome.notes.append(
            "some layers took far longer than estimated, so their other forms were"
            f" measured, which made the program {old / new:.2f} times as fast"
        )
        return Entry(result, program, entry.left_out, True), before, new

    def _without_slow_rule(self, entry: Entry, ratio: float) -> Entry | None:
        suspects = self._optimizer.suspects(entry.result, entry.left_out)
        if self._effort * math.log2(2 + len(suspects)) > _PATIENCE:
            return None

        def is_slow(some: Sequence[str]) -> bool:
            left_out = [*entry.left_out, *suspects[len(some) :]]
            if self._fault(program := self._trial(left_out, entry.tuned).program):
                return True
            before, after = self._bench.timed(self._plain, program)
            return after / before > math.sqrt(ratio)

        name = culprit(suspects, is_slow)
        found = self._entry((*entry.left_out, name), entry.tuned) if name else None
        if found is None or self._fault(found.program):
            return None
        self._outcome.notes.append(
            f"left out {name}: with it the program took {ratio:.2f} times as long as the"
            " plain one, measured"
        )
        return found
