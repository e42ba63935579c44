"""Compares whole programs on their format's runtime, which has ops that eqsat lacks."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eqsat.compare.arrays import error_between
from eqsat.compare.comparison import Blocks, Comparison, with_places
from eqsat.compare.inputs import SIZES
from eqsat.compare.margin import Margin, graph_limit
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error, Unsupported
from eqsat.formats import Document, Runtime
from eqsat.ir.types import Array
from eqsat.module import Module

Sample = tuple[Sequence[Any], list[Any]]


def _flat(outputs: Any) -> Iterator[Array]:
    """The arrays within results, which may be sequences, maps or missing."""
    if isinstance(outputs, Mapping):
        outputs = [*outputs, *outputs.values()]
    if isinstance(outputs, list):
        yield np.array(len(outputs))
        for each in outputs:
            yield from _flat(each)
    elif (array := np.asarray(outputs)).dtype.kind in "OSU":
        yield np.frombuffer(repr(array.tolist()).encode(), np.uint8)
    else:
        yield array


class RuntimeValidator:
    def __init__(self, document: Document, numerics: Numerics, inputs: Any) -> None:
        assert document.runtime
        self._document, self._runtime = document, document.runtime
        self._numerics, self._inputs = numerics, self._runtime.example(inputs)
        # The runtime's own rewrites round otherwise, and may differ between the two.
        self._optimized = not numerics.exact
        self._samples: list[Sample] | Error | None = None

    def check(self, name: str, output: Module, blocks: Blocks = ()) -> Comparison:
        graph, given = blocks[0][0] if blocks else self._document.read()[name], None
        if self._inputs is not None:
            given = dict(zip(graph.inputs, self._inputs, strict=True))
        assert output._document.runtime
        margin = Margin(self._numerics, graph_limit(graph, self._numerics))
        whole = self._against(name, output._document.runtime, margin)
        return with_places(whole, blocks, self._numerics, given)

    def _expected(self) -> list[Sample] | Error:
        runtime = self._runtime
        try:
            with runtime.opened(self._optimized) as run:
                more = runtime.generated(run)
                if self._inputs is None:
                    return [*itertools.islice(more, SIZES)]
                samples: list[Sample] = [(self._inputs, run(self._inputs))]
                with contextlib.suppress(Error):
                    samples += itertools.islice(more, 2 * runtime.is_dynamic)
                return samples
        except Error as error:
            if self._inputs is None or isinstance(error, Unsupported):
                return error
            raise Error(f"{self._document.name}: {error}") from None

    def _against(self, name: str, other: Runtime, margin: Margin) -> Comparison:
        self._samples = samples = self._samples or self._expected()
        if isinstance(samples, Error):
            return Comparison(note=f"not validated: @{name}: {samples}")
        worst, shown = 0.0, False
        try:
            with other.opened(self._optimized) as run:
                for inputs, outputs in samples:
                    expected, actual = [*_flat(outputs)], [*_flat(run(inputs))]
                    floats = [x for x in _flat([*inputs]) if x.dtype.kind == "f"]
                    spreads = not all(np.isfinite(x).all() for x in floats)
                    spreads &= not self._numerics.exact
                    error = error_between(actual, expected, margin.bitwise, spreads)
                    worst = max(worst, error)
                    shown |= all(np.isfinite(x).any() or not x.size for x in expected)
        except Error as error:
            return Comparison(fault=f"validation failed: {error}")
        if worst > margin.limit:
            return Comparison(worst, f"validation failed: {margin.fault(worst)}")
        if not shown:
            cause = "an output was NaN or infinite throughout, which tests nothing"
            return Comparison(note=f"not validated: @{name}: {cause}")
        return Comparison(worst)
