"""Runs a function before and after on the same inputs, and compares the results."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat.egraph.numerics import Numerics, narrowest
from eqsat.errors import Error, Unsupported
from eqsat.formats.mlir.program import Operation
from eqsat.ir.types import Array
from eqsat.targets.numpy.lowering import Program
from eqsat.targets.numpy.lowering.program import TooManySteps
from eqsat.validation.compare import error_between
from eqsat.validation.evaluator import Evaluator
from eqsat.validation.inputs import check_size, trials

#: Loop iterations and calls, past which a function is not validated.
MAX_STEPS = 200_000
#: How many sizes are tried, where some are dynamic.
SAMPLES = 3
_log = logging.getLogger(__name__)
_SUMS = re.compile(r"conv|matmul|reduce_(sum|product)|avg_pool|softmax|fft|winograd")


class Comparison(NamedTuple):
    error: float | None = None  #: None where nothing could be compared
    fault: str = ""  #: why the result is wrong
    note: str = ""  #: why it was not validated


class Sample(NamedTuple):
    inputs: Sequence[Any]
    outputs: list[Array]


def outputs_of(
    program: Program,
    name: str,
    inputs: Sequence[Any],
    max_steps: int | None = MAX_STEPS,
) -> list[Array]:
    """A function's results, then its memref arguments. The inputs are not changed."""
    kinds = [ssa.type.kind for ssa in program.entry(name).body.arguments]
    written = [i for i, kind in enumerate(kinds) if kind == "memref"]
    arguments = [np.array(x) if i in written else x for i, x in enumerate(inputs)]
    results = program.run(name, arguments, max_steps, Evaluator())
    return [*results, *(arguments[i] for i in written)]


def samples(program: Program, name: str) -> list[Sample]:
    """Seeded inputs that the function runs on. Raises the `Error` if there are none."""
    function = program.entry(name)
    check_size(function)
    errors: list[Error] = []

    def first_of(candidates: Iterator[list[Array]]) -> Sample | None:
        for inputs in candidates:
            try:
                return Sample(inputs, outputs_of(program, name, inputs))
            except (Unsupported, TooManySteps):
                raise
            except Error as error:
                errors.append(error)
        return None

    found = list(
        itertools.islice(filter(None, map(first_of, trials(function))), SAMPLES)
    )
    if not found:
        raise Error(f"no generated input suits it; give your own ({errors[0]})")
    return found


def limit_for(function: Operation, numerics: Numerics) -> float:
    """The error that a function's results may have."""
    ops = list(function.walk())
    types = {v.type for op in ops for v in (*op.operands, *op.results)}
    element = narrowest(t.element for t in types if t.element)
    if element and numerics.exact and any(map(_sums, ops)):
        # NumPy orders a sum by memory layout, which even exact rules may change.
        return min(64 * element.epsilon, Numerics().limit(element))
    return numerics.limit(element)


def _sums(op: Operation) -> bool:
    maps = op.indexing_maps
    return bool(maps[-1].permutation is None if maps else _SUMS.search(op.name))


class Validator:
    """Holds the input's results, so that each attempt runs only the output."""

    def __init__(
        self,
        program: Program,
        numerics: Numerics,
        inputs: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self._program, self._numerics = (program := program.plain), numerics
        self._samples: dict[str, list[Sample] | Error] = {}
        if inputs is not None and not isinstance(inputs, Mapping):
            inputs = {program.name_of(None): inputs}
        for name, given in (inputs or {}).items():
            arrays = [given] if isinstance(given, np.ndarray) else given
            try:
                self._samples[name] = [
                    Sample(arrays, outputs_of(program, name, arrays))
                ]
            except (Unsupported, TooManySteps) as error:
                self._samples[name] = error

    def compare(self, name: str, other: Program) -> Comparison:
        _log.info("validating @%s", name)
        if name not in self._samples:
            try:
                self._samples[name] = samples(self._program, name)
            except Error as error:
                self._samples[name] = error
        found = self._samples[name]
        if isinstance(found, Error):
            return Comparison(note=f"not validated: @{name}: {found}")
        limit, worst = limit_for(self._program.entry(name), self._numerics), 0.0
        for inputs, expected in found:
            try:
                actual = outputs_of(other.plain, name, inputs)
            except (Unsupported, TooManySteps) as error:
                return Comparison(note=f"not validated: @{name}: {error}")
            except Error as error:
                return Comparison(fault=f"validation failed: {error}")
            spreads = not self._numerics.exact and not all(
                np.isfinite(x).all() for x in inputs
            )
            bitwise = self._numerics.exact and not limit
            worst = max(worst, error_between(actual, expected, bitwise, spreads))
        if worst > limit:
            return Comparison(
                worst, f"validation failed: error {worst:.1e} is above {limit:.1e}"
            )
        return Comparison(worst)
