"""Writing: a `Graph` as a model's new nodes. One that stays is copied as it came."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from eqsat.extract.dialect import Dialect
from eqsat.formats.onnx import protos
from eqsat.formats.onnx.emitter import SPELLINGS, Emitter, Operand
from eqsat.formats.onnx.storage import SMALL_BYTES, Stored, hold
from eqsat.ir.data import compact
from eqsat.ir.graph import Graph, Node, Status, kept
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ir.walks import in_build_order, postorder, rebuild
from eqsat.ops.constants import array_of, leaf
from eqsat.ops.movement import canonical, unbroadcast


class Writer(Emitter):
    def __init__(self, stored: Stored, graph: Graph, dialect: Dialect) -> None:
        self._stored, self._graph, self._dialect = stored, graph, dialect
        source = stored.skeleton.graph
        self.opset = protos.opset_of(stored.skeleton)
        self._blobs = list(stored.blobs)
        self._tensors: list[TensorProto] = []
        self._small: dict[object, str] = {}
        #: The source's nodes by their positions, and then the new ones.
        self._copies: dict[int, NodeProto] = {}
        self._new: list[NodeProto] = []
        graphs = source, *protos.nested(source.node)
        taken = {name for g in graphs for name in protos.defined(g)}
        taken |= {x.name for g in graphs for x in (*g.node, *g.value_info)}
        names = (f"eqsat_{i}" for i in itertools.count())
        self._fresh = (name for name in names if name not in taken)
        self._staying = [n for n in graph.nodes if n.status is not Status.OPEN]
        #: The name of each term that is there.
        self._names: dict[Value, str] = {x: name for name, x in graph.tag.items()}
        for node in self._staying:
            for name, term in zip(node.tag.output, node.results, strict=True):
                # An `Identity` gives its operand's term, which must be there before it.
                if term and term not in node.operands:
                    self._names.setdefault(term, name)
        #: The term that now stands for each result of an open node.
        self._terms: dict[str, Value | None] = {
            node.tag.output[0]: node.results[0]
            for node in graph.nodes
            if node.status is Status.OPEN
        }
        self._wanted: dict[Value, str] = {}
        self._in_branch = False

    def model(self) -> Stored:
        """The source itself, if nothing has changed."""
        outputs = [x.name for x in self._stored.skeleton.graph.output]
        # No node reads these, so nothing can be told of a new name for them.
        fixed = [*outputs, *(x for n in self._staying for x in protos.captures(n.tag))]
        read = [*fixed, *(x for node in self._staying for x in node.tag.input)]
        self._legalize([name for name in dict.fromkeys(read) if name in self._terms])
        for node in self._staying:
            self._copy(node, [self._provided(x) for x in node.tag.input])
        for name in dict.fromkeys(fixed):
            if (now := self._provided(name)) != name:
                self._add("Identity", [now], name, {})
        return self._assembled(outputs)

    def _legalize(self, needed: list[str]) -> None:
        if schedule := self._dialect.schedule:
            others = schedule([term for name in needed if (term := self._terms[name])])
            self._terms = {n: x and others.get(x, x) for n, x in self._terms.items()}
        roots = [term for name in needed if (term := self._terms[name])]
        legal = {term: term for term in self._names}
        done = set(legal)
        terms = postorder(roots, legal, constants=False)
        rebuild(terms, legal, lambda term: self._dialect.legalize(term, done))
        roots = [legal.get(root, root) for root in roots]
        final = self._dialect.finished(roots, self._names, fuse=False)
        for name in (*needed, *self._terms.keys() - needed):
            if old := self._terms[name]:
                self._terms[name] = final.get(new := legal.get(old, old), new)
        for name in dict.fromkeys((*needed, *self._terms)):
            if now := self._terms[name]:
                self._wanted.setdefault(now, name)

    def _provided(self, name: str) -> str:
        """The name that a value of the source has now."""
        term = self._terms.get(name)
        return self._term(term) if term else name

    def _term(self, root: Value) -> str:
        if root.is_constant and root not in self._names:
            self._names[root] = self._constant(root)
        for term in postorder([root], self._names, constants=False):
            if term.op is kept:
                self._names[term] = self._kept(term)
                continue
            self._names[term] = SPELLINGS[term.op](self, term)
            if term in self._wanted:  # the last node that was added gives the result
                self._new[-1].output[0] = self._names[term] = self._wanted[term]
        return self._names[root]

    def _kept(self, term: Value) -> str:
        source, args = term.node.tag, iter(term.args)
        inputs = [(name, next(args) if name else None) for name in source.input]
        names = [self._term(x) if x and n in self._terms else n for n, x in inputs]
        if self._in_branch:
            output = self._add(source.op_type, names, "", {})
            self._new[-1].attribute.extend(source.attribute)
            return output
        copy = self._copy(term.node, names)
        if self._terms[source.output[0]] is not term:  # a guard has taken its name
            copy.output[0] = next(self._fresh)
        return str(copy.output[0])

    def _copy(self, node: Node, inputs: list[str]) -> NodeProto:
        copy = self._copies[node.position] = NodeProto()
        copy.CopyFrom(node.tag)
        copy.input[:] = inputs
        return copy

    def _constant(self, term: Value) -> str:
        if (small := unbroadcast(term)) is not term and 0 not in term.shape:
            return self("Expand", small, np.array(term.shape, np.int64))
        array = array_of(term)
        if compact(array).size * 16 < array.size:
            return self("Expand", compact(array), np.array(array.shape, np.int64))
        return self._names.get(canonical(term)) or self._initializer(array)

    def _initializer(self, array: Array) -> str:
        flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
        data = memoryview(flat.view(np.uint8).data)
        # Layers of one size share their tables of positions.
        shared = len(data) < SMALL_BYTES or array.dtype == np.int64
        key = (array.shape, array.dtype, bytes(data)) if shared else object()
        if key not in self._small:
            type_ = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = TensorProto(
                name=next(self._fresh), dims=array.shape, data_type=type_
            )
            hold(tensor, data, self._blobs)
            self._tensors.append(tensor)
            self._small[key] = tensor.name
        return self._small[key]

    def __call__(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        return self._add(op_type, [*map(self._operand, operands)], "", attributes)

    def branch(self, result: Value, given: Sequence[Value]) -> GraphProto:
        # Over leaves, so that no lowering looks into how the operands were made.
        leaves = {x: leaf(self._term(x), x.type) for x in given if not x.is_constant}
        names, wanted, start = self._names, self._wanted, len(self._new)
        self._names, self._wanted = names | {x: x.key for x in leaves.values()}, {}
        terms = in_build_order(postorder([result], leaves, constants=False))
        done = set(leaves.values())
        legal = rebuild(terms, leaves, lambda t: self._dialect.legalize(t, done))[
            result
        ]
        final = self._dialect.finished([legal], self._names, fuse=False)
        self._in_branch = True
        name = self._term(final.get(legal, legal))
        self._in_branch = False
        if len(self._new) == start:
            name = self("Identity", name)
        nodes, self._new[start:] = self._new[start:], []
        self._names, self._wanted = names, wanted
        shape = [n if isinstance(n, int) else None for n in result.shape]
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        return helper.make_graph(nodes, next(self._fresh), [], [output])

    def _operand(self, x: Operand) -> str:
        if isinstance(x, str | Value):
            return x if isinstance(x, str) else self._term(x)
        is_typed = isinstance(x, np.ndarray) and (
            x.dtype.kind == "f" or x.itemsize == 1
        )
        return self._initializer(np.asarray(x, None if is_typed else np.int64))

    def _add(
        self, op_type: str, inputs: list[str], output: str, attributes: dict[str, Any]
    ) -> str:
        name = next(self._fresh)
        node = helper.make_node(op_type, inputs, [output or name], name, **attributes)
        self._new.append(node)
        return output or name

    def _assembled(self, outputs: list[str]) -> Stored:
        positions = sorted(self._copies)
        nodes = [*(self._copies[i] for i in positions), *self._new]
        pinned = {n.position for n in self._staying if n.status is Status.PINNED}
        live, ordered = set(outputs), list[NodeProto]()
        for i in reversed(protos.in_order(nodes)):
            stays = i < len(positions) and positions[i] in pinned
            if stays or not live.isdisjoint(nodes[i].output):
                live.update(protos.reads(nodes[i]))
                ordered.append(nodes[i])
        ordered.reverse()
        if ordered == [node.tag for node in self._graph.nodes]:
            return self._stored
        model = self._stored.copy()
        graph = model.graph
        # An initializer goes only if this rewrite has taken its last use.
        spare = {x for node in graph.node for x in protos.reads(node)} - live
        spare -= {x.name for x in graph.input}
        for note in graph.quantization_annotation:
            spare -= {entry.value for entry in note.quant_parameter_tensor_names}
        before = protos.defined(graph)
        del graph.node[:]
        graph.node.extend(ordered)
        protos.remove(graph.initializer, lambda tensor: tensor.name in spare)
        graph.initializer.extend(t for t in self._tensors if t.name in live)
        gone = before - protos.defined(graph)
        protos.remove(graph.value_info, lambda value: value.name in gone)
        protos.remove(
            graph.quantization_annotation, lambda note: note.tensor_name in gone
        )
        return replace(self._stored, skeleton=model, blobs=self._blobs)
