"""Runs a function before and after on the same inputs, and compares the results.

`reference` compares whole functions as they are written, and `places` compares terms
where they were rewritten. Both take their `inputs` from the same families, run them on
the plain `evaluator`, and ask `margin` whether a difference is a fault.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error, Unsupported
from eqsat.ir.graph import Graph
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.module import Module
from eqsat.targets.numpy.lowering import Program
from eqsat.targets.numpy.lowering.arguments import accept
from eqsat.validation.inputs import Trial
from eqsat.validation.margin import Margin
from eqsat.validation.places import Finding, Places
from eqsat.validation.probe import Probe
from eqsat.validation.reference import Difference, Reference
from eqsat.validation.subject import Subject, limit_for, outputs_of

__all__ = ["Comparison", "Validator", "limit_for", "outputs_of", "samples"]

#: The estimated seconds for which a function is run on one input after another.
_SECONDS = 0.1
_log = logging.getLogger(__name__)


class Comparison(NamedTuple):
    error: float | None = None  #: None where the function was not validated
    fault: str = ""  #: why the result is wrong
    note: str = ""  #: why it was not validated


def samples(program: Program, name: str) -> list[tuple[Sequence[Array], list[Array]]]:
    """Ordinary inputs that a function runs on, with its outputs; or else an `Error`."""
    subject, probe = Subject(program, name), Probe(_SECONDS)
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

    def compare(
        self,
        name: str,
        other: Program,
        blocks: Sequence[tuple[Graph, Mapping[Value, Value]]] = (),
    ) -> Comparison:
        """`blocks` are those of the input, each with the new terms for its own."""
        _log.info("validating @%s", name)
        return self._with_places(name, self._whole(name, Subject(other, name)), blocks)

    def check(
        self,
        name: str,
        output: Module,
        blocks: Sequence[tuple[Graph, Mapping[Value, Value]]] = (),
    ) -> Comparison:
        """`compare`, for a module in the format of the input."""
        return self.compare(name, output._program, blocks)

    def _with_places(
        self,
        name: str,
        whole: Comparison,
        blocks: Sequence[tuple[Graph, Mapping[Value, Value]]],
    ) -> Comparison:
        if whole.fault:
            return whole
        changed = [b for block in blocks if (b := Places(*block, self._numerics))]
        findings: list[tuple[int, Finding]] = []
        reference, given = self._references.get(name), self._given.get(name)
        once = (
            not whole.note and isinstance(reference, Reference) and len(reference) == 1
        )
        for block in changed:
            try:
                found = block.compare(given, _SECONDS / len(changed), once)
            except Error:
                continue
            if found.fault:
                return Comparison(found.error, f"validation failed: {found.fault}")
            findings.append((len(block), found))
        if not (whole.note and findings):
            return whole
        count, total = sum(n for n, _ in findings), sum(map(len, changed))
        worst = max(found.error for _, found in findings)
        parts = f"{count} of {total} rewritten places were compared on their own"
        return Comparison(note=f"{whole.note}; {parts} (error {worst:.1e})")

    def _whole(self, name: str, other: Subject) -> Comparison:
        if name not in self._references:
            try:
                self._references[name] = made = self._reference(
                    Subject(self._program, name)
                )
                made.generate(_SECONDS)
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
