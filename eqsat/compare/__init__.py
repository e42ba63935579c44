"""Runs a function before and after on the same inputs, and compares the results.

`reference` compares whole functions as they are written, and `places` compares terms
where they were rewritten. Both take their `inputs` from the same families, run them on
the plain `evaluator`, and ask `margin` whether a difference is a fault.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eqsat.compare.comparison import SECONDS, Blocks, Comparison, with_places
from eqsat.compare.graphs import GraphValidator
from eqsat.compare.inputs import Trial
from eqsat.compare.margin import Margin, graph_limit
from eqsat.compare.probe import Probe
from eqsat.compare.reference import Difference, Reference
from eqsat.compare.runtimes import RuntimeValidator
from eqsat.compare.subject import Subject, limit_for, outputs_of
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error, Unsupported
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.module import Module
from eqsat.targets.numpy.lowering import Program
from eqsat.targets.numpy.lowering.arguments import accept

__all__ = ["Comparison", "Validator", "limit_for", "outputs_of", "samples"]

_log = logging.getLogger(__name__)


def validator_for(module: Module, numerics: Numerics, inputs: Any) -> AnyValidator:
    if only := module._document.function:
        return GraphValidator(module._document.read()[only], numerics, inputs)
    if module._document.runtime:
        return RuntimeValidator(module._document, numerics, inputs)
    return Validator(module._program, numerics, inputs)


def limit_in(module: Module, function: str, numerics: Numerics) -> float:
    """The error that the results of one of a module's functions may have."""
    if module._document.runtime or module._document.function:
        return graph_limit(module._document.read()[function], numerics)
    return limit_for(module._program.entry(function), numerics)


def samples(program: Program, name: str) -> list[tuple[Sequence[Array], list[Array]]]:
    """Ordinary inputs that a function runs on, with its outputs; or else an `Error`."""
    subject, probe = Subject(program, name), Probe(SECONDS)
    found = subject.inputs().ordinary(lambda t: subject.run(t.arrays, probe), probe)
    return [(trial.arrays, outputs) for trial, outputs in found]


class Validator:
    """Holds the input's results, so that each attempt runs only the output."""

    def __init__(
        self,
        program: Program,
        numerics: Numerics,
        inputs: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self._program, self._numerics = program, numerics
        self._references: dict[str, Reference | Error] = {}
        self._given: dict[str, dict[Value, Array]] = {}
        if inputs is not None and not isinstance(inputs, Mapping):
            inputs = {program.name_of(None): inputs}
        for name, given in (inputs or {}).items():
            subject = Subject(program, name)
            try:
                arrays = accept(
                    subject.op, [given] if isinstance(given, np.ndarray) else given
                )
                self._given[name] = dict(zip(subject.arguments, arrays, strict=True))
                self._references[name] = reference = self._reference(subject)
                reference.add(Trial(arrays))
            except Unsupported as error:
                self._references[name] = error

    def _reference(self, subject: Subject) -> Reference:
        limit = limit_for(subject.op, self._numerics)
        return Reference(subject, Margin(self._numerics, limit))

    def compare(self, name: str, other: Program, blocks: Blocks = ()) -> Comparison:
        _log.info("validating @%s", name)
        whole = self._whole(name, Subject(other, name))
        reference = self._references[name]
        once = isinstance(reference, Reference) and len(reference) == 1
        given = self._given.get(name)
        return with_places(
            whole, blocks, self._numerics, given, once and not whole.note
        )

    def check(self, name: str, output: Module, blocks: Blocks = ()) -> Comparison:
        """`compare`, for a module in the format of the input."""
        return self.compare(name, output._program, blocks)

    def _whole(self, name: str, other: Subject) -> Comparison:
        if name not in self._references:
            try:
                self._references[name] = made = self._reference(
                    Subject(self._program, name)
                )
                made.generate(SECONDS)
            except Error as error:
                self._references[name] = error
        reference = self._references[name]
        try:
            if isinstance(reference, Error):
                raise Unsupported(reference)
            found = reference.against(other)
            if not isinstance(found, Difference) and (
                why := reference.blind_spot(other)
            ):
                raise Unsupported(why)
        except Unsupported as error:
            return Comparison(note=f"not validated: @{name}: {error}")
        if isinstance(found, Difference):
            return Comparison(found.error, f"validation failed: {found.cause}")
        return Comparison(found)


AnyValidator = Validator | RuntimeValidator | GraphValidator
