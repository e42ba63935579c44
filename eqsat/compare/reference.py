"""A function's results on many inputs, for other versions of it to be held to."""

from __future__ import annotations

import contextlib
import functools
import itertools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat.compare.evaluator import Evaluator
from eqsat.compare.inputs import Trial
from eqsat.compare.margin import Margin
from eqsat.compare.noise import unshared
from eqsat.compare.probe import Probe
from eqsat.compare.runnable import Runnable
from eqsat.errors import Error, Unsupported
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import leaf

#: While some result has shown nothing, the search for inputs may take this much longer.
_PERSISTENCE = 4


class Difference(NamedTuple):
    inputs: Sequence[Any]
    cause: str
    error: float | None = None
    #: Which output differs, what it should be, and what it is.
    outputs: tuple[int, Array, Array] | None = None


class _Seen:
    """What one output has been. It tests something once it is seen to vary."""

    def __init__(self) -> None:
        self._runs = 0
        self._numbers: set[complex] = set()  #: each that once filled it
        self._patterns: set[int] = set()
        self._lone = self._empty = True

    def add(self, x: Array) -> None:
        finite = x[np.isfinite(x)]
        self._runs += 1
        self._empty &= not x.size
        self._lone &= x.size == 1 and x.dtype.kind in "iu"
        if finite.size and (finite == finite[0]).all():
            self._numbers.add(complex(finite[0]))
        elif finite.size:
            self._patterns.add(zlib.crc32(finite.view(np.uint8).data))

    def varies(self, between_runs: bool) -> bool:
        if self._empty or len(self._numbers) + len(self._patterns) > 1:
            return True
        if between_runs and self._runs > 1:
            return False
        # One run shows no change, but what saturates does so at a whole number.
        telling = (n if self._lone else n != round(n.real) for n in self._numbers)
        return bool(self._patterns) or any(telling)

    def __str__(self) -> str:
        if self._patterns or self._numbers:
            number = next((f"{n.real:g}" for n in self._numbers), "the same")
            return f"{number} wherever it was finite"
        return "NaN or infinite throughout"


class Reference:
    def __init__(self, function: Runnable, margin: Margin) -> None:
        self._function, self._margin = function, margin
        self._samples: list[tuple[Trial, list[Array]]] = []
        self._seen: list[_Seen] = []
        self.seconds = 0.0  #: the estimate for the first run

    def __len__(self) -> int:
        return len(self._samples)

    def add(self, trial: Trial, known: Mapping[Value, Array] | None = None) -> None:
        """Run on given inputs, for which some terms may be `known` already."""
        function, probe = self._function, Probe()
        probe.known.update(known or {})
        with function.opened(self._margin.numerics.exact):
            self._keep(trial, function.run(trial.arrays, probe), probe)
            if not function.is_evaluated:  # so no place is compared at another size
                with contextlib.suppress(Error):
                    inputs = function.inputs()
                    more = inputs.ordinary(
                        lambda t: function.run(t.arrays, probe), probe
                    )
                    for sample in itertools.islice(more, 2 if inputs.is_dynamic else 0):
                        self._keep(*sample, probe)

    def generate(self, seconds: float, also: Sequence[Value] = ()) -> None:
        """Run on one family after another, for about this long. Raises if none suits."""
        function, probe = self._function, Probe(seconds)
        with function.opened(self._margin.numerics.exact):
            inputs = function.inputs(self._margin.bitwise, also)
            bold = [inputs.bold] if function.is_evaluated else []
            for trials in (inputs.ordinary, *bold):
                for sample in trials(lambda t: function.run(t.arrays, probe), probe):
                    self._keep(*sample, probe)
                    longer = _PERSISTENCE * max(seconds, self.seconds)
                    probe.allowed = longer if self._blind() else seconds

    def _keep(self, trial: Trial, outputs: list[Array], probe: Probe) -> None:
        self.seconds = self.seconds or probe.spent
        self._samples.append((trial, outputs))
        self._seen = self._seen or [_Seen() for _ in outputs]
        for seen, x in zip(self._seen, outputs, strict=False):
            seen.add(x)

    def against(self, other: Runnable) -> Difference | float:
        """The first difference, or else the largest error on inputs that are not bold."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(other.opened(self._margin.numerics.exact))
            except Error as cause:
                return Difference((), str(cause))
            return self._against(other)

    @np.errstate(all="ignore")
    def _against(self, other: Runnable) -> Difference | float:
        margin, evaluate, worst = self._margin, Evaluator(), 0.0
        own = functools.cache(lambda: self._own(other))
        for trial, expected in self._samples:
            try:
                actual = other.run(trial.arrays, evaluate)
            except Error as cause:
                # The evaluator may lack an op, but a runtime must take what is written for it.
                if isinstance(cause, Unsupported) and other.is_evaluated:
                    raise
                return Difference(trial.arrays, str(cause))
            if len(actual) != len(expected):
                counts = f"it gives {len(actual)} results, not {len(expected)}"
                return Difference(trial.arrays, counts)
            for i, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
                error = margin.error(got, wanted, trial)
                rerun = functools.partial(self._output, i, trial)
                if error <= margin.limit:
                    worst = worst if trial.bold else max(worst, error)
                elif not margin.excuses(got, wanted, trial, own(), rerun):
                    cause_ = margin.fault(error)
                    return Difference(trial.arrays, cause_, error, (i, wanted, got))
        return worst

    def _output(self, position: int, trial: Trial, evaluate: Evaluator) -> Array:
        return self._function.run(trial.arrays, evaluate)[position]

    def _own(self, other: Runnable) -> list[Value]:
        twins = list(zip(self._function.arguments, other.arguments, strict=False))
        return unshared(self._function.outline.terms, other.outline.terms, twins)

    @functools.cached_property
    def _open(self) -> list[int]:
        """The outputs that could differ on inputs that were not tried."""
        function, outputs = self._function, self._samples[0][1]
        terms, results, _ = function.outline
        # Integers have been tried from end to end, and no scale saturates them.
        if not function.arguments or (
            terms and all(t.element.is_integer for t in terms)
        ):
            return []
        fixed = [
            i
            for i, result in enumerate(results)
            if not any(t.op is leaf for t in postorder([result], constants=False))
        ]
        return [i for i in range(len(outputs)) if i not in fixed]

    def _blind(self) -> list[int]:
        # Without terms, an output that stays as it is may be a constant.
        between_runs = self._function.is_evaluated
        blind = [i for i in self._open if not self._seen[i].varies(between_runs)]
        if len(blind) == len(self._open):
            return blind
        # Beside results that vary, a mask or a count may well stay as it is.
        return [i for i in blind if self._samples[0][1][i].dtype.kind not in "biu"]

    def blind_spot(self, other: Runnable) -> str:
        """Why agreeing with `other` shows nothing about some output, if that is so."""
        blind, pair = self._blind(), (self._function, other)
        if blind and (results := self._function.outline.results):
            twins = list(zip(*(each.arguments for each in pair), strict=False))
            for i in list(blind):  # one that both compute in one way needs no test
                if i < min(len(results), len(other.outline.results)):
                    roots = ([each.outline.results[i]] for each in pair)
                    mine, theirs = (postorder(r, constants=False) for r in roots)
                    if not unshared(mine, theirs, twins) and not unshared(
                        theirs, mine, twins
                    ):
                        blind.remove(i)
        if not blind:
            return ""
        tried = "the inputs" if len(self) == 1 else f"all {len(self)} sets of inputs"
        return f"on {tried}, output {blind[0]} was {self._seen[blind[0]]}, which tests nothing"
