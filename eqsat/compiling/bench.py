"""Where programs are compiled on a back end, held to the model's results, and timed."""

from __future__ import annotations

import functools
import itertools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from eqsat.compare import variants
from eqsat.compare.arrays import error_between
from eqsat.compare.flips import Flips
from eqsat.compare.runnable import Runnable
from eqsat.compiling.kernels import Listing
from eqsat.compiling.subject import Reference, Subject
from eqsat.errors import Error
from eqsat.formats import Document, Plan, Runtime
from eqsat.formats.graph.parts import linked
from eqsat.ir.graph import Graph
from eqsat.ir.types import Array
from eqsat.loader.programs import typed
from eqsat.ops.constants import forget_folded
from eqsat.targets.backend import Backend, Build, Runner
from eqsat.tuning.timing import in_turn

#: Two programs take turns for this many seconds, and at least this many times.
_SECONDS, _ROUNDS = 1.0, 7
#: So many times, inputs that a program fails on are moved by their last bits.
_NUDGES = 3
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Executable:
    """A compiled program, and how it fared against the model."""

    path: Path
    #: For a program in parts, with a graph that has its foreign ops.
    plan: tuple[Plan, Graph] | None = None
    run: Runner | None = None
    #: For each reference's label: the largest error, over the largest expected value.
    errors: Mapping[str, float] = field(default_factory=dict)
    refusal: str = ""  #: why it could not be run
    listing: Listing = field(default_factory=Listing)


#: Waits for a program that is being compiled.
Pending = Callable[[], Executable]


@dataclass(frozen=True)
class _Typed:
    bare: Runner
    dtypes: Sequence[np.dtype[np.generic]]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return typed(self.bare(inputs), self.dtypes)


class Bench:
    def __init__(
        self,
        subject: Subject,
        backend: Backend,
        threads: int,
        folder: Path,
        references: list[Reference],
        function: Callable[[], Runnable],
    ) -> None:
        """Programs are timed on the first of the `references`, and checked on all.

        `function` gives the model as eqsat's evaluator runs it.
        """
        self.subject, self.backend, self.threads = subject, backend, threads
        self.references, self._given = references, len(references)
        self._folder, self._numbers = folder, itertools.count()
        self._steady: set[str] = set()
        self._flips = functools.cache(lambda: Flips(function()))
        self._pool = futures.ThreadPoolExecutor(2)
        self._builds: list[futures.Future[Executable]] = []

    def new_path(self) -> Path:
        return self._folder / f"program{next(self._numbers)}{self.backend.suffixes[0]}"

    def started(self, document: Document, build: Build | None = None) -> Pending:
        """Write a document, and compile it meanwhile. It is then yet to be `checked`."""
        program = Executable(self.new_path())
        try:
            self.backend.write(document, program.path)
        except Error as error:
            return self.refused(error)
        if plan := document.plan:
            program = replace(program, plan=(plan, document.read()[document.function]))

        def built() -> Executable:
            try:
                (build or self.backend.builds[0])(program.path)
            except Error as error:
                return Executable(program.path, refusal=str(error))
            return program

        self._builds.append(future := self._pool.submit(built))
        return future.result

    def refused(self, error: Error) -> Pending:
        return functools.partial(Executable, self.new_path(), refusal=str(error))

    def tried(self, document: Document, build: Build | None = None) -> Executable:
        """A document, compiled and `checked`."""
        return self.checked(self.started(document, build)())

    def close(self) -> None:
        """A compiler that still runs ends with the folder."""
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _loaded(self, program: Executable) -> Runner:
        def load(function: str) -> Runner:
            return self.backend.load(program.path, function, self.threads)

        run = (
            linked(*program.plan, load) if program.plan else load(self.subject.function)
        )
        expected = self.references[0].expected
        return run if expected is None else _Typed(run, [x.dtype for x in expected])

    def checked(self, program: Executable) -> Executable:
        """Run it on every reference. One with no expected results takes this program's."""
        if program.refusal:
            return program
        errors = {}
        forget_folded()  # the program has them now, and is about to load its own
        try:
            run = self._loaded(program)
            for i, (label, inputs, expected) in enumerate(self.references):
                _log.info("checking on %s: %s", self.backend.name, label)
                found = run(inputs)
                if expected is None:
                    self.references[i] = Reference(label, inputs, found)
                errors[label] = error_between(found, expected or found)
        except Error as error:
            return Executable(program.path, refusal=str(error))
        return replace(program, run=run, errors=errors)

    def error(self, program: Executable) -> float:
        """The largest error of a checked program."""
        return max(program.errors.get(each.label, math.inf) for each in self.references)

    def fault(self, program: Executable, limit: float) -> str:
        """What is wrong with a checked program, if anything is."""
        if program.run is None:
            return program.refusal
        wrong = [
            each
            for each in self.references
            if program.errors[each.label] > limit
            and not self._has_flipped(program.run, each, limit)
        ]
        made_up = {each.label for each in self.references[self._given :]}
        unsteady = {
            x.label
            for x in wrong
            if x.label in made_up and not self._is_steady(x, limit)
        }
        self.references[:] = [x for x in self.references if x.label not in unsteady]
        labels = [x.label for x in wrong if x.label not in unsteady]
        if not labels:
            return ""
        error = program.errors[worst := max(labels, key=program.errors.__getitem__)]
        size = f"by {error:.1e}, above the tolerance of {limit:.1e}"
        return (
            f"on {self.backend.name} it differs from {self.subject.judge}"
            f" {size if error < math.inf else 'outright'}, for {worst}"
        )

    def _has_flipped(self, run: Runner, reference: Reference, limit: float) -> bool:
        """Whether roundings to whole numbers account for a program's error."""
        label, inputs, expected = reference
        try:
            flips = self._flips()
            return bool(flips.terms) and flips.explain(
                label, inputs, run(inputs), expected or (), limit
            )
        except Error:  # the evaluator cannot run it
            return False

    def _is_steady(self, reference: Reference, limit: float) -> bool:
        """Whether made-up inputs can tell right from wrong.

        They cannot where their own last bits move the model's results past the limit.
        """
        rng = np.random.default_rng(0)
        for _ in range(_NUDGES * (reference.label not in self._steady)):
            inputs = [variants.nudged(x, rng) for x in reference.inputs]
            try:
                found = self.subject.reference(reference.label, inputs).expected
            except Error:
                return False
            if found and error_between(found, reference.expected or ()) > limit:
                return False
        self._steady.add(reference.label)
        return True

    def timed(self, *programs: Executable) -> list[float]:
        """The seconds of each, on the example."""
        futures.wait(self._builds)
        _log.info("timing on %s", self.backend.name)
        inputs = self.references[0].inputs
        calls = [functools.partial(b.run, inputs) for b in programs if b.run]
        return in_turn(calls, _SECONDS, _ROUNDS)

    def beside(self, rival: Runtime, program: Executable) -> str:
        """How a program compares with the model on the runtime that it came for."""
        with rival.opened(optimized=True, threads=self.threads) as run:
            theirs, ours = self.timed(Executable(program.path, run=run), program)
        return (
            f"speed-up over the input on {rival.name}: {theirs / ours:.2f}x, measured"
        )
