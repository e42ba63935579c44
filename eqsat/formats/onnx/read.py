"""Reading, for a model that stays ONNX: its main graph as a `Graph`.

A node's tag is its `NodeProto`, and a leaf's key is its value's name. The graph's tag
gives the terms of the names that are there from the start.
"""

from __future__ import annotations

import functools

from onnx import NodeProto, TensorProto

from eqsat.errors import require
from eqsat.formats.graph.conditions import Conditions
from eqsat.formats.onnx import protos
from eqsat.formats.onnx.dialect import PLAIN
from eqsat.formats.onnx.elements import ELEMENTS
from eqsat.formats.onnx.fusions import fused
from eqsat.formats.onnx.lift import Call
from eqsat.formats.onnx.ops import SPELLED
from eqsat.formats.onnx.shapes import Shapes, is_misjudged
from eqsat.formats.onnx.storage import Stored
from eqsat.ir.data import Data
from eqsat.ir.graph import Graph, Node, Port, Status
from eqsat.ir.types import F32, OPAQUE
from eqsat.ir.value import Trait, Value, expand
from eqsat.ir.walks import postorder
from eqsat.ops.arithmetic import widens_weights
from eqsat.ops.constants import leaf, literal

#: The name that the main graph has as a function.
MAIN = "main"
#: These ops are read for what their sizes and constants tell, and are never rewritten.
WHOLE = {"Gelu", "LayerNormalization", "Softmax", "Pow", "ReduceMean", "ReduceSum"}
WHOLE |= {"AveragePool", "GlobalAveragePool", "Sin", "Cos"}
#: All that are read. The other lifts serve only a model that is compiled.
READ = WHOLE | {
    *PLAIN.values(),
    "Sum",
    "Relu",
    "LeakyRelu",
    "PRelu",
    "Clip",
    "Identity",
}
READ |= {"Conv", "ConvTranspose", "Gemm", "BatchNormalization", "MaxPool", "Resize"}
READ |= {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Concat"}
READ |= {"DepthToSpace", "Slice", "Gather", "Pad", "Cast", "Shape", "Constant", "Where"}
READ |= {
    "And",
    "Or",
    "Not",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
}
#: The writer spells ops as this opset and later ones do.
_OLDEST = 11
_COMPUTES = Trait.ELEMENTWISE | Trait.SUMS


class Reader:
    def __init__(
        self, stored: Stored, name: str, exact: bool = False, compact: bool = False
    ) -> None:
        self._stored, self._name, self._exact = stored, name, exact
        self._compact, model = compact, stored.skeleton
        self._graph, self._opset = model.graph, protos.opset_of(model)
        self._nodes = [self._graph.node[i] for i in protos.in_order(self._graph.node)]
        # Training changes initializers, and before version 4 all of them are inputs.
        self._is_read = model.ir_version >= 4 and not model.training_info
        copy = stored.copy()
        del copy.graph.node[:]
        copy.graph.node.extend(self._nodes)
        self._shapes = Shapes(copy)
        self._values: dict[str, Value] = {}
        self._known: set[Value] = set()
        outputs = [x.name for x in self._graph.output]
        self._used = {*outputs, *(x for n in self._nodes for x in protos.reads(n))}
        self._named = {*outputs, *(x for n in self._nodes for x in protos.captures(n))}

    def graph(self) -> Graph:
        graph, values = self._graph, self._values
        inputs = tuple(self._value(x.name) for x in protos.required(graph))
        values.update({x.name: self._value(x.name) for x in graph.input})
        for tensor in graph.initializer:
            if tensor.name not in values and tensor.data_type in ELEMENTS:
                values[tensor.name] = self._literal(tensor)
        given = {name: self._value(name) for name in protos.given(graph)}
        constants = {tensor.name for tensor in graph.initializer}
        for node in self._nodes:
            if constants.issuperset(protos.reads(node)):
                constants.update(node.output)
        self._fused = fused(self._nodes, constants)
        return Graph(
            MAIN,
            inputs,
            tuple(self._node(i, node) for i, node in enumerate(self._nodes)),
            tuple(self._value(x.name) for x in graph.output),
            location=self._name,
            types=tuple(map(_described, inputs)),
            tag=given,
        )

    def _value(self, name: str) -> Value:
        if name not in self._values:
            self._values[name] = leaf(name, self._shapes.type_of(name))
        return self._values[name]

    def _literal(self, tensor: TensorProto) -> Value:
        require(tensor.data_type in ELEMENTS, "its type is not read")
        load = functools.partial(self._stored.array, tensor)
        return literal(Data(tuple(tensor.dims), ELEMENTS[tensor.data_type], load))

    def _node(self, position: int, node: NodeProto) -> Node:
        operands = tuple(map(self._value, protos.reads(node)))
        self._known.update(operands)
        term, spelling = self._lifted(node), None
        if term and term.op in SPELLED:
            ports = [leaf(Port(i, x.type), x.type) for i, x in enumerate(term.args)]
            spelling = term.op.build(tuple(ports), term.attrs)
            term = expand(term)
        terms = postorder([term], self._known, constants=False) if term else []
        status = self._status(position, node, term, terms)
        if term and status is Status.SEALED:
            self._values[node.output[0]] = leaf(node.output[0], term.type)
        elif term:
            self._values[node.output[0]] = term
            self._known.add(term)
        results = tuple(self._value(name) if name else None for name in node.output)
        return Node(
            position,
            status,
            operands,
            results,
            tuple(terms),
            spelling=spelling if status is Status.OPEN else None,
            used=not self._used.isdisjoint(node.output),
            label=node.op_type,
            location=f"{self._name}:{node.name or next(iter(node.output), position)}",
            types=tuple(map(_described, results)),
            layer=node.name,
            tag=node,
        )

    def _lifted(self, node: NodeProto) -> Value | None:
        operands = [self._value(name) if name else None for name in node.input]
        if (
            not (self._is_read and self._opset >= _OLDEST and node.op_type in READ)
            or is_misjudged(node)
            or any(x and x.type == OPAQUE for x in operands)
            or not node.output[0]
            or any(node.output[1:])
        ):
            return None
        terms = Call(node, self._opset, Conditions(), self._literal).terms(operands)
        agrees = terms and self._shapes.agrees(node.output[0], terms[0].type)
        return terms[0] if agrees else None

    def _status(
        self, position: int, node: NodeProto, term: Value | None, terms: list[Value]
    ) -> Status:
        if term is None:
            return Status.PINNED
        if term.is_constant:  # the runtime folds it, and the file stays small
            return (
                Status.SEALED if self._compact and widens_weights(term) else Status.KEPT
            )
        read = (x for t in terms for x in (t, *t.args))
        computing = sum(bool(t.op.traits & _COMPUTES) for t in terms)
        stays = (
            position in self._fused
            or node.op_type in WHOLE
            or any(x.element is not F32 or 0 in x.shape for x in (term, *read))
            or (self._exact and computing > 1)
            or (not terms and node.output[0] in self._named)
        )
        return Status.SEALED if stays else Status.OPEN


def _described(value: Value | None) -> str:
    return "unknown" if value is None or value.type == OPAQUE else str(value.type)
