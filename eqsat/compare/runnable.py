"""One function of a program, with a way to run it and to make up inputs for it."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Sequence
from typing import Any

from eqsat.compare.evaluator import Evaluator
from eqsat.compare.inputs import Inputs
from eqsat.compare.probe import Probe
from eqsat.egraph.numerics import Numerics
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.targets.numpy.lowering.program import Outline


class Runnable(abc.ABC):
    name: str
    #: Whether eqsat's evaluator runs it. Another runtime shows no terms, so nothing tells
    #: which odd inputs are valid, or how far rounding alone moves its results.
    is_evaluated = True
    #: Whether its example is known to suit it, since its framework has run that.
    is_vouched_for = False

    @property
    @abc.abstractmethod
    def arguments(self) -> Sequence[Value]:
        """Its inputs, as the leaves that its format's reader makes of them."""

    @property
    @abc.abstractmethod
    def outline(self) -> Outline:
        """What it computes. Raises `Unsupported` if it cannot be run."""

    @abc.abstractmethod
    def limit(self, numerics: Numerics) -> float:
        """The error that its results may have."""

    @abc.abstractmethod
    def accept(self, given: Sequence[Any]) -> list[Any]:
        """A user's inputs as `run` takes them, or else an `Error`."""

    @abc.abstractmethod
    def run(self, inputs: Sequence[Any], evaluate: Evaluator) -> list[Array]:
        """Its outputs, while it is `opened`. The inputs are not changed."""

    def opened(self, exact: bool = True) -> contextlib.AbstractContextManager[Any]:
        """Unless it must be `exact`, a runtime may rewrite it as it would in use."""
        return contextlib.nullcontext()

    def inputs(self, bitwise: bool = False, also: Sequence[Value] = ()) -> Inputs:
        """Inputs that suit it, and that lie near the constants of `also` too."""
        terms, _, steered = self.outline
        return Inputs(self.arguments, terms, steered, bitwise, also=also)

    def samples(self) -> list[tuple[Sequence[Any], list[Array]]]:
        """Ordinary inputs that it runs on, with its outputs; or else an `Error`."""
        with self.opened():
            probe = Probe()
            found = self.inputs().ordinary(lambda t: self.run(t.arrays, probe), probe)
            return [(trial.arrays, outputs) for trial, outputs in found]
