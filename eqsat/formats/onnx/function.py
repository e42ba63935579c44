"""A new model that computes some terms, where there is no source to write them into."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import ValueInfoProto, helper

from eqsat.extract.dialect import Dialect
from eqsat.formats.onnx.document import OnnxDocument
from eqsat.formats.onnx.read import MAIN
from eqsat.formats.onnx.storage import Stored
from eqsat.formats.onnx.write import Writer
from eqsat.ir.graph import Graph, Node, Status
from eqsat.ir.sizes import static
from eqsat.ir.value import Value

_OPSET, _IR_VERSION = 17, 8


def _declared(name: str, v: Value) -> ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(v.element.dtype)
    return helper.make_tensor_value_info(name, element, static(v.shape))


def model_of(inputs: Sequence[Value], result: Value, dialect: Dialect) -> OnnxDocument:
    """The inputs are leaves of static shapes."""
    named = {f"input{i}": x for i, x in enumerate(inputs)}
    ends = [_declared(*each) for each in named.items()], [_declared("output", result)]
    empty = helper.make_model(
        helper.make_graph([], MAIN, *ends),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    place = helper.make_node("", [*named], ["output"])
    node = Node(0, Status.OPEN, tuple(inputs), (result,), tag=place)
    graph = Graph(MAIN, tuple(inputs), (node,), (result,), tag=named)
    return OnnxDocument(Writer(Stored(empty, []), graph, dialect).model(), "<layer>")
