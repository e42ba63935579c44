"""Where programs are compiled on a back end, held to the model's results, and timed."""

from __future__ import annotations

import functools
import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from eqsat.compiling.subject import Reference, Subject
from eqsat.errors import Error
from eqsat.formats import Runtime
from eqsat.ir.types import Array
from eqsat.targets.backend import Backend, Build, Runner
from eqsat.tuning.timing import in_turn
from eqsat.validation.compare import error_between

if TYPE_CHECKING:
    from eqsat.module import Module

#: Two programs take turns for this many seconds, and at least this many times.
_SECONDS, _ROUNDS = 1.0, 7
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Executable:
    """A compiled program, and how it fared against the model."""

    path: Path
    run: Runner | None = None
    error: float = math.inf  #: the largest, over the largest expected value
    #: Why it could not be run, or else the inputs on which the error is largest.
    cause: str = ""


def _typed(run: Runner, dtypes: Sequence[np.dtype[np.generic]]) -> Runner:
    """A back end's integers have no sign, and its scalars no width."""

    def cast(x: Array, dtype: np.dtype[np.generic]) -> Array:
        return x.astype(dtype, copy=False) if x.dtype.kind in "iu" or not x.ndim else x

    return lambda inputs: list(
        itertools.starmap(cast, zip(run(inputs), dtypes, strict=True))
    )


class Bench:
    def __init__(
        self,
        subject: Subject,
        backend: Backend,
        threads: int,
        folder: Path,
        references: list[Reference],
    ) -> None:
        """Programs are timed on the first of the `references`, and checked on all."""
        self.subject, self.backend, self.threads = subject, backend, threads
        self.references, self._folder, self._numbers = (
            references,
            folder,
            itertools.count(),
        )

    def new_path(self) -> Path:
        return self._folder / f"program{next(self._numbers)}{self.backend.suffixes[0]}"

    def built(self, module: Module, build: Build | None = None) -> Executable:
        """Compile a module. It is yet to be `checked`."""
        path, first = self.new_path(), self.references[0]
        dtypes = {x.dtype for x in (*first.inputs, *(first.expected or ()))}
        try:
            (build or self.backend.builds[0])(module, path, dtypes)
        except Error as error:
            return Executable(path, cause=str(error))
        return Executable(path)

    def checked(self, program: Executable) -> Executable:
        """Run it on every reference. One with no expected results takes this program's."""
        if program.cause:
            return program
        errors = {}
        try:
            run = self.backend.load(program.path, self.subject.function, self.threads)
            if self.references[0].expected is not None:
                run = _typed(run, [x.dtype for x in self.references[0].expected])
            for i, (label, inputs, expected) in enumerate(self.references):
                _log.info("checking on %s: %s", self.backend.name, label)
                found = run(inputs)
                if expected is None:
                    self.references[i] = Reference(label, inputs, found)
                # A relaxed rule may spread a NaN that comes in. An infinity may be a mask.
                spreads = any(x.dtype.kind == "f" and np.isnan(x).any() for x in inputs)
                errors[label] = error_between(found, expected or found, spreads=spreads)
        except Error as error:
            return Executable(program.path, cause=str(error))
        worst = max(errors, key=errors.__getitem__)
        return Executable(program.path, run, errors[worst], worst)

    def fault(self, program: Executable, limit: float) -> str:
        """What is wrong with a checked program, if anything is."""
        if program.run is None:
            return program.cause
        if program.error <= limit:
            return ""
        size = f"by {program.error:.1e}, above the tolerance of {limit:.1e}"
        return (
            f"on {self.backend.name} it differs from {self.subject.judge}"
            f" {size if program.error < math.inf else 'outright'}, for {program.cause}"
        )

    def timed(self, *programs: Executable) -> list[float]:
        """The seconds of each, on the example."""
        _log.info("timing on %s", self.backend.name)
        inputs = self.references[0].inputs
        calls = [functools.partial(b.run, inputs) for b in programs if b.run]
        return in_turn(calls, _SECONDS, _ROUNDS)

    def beside(self, rival: Runtime, program: Executable) -> str:
        """How a program compares with the model on the runtime that it came for."""
        with rival.opened(optimized=True, threads=self.threads) as run:
            theirs, ours = self.timed(Executable(program.path, run), program)
        return (
            f"speed-up over the input on {rival.name}: {theirs / ours:.2f}x, measured"
        )
