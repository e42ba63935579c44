"""Runs a whole model on ONNX Runtime."""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from eqsat import scratch
from eqsat.errors import Error, Unsupported
from eqsat.formats import Run, Runtime
from eqsat.formats.graph.lookups import BY_ZERO
from eqsat.formats.onnx import checks, protos
from eqsat.formats.onnx.elements import STORED
from eqsat.formats.onnx.foreign import session_of
from eqsat.formats.onnx.lift.call import OUT_OF_RANGE
from eqsat.formats.onnx.read import MAIN
from eqsat.formats.onnx.record import Recording
from eqsat.formats.onnx.session import Session
from eqsat.formats.onnx.storage import Stored
from eqsat.formats.onnx.strict import make_strict
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.types import I64, Type
from eqsat.ir.value import Value
from eqsat.ops.constants import leaf


class OnnxRuntime(Runtime):
    name = "ONNX Runtime"

    def __init__(self, stored: Stored, file: str) -> None:
        self._stored, self._file = stored, file
        self._inputs = protos.required(stored.skeleton.graph)
        self.is_dynamic = any(None in protos.sizes_of(x.type) for x in self._inputs)

    def require_numbers(self) -> None:
        for x in (*self._inputs, *self._stored.skeleton.graph.output):
            is_text = x.type.tensor_type.elem_type == TensorProto.STRING
            if is_text or not x.type.HasField("tensor_type"):
                raise Error(
                    f"{self._file}: compile takes tensors of numbers, and {x.name!r} is none"
                )

    def name_of(self, function: str | None) -> str:
        if function not in (None, MAIN):
            raise Error(
                f"there is no {function!r}; an ONNX model is the function {MAIN}"
            )
        return MAIN

    def shapes(self) -> list[Mapping[str, Sequence[int | None]]]:
        sides = self._inputs, self._stored.skeleton.graph.output
        return [{x.name: protos.sizes_of(x.type) for x in side} for side in sides]

    def in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        rest = [x.name for x in self._inputs[len(args) :]]
        if kwargs and kwargs.keys() != {*rest}:
            raise Error(
                f"{self._file} takes {', '.join(rest) or 'no more inputs'}, but was given"
                f" {', '.join(kwargs)}"
            )
        return [*args, *(kwargs[name] for name in rest if kwargs)]

    def accept(self, given: Sequence[Any]) -> list[Any]:
        if len(given) != len(self._inputs):
            names = ", ".join(x.name for x in self._inputs) or "no input"
            raise Error(f"{self._file} takes {names}, but was given {len(given)}")
        try:
            return [*map(checks.accepted, self._inputs, given)]
        except Error as error:
            raise Error(f"{self._file}: {error}") from None

    def example(self, given: Any) -> list[Any] | None:
        if isinstance(given, Mapping):
            given = {self.name_of(name): each for name, each in given.items()}.get(MAIN)
        if given is None:
            return None
        return self.accept([given] if isinstance(given, np.ndarray) else given)

    def recorded(
        self, computes: Callable[[Value], bool], avoided: Collection[str], hopeful: bool
    ) -> Graph:
        return Recording(self._stored, self._file, computes, avoided, hopeful).graph()

    def in_place_of(self, error: Error, inputs: Sequence[Any]) -> list[Any]:
        # The runtime has no result for these either, and some versions crash on them.
        if OUT_OF_RANGE in str(error) or BY_ZERO in str(error):
            raise error
        try:
            return self._session(inputs)
        except Error as cause:
            is_same = str(cause) in str(error)
            raise Error(error if is_same else f"{error}; {cause}") from None

    @functools.cached_property
    def _session(self) -> Session:
        return session_of(self._stored)

    @contextlib.contextmanager
    def opened(
        self, optimized: bool = False, threads: int = 1, strict: bool = False
    ) -> Iterator[Run]:
        model = self._stored.copy()
        if strict:
            make_strict(model)
        draws = _seed(model)
        with scratch.folder() as folder:
            path = Path(folder, "model.onnx")
            replace(self._stored, skeleton=model).save(path, apart=True)
            session = Session(path, threads, optimized)
            # Only a new session starts from the seeds again.
            yield (lambda x: Session(path, threads, optimized)(x)) if draws else session

    def leaves(self) -> dict[Value, np.dtype[Any]]:
        found = {}
        for i, x in enumerate(self._inputs):
            tensor = x.type.tensor_type
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type or 1)
            if not tensor.HasField("shape") or dtype.kind not in "biuf":
                raise Unsupported(f"cannot make up the input {x.name!r}; give your own")
            stated = enumerate(protos.sizes_of(x.type))
            shape = [Size.of(Symbol(i, axis)) if n is None else n for axis, n in stated]
            found[leaf(i, Type(tuple(shape), STORED.get(tensor.elem_type, I64)))] = (
                dtype
            )
        return found


def _seed(model: ModelProto) -> bool:
    """Give a seed to each random op that has none, and say whether any op is random."""
    opset, draws = protos.opset_of(model), False
    for node in protos.all_nodes(model):
        schema = checks.schema_of(node, opset)
        if schema and "seed" in schema.attributes:
            draws = True
            if all(a.name != "seed" for a in node.attribute):
                seed = zlib.crc32(node.output[0].encode()) >> 12
                typed = seed if node.op_type == "Dropout" else float(seed)
                node.attribute.append(helper.make_attribute("seed", typed))
    return draws
