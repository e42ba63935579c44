"""A model in a form that ONNX Runtime computes as ONNX defines it.

Without VNNI, the runtime's products of unsigned and signed bytes saturate in 16 bits.
Those of unsigned ones do not. And it may round the floats that `MatMulNBits` takes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper

from eqsat.formats.onnx import protos

#: The positions of the weights and of their zero point.
_WEIGHTS = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (1, 3)),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv"), (3, 5)),
}


def _element_types(model: ModelProto) -> dict[str, int]:
    with contextlib.suppress(Exception):  # of many kinds; the stated types then serve
        model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    stated = (*graph.input, *graph.value_info, *graph.output)
    found = {x.name: x.type.tensor_type.elem_type for x in stated}
    return found | {x.name: x.data_type for x in graph.initializer}


def _constant(name: str, type_: int) -> NodeProto:
    value = helper.make_tensor(name, type_, [], [128])
    return helper.make_node("Constant", [], [name], value=value)


def _unsigned(source: str, name: str) -> Iterator[NodeProto]:
    """128 more. A zero point that is left out is 0."""
    yield _constant(f"{name}/128", TensorProto.INT32)
    if source:
        yield helper.make_node("Cast", [source], [f"{name}/wide"], to=TensorProto.INT32)
        yield helper.make_node("Add", [f"{name}/wide", f"{name}/128"], [f"{name}/sum"])
    moved = f"{name}/sum" if source else f"{name}/128"
    yield helper.make_node("Cast", [moved], [name], to=TensorProto.UINT8)


def make_strict(model: ModelProto) -> None:
    nodes, added = model.graph.node, list[NodeProto]()
    for node in (n for n in protos.all_nodes(model) if n.op_type == "MatMulNBits"):
        for attribute in (a for a in node.attribute if a.name == "accuracy_level"):
            attribute.i = 0
    products = [
        n for n in nodes if n.op_type in _WEIGHTS and n.domain in protos.STANDARD
    ]
    types = _element_types(model) if products else {}
    for node in products:
        places = _WEIGHTS[node.op_type]
        pair = [types.get(node.input[i]) for i in (0, places[0])]
        if pair == [TensorProto.UINT8, TensorProto.INT8]:
            node.input.extend([""] * (places[1] + 1 - len(node.input)))
            for i in places:
                added += _unsigned(node.input[i], name := f"{node.output[0]}/eqsat/{i}")
                node.input[i] = name
    nodes.extend(added)  # the runtime sorts them
