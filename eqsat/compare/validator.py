"""Holds a rewritten function to its input: as a whole, and at each rewritten place."""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from eqsat.compare.inputs import Trial
from eqsat.compare.margin import Margin
from eqsat.compare.places import Places
from eqsat.compare.probe import SECONDS
from eqsat.compare.reference import Difference, Reference
from eqsat.compare.runnable import Runnable
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error, Unsupported
from eqsat.ir.graph import Graph
from eqsat.ir.types import Array
from eqsat.ir.value import Value

#: The blocks of the input, each with the new terms for its own.
Blocks = Sequence[tuple[Graph, Mapping[Value, Value]]]
_log = logging.getLogger(__name__)


class Functions(Protocol):
    """What is needed of a `Module`."""

    def _runnable(self, function: str | None) -> Runnable: ...


class Comparison(NamedTuple):
    error: float | None = None  #: None where the function was not validated
    fault: str = ""  #: why the result is wrong
    note: str = ""  #: why it was not validated


class Validator:
    """Holds the input's results, so that each attempt runs only the output."""

    def __init__(
        self, module: Functions, numerics: Numerics, inputs: Any = None
    ) -> None:
        """`inputs` are a function's, or those of several by their names."""
        self._function, self._numerics = functools.cache(module._runnable), numerics
        self._references: dict[str, Reference | Error] = {}
        self._given: dict[str, list[Any]] = {}
        if not isinstance(inputs, Mapping):
            inputs = {} if inputs is None else {None: inputs}
        for name, given in inputs.items():
            function = self._function(module._runnable(name).name)
            arrays = [given] if isinstance(given, np.ndarray) else given
            try:
                self._given[function.name] = function.accept(arrays)
            except Unsupported as error:
                self._references[function.name] = error
            if (
                not function.is_vouched_for
            ):  # so inputs that do not suit are refused at once
                self._reference(function.name, {})

    def compare(self, name: str, output: Functions, blocks: Blocks = ()) -> Comparison:
        _log.info("validating @%s", name)
        changed = [b for block in blocks if (b := Places(*block, self._numerics))]
        # The places compute most of the input on their way, which is then not done again.
        is_first = name in self._given and name not in self._references
        early = self._at_places(name, changed) if is_first else None
        reference = self._reference(name, changed[0].known if changed else {})
        whole = self._whole(name, reference, output._runnable(name))
        if whole.fault:
            return whole
        once = isinstance(reference, Reference) and len(reference) == 1
        places = early or self._at_places(name, changed, once and not whole.note)
        if whole.note and places.note:
            return Comparison(note=f"{whole.note}; {places.note}")
        return places if places.fault else whole

    def _reference(self, name: str, known: Mapping[Value, Array]) -> Reference | Error:
        if name not in self._references:
            function, numerics = self._function(name), self._numerics
            try:
                made = Reference(function, Margin(numerics, function.limit(numerics)))
                if name in self._given:
                    made.add(Trial(self._given[name]), known)
                else:
                    made.generate(SECONDS)
                self._references[name] = made
            except Error as error:
                is_unfit = name in self._given and not function.is_vouched_for
                if is_unfit and not isinstance(error, Unsupported):
                    raise
                self._references[name] = error
        return self._references[name]

    def _whole(
        self, name: str, reference: Reference | Error, other: Runnable
    ) -> Comparison:
        try:
            if isinstance(reference, Error):
                raise Unsupported(reference)
            found = reference.against(other)
            if isinstance(found, Difference):
                return Comparison(found.error, f"validation failed: {found.cause}")
            if why := reference.blind_spot(other):
                raise Unsupported(why)
        except Unsupported as error:
            return Comparison(note=f"not validated: @{name}: {error}")
        return Comparison(found)

    def _at_places(
        self, name: str, changed: Sequence[Places], once: bool = False
    ) -> Comparison:
        """A fault, or else a note of how many were compared. See `Places.compare`."""
        given, count, worst = None, 0, 0.0
        if name in self._given:
            arguments = self._function(name).arguments
            given = dict(zip(arguments, self._given[name], strict=True))
        for block in changed:
            try:
                found = block.compare(given, SECONDS / len(changed), once)
            except Error:
                continue
            if found.fault:
                return Comparison(found.error, f"validation failed: {found.fault}")
            count, worst = count + len(block), max(worst, found.error)
        parts = f"{count} of {sum(map(len, changed))} rewritten places"
        note = f"{parts} were compared on their own (error {worst:.1e})"
        return Comparison(note=note if count else "")
