"""What makes a model, or an input for it, invalid.

ONNX's own checker also refuses much that runtimes take, such as a runtime's own ops
and nodes out of order, so it is only asked about single nodes that it knows.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from eqsat.errors import Error
from eqsat.formats.onnx import protos


def schema_of(node: NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    """The definition of a standard op, as of an opset that this `onnx` knows."""
    if node.domain in protos.STANDARD and opset <= onnx.defs.onnx_opset_version():
        with contextlib.suppress(onnx.defs.SchemaError):
            return onnx.defs.get_schema(node.op_type, opset)
    return None


def check(model: ModelProto) -> None:
    graph, opset = model.graph, protos.opset_of(model)
    known = set(protos.given(graph))
    names = [x for n in graph.node for x in (n.op_type, n.domain, *n.input, *n.output)]
    if not all(isinstance(name, str) for name in (*known, *names)):
        raise Error("it is damaged: a name is not UTF-8")
    for name in (name for node in graph.node for name in node.output if name):
        if name in known:
            raise Error(f"{name!r} is defined twice")
        known.add(name)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    for node in graph.node:
        for name in protos.reads(node):
            if name not in known:
                raise Error(
                    f"{protos.describe(node)} reads {name!r}, which nothing defines"
                )
        if not node.domain and schema_of(node, opset) and not any(protos.bodies(node)):
            try:
                onnx.checker.check_node(node, context)
            except (onnx.checker.ValidationError, ValueError) as error:
                cause = str(error).strip().partition("\n")[0]
                raise Error(f"{protos.describe(node)} is invalid: {cause}") from None
    for output in graph.output:
        if output.name not in known:
            raise Error(f"nothing defines the output {output.name!r}")
    protos.in_order(graph.node)


def accepted(declared: ValueInfoProto, given: Any) -> Any:
    """What was given for an input, as an array if it is a tensor of numbers."""
    tensor = declared.type.tensor_type
    if tensor.elem_type in (TensorProto.UNDEFINED, TensorProto.STRING):
        return given
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    what = f"the input {declared.name!r}"
    try:
        array = np.asarray(given)
    except ValueError:
        raise Error(f"{what} is no array") from None
    is_plain = not isinstance(given, np.ndarray | np.generic)
    if is_plain and array.dtype.kind in ("biuf" if dtype.kind == "f" else "biu"):
        array = array.astype(dtype)
    if array.dtype != dtype:
        raise Error(f"{what} must be of {dtype}, but its dtype is {array.dtype}")
    sizes = protos.sizes_of(declared.type)
    fits = all(n in (None, m) for n, m in zip(sizes, array.shape, strict=False))
    if tensor.HasField("shape") and not (fits and len(sizes) == array.ndim):
        shape = ", ".join("?" if n is None else str(n) for n in sizes)
        raise Error(f"{what} must have the shape ({shape}), but has {array.shape}")
    return array
