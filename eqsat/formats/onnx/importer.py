"""torch-mlir's importer, which knows more ops than eqsat's lifts, and what it gets wrong."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping

import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, numpy_helper
from torch_mlir import ir

from eqsat.errors import Unsupported
from eqsat.formats.mlir.converters import converted
from eqsat.formats.onnx import protos
from eqsat.formats.onnx.read import MAIN
from eqsat.formats.onnx.shapes import is_misjudged
from eqsat.formats.onnx.storage import MAX_BYTES, Stored

#: Before this opset, the importer misses some ops, and inference a computed `Reshape`.
_OLDEST_OPSET = 14
_PIPELINE = (
    "builtin.module(torch-onnx-to-torch-backend-pipeline,"
    " torch-backend-to-linalg-on-tensors-backend-pipeline)"
)
_UNSIGNED = {TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32}
_UNSIGNED |= {TensorProto.UINT64}
_FLOATS = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16}
#: These give the same bits for an unsigned type as for a signed one, or know the sign.
_ANY_SIGN = {
    "Reshape",
    "Transpose",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Concat",
    "Slice",
}
_ANY_SIGN |= {"Identity", "Shape", "QuantizeLinear", "DequantizeLinear"}
#: It checks none of their indices.
_LOOKUPS = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}
_BROADCASTS = {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Sum", "Mean"}
_BROADCASTS |= {"And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Where"}
_BROADCASTS |= {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "PRelu"}


def _may_repeat(types: list[TypeProto]) -> bool:
    """Whether sizes that the file names differently meet, of which one may be 1."""
    axes = (reversed(type_.tensor_type.shape.dim) for type_ in types)
    met: dict[int, set[int | str]] = {}
    for dims in axes:
        for i, dim in enumerate(dims):
            if dim.dim_value != 1 and not dim.dim_param.startswith("unk__"):
                met.setdefault(i, set()).add(dim.dim_param or dim.dim_value)
    return any(len(sizes) > 1 for sizes in met.values())


def _is_misread(
    node: NodeProto, types: Mapping[str, TypeProto], fixed: Mapping[str, TensorProto]
) -> bool:
    op, given = node.op_type, {a.name: a for a in node.attribute}
    own = [types[x] for x in node.input if x in types]
    elements = {type_.tensor_type.elem_type for type_ in own}
    is_fixed = [not name or name in fixed for name in node.input]
    if (elements & _UNSIGNED and op not in _ANY_SIGN) or op == "ReduceLogSumExp":
        return True
    if op in _BROADCASTS and _may_repeat(own):
        return True
    if op in ("Div", "Mod"):
        return not (elements <= _FLOATS or is_fixed[1]) or op == "Mod"
    if op in _LOOKUPS or op == "Slice":  # a computed start may be negative
        return not is_fixed[1]
    if op == "Resize" and any(node.input[2:3]):
        return not is_fixed[2] or any(numpy_helper.to_array(fixed[node.input[2]]) % 1)
    if op == "GridSample":
        return "padding_mode" in given and given["padding_mode"].s != b"zeros"
    if op == "DepthToSpace":  # it splits the channels as for the other mode
        return "mode" in given and given["mode"].s == b"CRD"
    longer = "output_padding" in given and any(given["output_padding"].ints)
    return longer and is_misjudged(node)


def _require_known(model: ModelProto) -> None:
    graphs = [model.graph, *protos.nested(model.graph.node)]
    values = (x for g in graphs for x in (*g.input, *g.value_info, *g.output))
    types = {x.name: x.type for x in values}
    fixed = {tensor.name: tensor for g in graphs for tensor in g.initializer}
    for name, tensor in fixed.items():
        types[name] = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    for node in protos.all_nodes(model):
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            fixed[node.output[0]] = node.attribute[0].t
        if _is_misread(node, types, fixed):
            raise Unsupported(f'the importer gets this "onnx.{node.op_type}" wrong')


def imported(stored: Stored) -> bytes:
    """A `main` in Linalg. It needs every weight in memory."""
    from torch_mlir.dialects import torch
    from torch_mlir.extras import onnx_importer

    if stored.size > MAX_BYTES:
        raise Unsupported("it is too large")
    model = ModelProto.FromString(b"".join(stored.whole()))
    if protos.opset_of(model) < _OLDEST_OPSET:
        model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    model.graph.name = MAIN
    _require_known(model := onnx.shape_inference.infer_shapes(model, data_prop=True))
    context = ir.Context()
    context.enable_multithreading(False)
    torch.register_dialect(context)
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=context).operation
    with contextlib.redirect_stderr(io.StringIO()):
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    module.verify()
    module.write_bytecode(bytecode := io.BytesIO())
    return converted(bytecode.getvalue(), _PIPELINE)
