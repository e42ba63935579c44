"""Runs a whole program on its format's runtime, which has ops that eqsat lacks."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eqsat.compare.arrays import errors_between, flattened
from eqsat.compare.evaluator import Evaluator
from eqsat.compare.inputs import UNSEEN, Inputs
from eqsat.compare.margin import graph_limit
from eqsat.compare.runnable import Runnable
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error, Unsupported
from eqsat.formats import Document, Run
from eqsat.ir.graph import Graph
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.targets.numpy.lowering.program import Outline, Program


class RuntimeModel(Runnable):
    is_evaluated, outline = False, Outline([], (), steered=True)

    def __init__(self, document: Document, name: str) -> None:
        assert document.runtime
        self._document, self._runtime = document, document.runtime
        self.name = name
        self._run: Run | None = None

    @functools.cached_property
    def _graph(self) -> Graph:
        return self._document.read()[self.name]

    @property
    def arguments(self) -> Sequence[Value]:
        return self._graph.inputs

    def limit(self, numerics: Numerics) -> float:
        return graph_limit(self._graph, numerics)

    def accept(self, given: Sequence[Any]) -> list[Any]:
        return self._runtime.accept(given)

    @contextlib.contextmanager
    def opened(self, exact: bool = True) -> Iterator[None]:
        with self._runtime.opened(optimized=not exact) as self._run:
            try:
                yield
            finally:
                self._run = None

    def run(self, inputs: Sequence[Any], evaluate: Evaluator) -> list[Array]:
        assert self._run
        try:
            return flattened(self._run(inputs))
        except Error as error:
            raise type(error)(f"{self._document.name}: {error}") from None

    def inputs(self, bitwise: bool = False, also: Sequence[Value] = ()) -> Inputs:
        dtypes = self._runtime.leaves()
        return Inputs([*dtypes], (), menu=UNSEEN, dtypes=dtypes)


def import_fault(source: Runnable, imported: Program) -> str:
    """Why not to trust another tool's import, by runs at each size that can be made up."""
    unchecked = "it needs torch-mlir's importer, which cannot be checked: {}"
    try:
        samples = source.samples()
    except Error as error:
        return unchecked.format(error)
    try:
        runs = ((imported.run(None, inputs), wanted) for inputs, wanted in samples)
        is_right = all(all(map(_is_near, *both)) for both in runs)
    except Unsupported as error:
        return unchecked.format(error)
    except Error:  # it has taken a dynamic size for a fixed one
        is_right = False
    return "" if is_right else "torch-mlir's importer changes its results"


def _is_near(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape:
        return False
    errors = errors_between(np.asarray(found, float), np.asarray(expected, float))
    # A last bit may move a rounded value by 1, or decide a comparison.
    limit = 1e-3 if expected.itemsize > 2 else 5e-2
    share = 0 if expected.dtype.kind == "f" else 0.01
    return bool(np.sum(errors > limit) <= share * errors.size)
