"""Reading for a compiler: a model as a recorded `Graph`, with checks and foreign parts."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, inliner

from eqsat.errors import Declined, Error, Unsupported, require
from eqsat.formats.graph import elements
from eqsat.formats.graph.conditions import Assertions
from eqsat.formats.graph.parts import signless
from eqsat.formats.graph.recorder import Computes, Declared, Recorder
from eqsat.formats.onnx import protos, shapes, storage
from eqsat.formats.onnx.broadcasts import Broadcasts, Meetings
from eqsat.formats.onnx.checks import schema_of
from eqsat.formats.onnx.elements import HELD, STORED, converted
from eqsat.formats.onnx.foreign import OnRuntime, part_of
from eqsat.formats.onnx.lift import Call, has_lift
from eqsat.formats.onnx.sizes import settled
from eqsat.formats.onnx.storage import Stored
from eqsat.ir.data import Data
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import Dim, lone_symbol
from eqsat.ir.types import OPAQUE
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, literal

#: Inference is shown the constants of at most this many elements.
_MOST_SHOWN = 1 << 12


def _inlined(stored: Stored) -> Stored:
    if stored.skeleton.functions:
        with contextlib.suppress(Exception):  # of many kinds; the calls then stay
            return Stored(inliner.inline_local_functions(stored.skeleton), stored.blobs)
    return stored


def _needed(model: ModelProto) -> list[NodeProto]:
    """The nodes that an output depends on, in order."""
    graph, nodes = model.graph, []
    wanted = {x.name for x in graph.output}
    for i in reversed(protos.in_order(graph.node)):
        if not wanted.isdisjoint(graph.node[i].output):
            nodes.append(graph.node[i])
            wanted.update(protos.reads(graph.node[i]))
    return nodes[::-1]


def _attends(nodes: Sequence[NodeProto]) -> bool:
    later = itertools.dropwhile(lambda node: node.op_type != "Softmax", nodes)
    return any(node.op_type in ("MatMul", "Einsum") for node in later)


def _declared(type_: TypeProto) -> Declared:
    tensor = type_.tensor_type
    if not tensor.HasField("shape") or tensor.elem_type not in STORED:
        return None
    return protos.sizes_of(type_), STORED[tensor.elem_type]


class Recording:
    def __init__(
        self,
        stored: Stored,
        name: str,
        computes: Computes = lambda _: True,
        avoided: Collection[str] = (),
        hopeful: bool = True,
    ) -> None:
        """Ops that are `avoided` stay with the runtime, though they have terms.

        If `hopeful`, some dynamic sizes that ONNX would broadcast are taken for equal.
        """
        self._stored = stored = _inlined(stored.without_defaults())
        self._model, self._avoided = stored.skeleton, avoided
        graph, self._opset = self._model.graph, protos.opset_of(self._model)
        self._recorder, nodes = Recorder(name, computes), _needed(self._model)
        # Attention is one kernel only while its mask has the sizes of its scores.
        self._meetings = Meetings(all_equal=hopeful and _attends(nodes))
        #: Each name's term, as it is held, and its type of element in ONNX.
        self._values: dict[str, Value] = {}
        self._elements: dict[str, int] = {}
        #: The types of the inputs, and of what foreign nodes give.
        self._types: dict[str, TypeProto] = {x.name: x.type for x in graph.input}
        self._sizes: dict[str, Dim] = {}  #: by the names that inference knows them by
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._stated = {x.name: x for x in (*graph.value_info, *graph.output)}
        self._last_read = {x: i for i, n in enumerate(nodes) for x in protos.reads(n)}
        self._outputs = [x.name for x in graph.output]
        #: Foreign nodes that will share a session, and the names that they give.
        self._pending: list[NodeProto] = []
        self._promised: dict[str, None] = {}
        for x in graph.input:
            self._input(x.name, x.type, hopeful)
        for tensor in graph.initializer:
            if tensor.data_type in STORED and tensor.name in self._last_read:
                self._hold(tensor.name, self._literal(tensor), tensor.data_type)
        for position, node in enumerate(nodes):
            self._read(position, node)
        self._flush(len(nodes), [x for x in self._outputs if x not in self._values])

    def graph(self) -> Graph:
        return self._recorder.graph([*map(self._as_stored, self._outputs)])

    def _input(self, name: str, type_: TypeProto, hopeful: bool) -> None:
        x = self._recorder.input(_declared(type_))
        for size, dim in zip(x.shape, type_.tensor_type.shape.dim, strict=False):
            if hopeful and (symbol := lone_symbol(size)):
                self._meetings.names[symbol] = dim.dim_param or repr(symbol)
        self._hold(name, x, type_.tensor_type.elem_type)

    def _hold(self, name: str, x: Value, element: int) -> None:
        self._values[name] = (
            x if x.type == OPAQUE else elements.loaded(x, HELD[element])
        )
        self._elements[name] = element

    def _as_stored(self, name: str) -> Value:
        x = self._values[name]
        if x.type == OPAQUE:
            return x
        to = STORED[self._elements[name]]
        is_widened = len(x.args) == 1 and x.args[0].element is to is not x.element
        if is_widened and x is elements.loaded(x.args[0], x.element):
            return x.args[0]
        return elements.cast(x, to)

    def _literal(self, tensor: TensorProto) -> Value:
        require(tensor.data_type in STORED, "its type is not read")
        load = functools.cache(lambda: signless(self._stored.array(tensor)))
        x = literal(Data(tuple(tensor.dims), STORED[tensor.data_type], load))
        return elements.loaded(x, HELD[tensor.data_type])

    def _read(self, position: int, node: NodeProto) -> None:
        reads = protos.reads(node)
        may_lift = has_lift(node, self._opset) and node.op_type not in self._avoided
        if may_lift and not self._promised.keys().isdisjoint(reads):
            # Only a tensor of a known type can leave its session.
            waiting = (x for x in self._promised if self._is_read(x, position))
            if all(_declared(self._types[x]) for x in waiting):
                self._flush(position)
        is_known = all(
            x in self._values and self._values[x].type != OPAQUE for x in reads
        )
        if is_known and may_lift:
            with contextlib.suppress(Declined, Unsupported):
                return self._lift(node)
        if not self._folds(node):
            self._postpone(node)
        return None

    def _is_read(self, name: str, position: int) -> bool:
        return self._last_read.get(name, -1) >= position

    def _result_elements(self, node: NodeProto) -> dict[str, int]:
        if not (schema := schema_of(node, self._opset)):  # one of the runtime's own
            return {node.output[0]: self._elements[node.input[0]]}
        given = {
            x: helper.make_tensor_type_proto(self._elements[x], None)
            for x in filter(None, node.input)
        }
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            return {node.output[0]: node.attribute[0].t.data_type}
        try:
            found = onnx.shape_inference.infer_node_outputs(schema, node, given)
        except Exception:  # of many kinds; the runtime will say what is wrong
            raise Declined("its types do not suit it") from None
        return {name: type_.tensor_type.elem_type for name, type_ in found.items()}

    def _lift(self, node: NodeProto) -> None:
        types, needs = self._result_elements(node), Broadcasts(self._meetings)
        used = [x for x in node.output if x in self._last_read or x in self._outputs]
        require(all(types.get(x) in HELD for x in used), "a type is not read")
        n = Call(node, self._opset, needs, self._literal, types.get(node.output[0], 0))
        operands = [self._values[name] if name else None for name in node.input]
        terms = dict(zip(node.output, n.terms(operands), strict=False))
        require(all(x in terms for x in used), "it has no terms")
        results = [self._fitted(terms[x], types[x]) for x in used]
        own = postorder([*results, *needs.messages], {*filter(None, operands)}, False)
        require(all(0 not in x.shape for t in own for x in t.args), "it reads nothing")
        self._recorder.lifted(node.op_type, node.name, results, needs)
        self._values.update(zip(used, results, strict=True))
        self._elements.update(types)

    def _fitted(self, x: Value, element: int) -> Value:
        """A lift's result in the type that ONNX gives it."""
        held = HELD[element]
        if 0 in x.shape:
            return mv.full(x.shape, 0, held)
        wraps = held.is_integer and held is not STORED[element]
        return settled(converted(x, element) if wraps or x.element is not held else x)

    def _type_of(self, name: str) -> TypeProto:
        x = self._values.get(name)
        if x is None or x.type == OPAQUE:
            return self._types[name]
        self._sizes.update((repr(size), size) for size in x.shape)
        dims = [n if isinstance(n, int) else repr(n) for n in x.shape]
        return helper.make_tensor_type_proto(self._elements[name], dims)

    def _part(
        self, nodes: Sequence[NodeProto], outputs: Iterable[str], most: float = np.inf
    ) -> Stored:
        """A model of these nodes. A constant of over `most` elements is an input."""
        own = {x for node in nodes for x in node.output}
        reads = (*(x for node in nodes for x in protos.reads(node)), *outputs)
        sparse = {x.values.name: x for x in self._model.graph.sparse_initializer}
        part, blobs = part_of(self._model, nodes, {}), [*self._stored.blobs]
        for name in (x for x in dict.fromkeys(reads) if x not in own):
            x = self._values.get(name)
            if name in self._weights:
                part.graph.initializer.append(self._weights[name])
            elif name in sparse:
                part.graph.sparse_initializer.append(sparse[name])
            elif x and x.is_constant and int(x.type.size) <= most:
                tensor = part.graph.initializer.add(
                    name=name, data_type=self._elements[name], dims=x.shape
                )
                contents = array_of(self._as_stored(name)).tobytes()
                storage.hold(tensor, memoryview(contents), blobs)
            else:
                part.graph.input.add(name=name, type=self._type_of(name))
        for name in outputs:
            part.graph.output.add(name=name)
        return Stored(part, blobs)

    def _folds(self, node: NodeProto) -> bool:
        """Work out an op on constants now, unless it draws random numbers or fails."""
        schema = schema_of(node, self._opset)
        fixed = (
            x in self._weights or (x in self._values and self._values[x].is_constant)
            for x in protos.reads(node)
        )
        if not (schema and all(fixed)) or "seed" in schema.attributes:
            return False
        types = self._inferred(node)
        known = (type_.tensor_type.elem_type in STORED for type_ in types.values())
        if any(protos.bodies(node)) or not all(known):
            return False
        try:
            found = OnRuntime(self._part([node], types), [None] * len(types))([])
        except Error:
            return False
        for (name, type_), array in zip(types.items(), found, strict=True):
            element = type_.tensor_type.elem_type
            self._hold(name, literal(Data.of(array, STORED[element])), element)
        return True

    def _inferred(self, node: NodeProto) -> dict[str, TypeProto]:
        names = [*filter(None, node.output)]
        model = self._part([node], [], _MOST_SHOWN).skeleton
        model.graph.value_info.extend(
            self._stated[x] for x in names if x in self._stated
        )
        return shapes.of_results(model)

    def _postpone(self, node: NodeProto) -> None:
        self._types.update(found := self._inferred(node))
        self._promised.update(dict.fromkeys(found))
        self._pending.append(node)

    def _flush(self, position: int, outputs: Sequence[str] = ()) -> None:
        """Record the pending nodes as one foreign op."""
        wanted = (x for x in self._promised if x in self._outputs)
        later = [x for x in self._promised if self._is_read(x, position)]
        if not (names := [*dict.fromkeys((*later, *wanted, *outputs))]):
            return
        nodes, self._pending, self._promised = self._pending, [], {}
        part = self._part(nodes, names)
        types = [self._types[x] if x in later else None for x in names]
        operands = [self._as_stored(x.name) for x in part.skeleton.graph.input]
        label = " + ".join(dict.fromkeys(node.op_type for node in nodes)) or "weights"
        layer = nodes[0].name if nodes else ""
        declared = [type_ and _declared(type_) for type_ in types]
        call, needs = OnRuntime(part, types), Assertions()
        leaves = self._recorder.foreign(label, layer, call, operands, declared)
        for name, x, type_ in zip(names, leaves, types, strict=True):
            tensor = (type_ or TypeProto()).tensor_type
            shape = [
                self._sizes.get(dim.dim_param, own)
                for own, dim in zip(x.shape, tensor.shape.dim, strict=True)
            ]
            for sizes in zip(shape, x.shape, strict=True):
                needs.same(*sizes)
            self._hold(name, mv.assume(x, shape), tensor.elem_type)
        self._recorder.lifted(label, layer, [self._values[x] for x in later], needs)
