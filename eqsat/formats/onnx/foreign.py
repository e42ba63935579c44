"""Nodes that have no terms, and run on ONNX Runtime between compiled parts."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, ValueInfoProto, helper

from eqsat import scratch
from eqsat.errors import Error
from eqsat.formats.graph.parts import signless
from eqsat.formats.onnx import protos
from eqsat.formats.onnx.session import Session
from eqsat.formats.onnx.storage import MAX_BYTES, Stored
from eqsat.formats.onnx.strict import make_strict


def session_of(stored: Stored) -> Session:
    """One that outlives its files. It has no threads, so forked workers can share it."""
    make_strict(model := stored.copy())
    stored = replace(stored, skeleton=model)
    if stored.size <= MAX_BYTES:
        return Session(b"".join(stored.whole()), optimized=False)
    with scratch.folder() as folder:
        stored.save(path := Path(folder, "model.onnx"))
        return Session(path, optimized=False)


def part_of(
    model: ModelProto, nodes: Sequence[NodeProto], inputs: Mapping[str, TypeProto]
) -> ModelProto:
    """A model of some of another's nodes. It lacks their constants, and outputs."""
    declared = [helper.make_value_info(*each) for each in inputs.items()]
    return helper.make_model(
        helper.make_graph(nodes, "part", declared, []),
        opset_imports=model.opset_import,
        ir_version=max(model.ir_version, 4),
        functions=model.functions,
    )


def _dtype(type_: TypeProto) -> np.dtype[Any] | None:
    element = type_.tensor_type.elem_type
    return helper.tensor_dtype_to_np_dtype(element) if element else None


class OnRuntime:
    """Call it with an array for each input of a part."""

    def __init__(self, stored: Stored, expected: Sequence[TypeProto | None]) -> None:
        """`expected` has the type of each output that compiled code relies on."""
        self._stored = stored
        self._dtypes = [_dtype(x.type) for x in stored.skeleton.graph.input]
        self._expected = [t and (_dtype(t), protos.sizes_of(t)) for t in expected]

    @functools.cached_property
    def _session(self) -> Session:
        return session_of(self._stored)

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        pairs = zip(operands, self._dtypes, strict=True)
        found = self._session([np.asarray(x).view(dtype) for x, dtype in pairs])
        outputs: Sequence[ValueInfoProto] = self._stored.skeleton.graph.output
        for output, x, expected in zip(outputs, found, self._expected, strict=True):
            if expected and not _fits(x, *expected):
                raise Error(f"{output.name!r} has another type than ONNX infers")
        return [*map(signless, found)]


def _fits(x: Any, dtype: np.dtype[Any] | None, sizes: Sequence[int | None]) -> bool:
    if not isinstance(x, np.ndarray) or (x.dtype, x.ndim) != (dtype, len(sizes)):
        return False
    return all(n in (None, m) for n, m in zip(sizes, x.shape, strict=True))
