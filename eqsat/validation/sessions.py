"""Compares whole ONNX models on ONNX Runtime, which also runs what eqsat does not know."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper

from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error, Unsupported
from eqsat.formats.onnx.document import OnnxDocument
from eqsat.formats.onnx.read import MAIN
from eqsat.ir.graph import Graph
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.module import Module
from eqsat.targets.onnxruntime.runtime import Repeatable
from eqsat.validation import Comparison, Validator
from eqsat.validation.compare import error_between
from eqsat.validation.inputs import SIZES
from eqsat.validation.margin import Margin, limit_of

#: For a dynamic first axis and for the others, in the order that they are tried.
_SIZES = (2, 32), (1, 7), (3, 64), (1, 16), (1, 224), (1, 256), (2, 2), (1, 1)
#: Integers may be ids, masks, sizes or counts of iterations, so they stay small.
_RANGES = (0, 8), (0, 2), (1, 2)
_MAX_ELEMENTS = 1 << 24
Sample = tuple[Sequence[Any], list[Any]]


def _drawn(
    x: ValueInfoProto, sizes: tuple[int, int], ends: tuple[int, int], rng: Any
) -> Array:
    tensor = x.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type or 1)
    if not tensor.HasField("shape") or dtype.kind not in "biuf":
        raise Unsupported(f"cannot make up the input {x.name!r}; give your own")
    shape = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else sizes[axis > 0]
        for axis, d in enumerate(tensor.shape.dim)
    ]
    if math.prod(shape) > _MAX_ELEMENTS:
        raise Error(f"the input {x.name!r} is too large to make up")
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    return np.asarray(
        rng.integers(*((0, 2) if dtype.kind == "b" else ends), shape), dtype
    )


def generated(
    document: OnnxDocument, run: Callable[[Sequence[Any]], list[Any]]
) -> Iterator[Sample]:
    """Seeded inputs that a model runs on, at several sizes; or else an `Error`."""
    rng, causes, found = np.random.default_rng(0), [], False
    inputs = document.inputs
    has_integers = any(
        _drawn(x, (1, 1), (0, 1), rng).dtype.kind in "iu" for x in inputs
    )
    for sizes in _SIZES if document.is_dynamic else _SIZES[:1]:
        for ends in _RANGES if has_integers else _RANGES[:1]:
            try:
                arrays = [_drawn(x, sizes, ends, rng) for x in inputs]
                sample = arrays, run(arrays)
            except Error as error:
                causes.append(error)
                continue
            found = True
            yield sample
            break
    if not found:
        raise Error(f"no generated input suits it; give your own ({causes[0]})")


def limit_for(graph: Graph, numerics: Numerics) -> float:
    """The error that a model's results may have."""
    terms = [term for node in graph.nodes for term in node.terms]
    values = (x for node in graph.nodes for x in (*node.operands, *node.results) if x)
    return limit_of((x.element for x in values), terms, numerics)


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


class SessionValidator(Validator):
    def __init__(
        self,
        document: OnnxDocument,
        numerics: Numerics,
        inputs: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self._document, self._numerics, self._given = document, numerics, {}
        self._inputs, self._references = document.example(inputs), {}
        self._samples: list[Sample] | Error | None = None

    def check(
        self,
        name: str,
        output: Module,
        blocks: Sequence[tuple[Graph, Mapping[Value, Value]]] = (),
    ) -> Comparison:
        graph = blocks[0][0] if blocks else self._document.read()[MAIN]
        if self._inputs is not None:
            self._given[name] = dict(zip(graph.inputs, self._inputs, strict=True))
        assert output._onnx
        margin = Margin(self._numerics, limit_for(graph, self._numerics))
        return self._with_places(name, self._against(output._onnx, margin), blocks)

    def _opened(self, document: OnnxDocument) -> contextlib.closing[Repeatable]:
        # The runtime's own rewrites round otherwise, and may differ between the two.
        return contextlib.closing(Repeatable(document.stored, not self._numerics.exact))

    def _expected(self) -> list[Sample] | Error:
        try:
            with self._opened(self._document) as run:
                if self._inputs is not None:
                    samples: list[Sample] = [(self._inputs, run(self._inputs))]
                    with contextlib.suppress(Error):
                        more = generated(self._document, run)
                        samples += itertools.islice(more, 2 * self._document.is_dynamic)
                    return samples
                return [*itertools.islice(generated(self._document, run), SIZES)]
        except Error as error:
            if self._inputs is None or isinstance(error, Unsupported):
                return error
            raise Error(f"{self._document.name}: {error}") from None

    def _against(self, other: OnnxDocument, margin: Margin) -> Comparison:
        self._samples = samples = self._samples or self._expected()
        if isinstance(samples, Error):
            return Comparison(note=f"not validated: @{MAIN}: {samples}")
        worst, shown = 0.0, False
        try:
            with self._opened(other) as run:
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
            return Comparison(note=f"not validated: @{MAIN}: {cause}")
        return Comparison(worst)
