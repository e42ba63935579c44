"""Walks over ONNX's protobuf messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
)

from eqsat.errors import Error

#: The two names of the standard domain.
STANDARD = ("", "ai.onnx")


def opset_of(model: ModelProto) -> int:
    """The version of the standard ops, or 0 for a model that has none."""
    return max(
        (o.version for o in model.opset_import if o.domain in STANDARD), default=0
    )


def bodies(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nested(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    """Every graph within these nodes, at any depth."""
    for node in nodes:
        for body in bodies(node):
            yield body
            yield from nested(body.node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    for owner in (model.graph, *model.functions):
        for graph in (owner, *nested(owner.node)):
            yield from graph.node


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor that is stored anywhere in a model."""
    nodes = list(all_nodes(model))
    graphs = [model.graph, *(body for node in nodes for body in bodies(node))]
    attributes = [a for node in nodes for a in node.attribute]
    attributes += (a for function in model.functions for a in function.attribute_proto)
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for graph in graphs:
        yield from graph.initializer
    for a in attributes:
        yield from [a.t] if a.HasField("t") else a.tensors
        sparse += [a.sparse_tensor] if a.HasField("sparse_tensor") else a.sparse_tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def given(graph: GraphProto) -> list[str]:
    """The names that have a value before any node has run."""
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return [*dict.fromkeys(x.name for x in (*graph.input, *graph.initializer, *sparse))]


def required(graph: GraphProto) -> list[ValueInfoProto]:
    """The inputs that must be given, since they have no default."""
    defaults = {tensor.name for tensor in graph.initializer}
    return [x for x in graph.input if x.name not in defaults]


def sizes_of(type_: TypeProto) -> list[int | None]:
    """A tensor's sizes, with None for each that is dynamic."""
    dims = type_.tensor_type.shape.dim
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None
        for d in dims
    ]


def defined(graph: GraphProto) -> set[str]:
    return {*given(graph), *(name for node in graph.node for name in node.output)}


def captures(node: NodeProto) -> list[str]:
    """The names that a node's bodies take from outside."""
    found: dict[str, None] = {}
    for body in bodies(node):
        own, read = defined(body), [name for n in body.node for name in reads(n)]
        read += (output.name for output in body.output)
        found.update((name, None) for name in read if name not in own)
    return [*found]


def reads(node: NodeProto) -> list[str]:
    """The inputs that are not left out, and then the captures."""
    return [*filter(None, node.input), *captures(node)]


def in_order(nodes: Sequence[NodeProto]) -> list[int]:
    """The positions of these nodes, each after those that it reads and else in turn."""
    makers = {name: i for i, node in enumerate(nodes) for name in node.output}
    order: dict[int, None] = {}
    entered: set[int] = set()
    stack = [(i, False) for i in reversed(range(len(nodes)))]
    while stack:
        i, ready = stack.pop()
        if ready or i in order:
            order[i] = None
        elif i in entered:
            raise Error(f"{describe(nodes[i])} depends on its own result")
        else:
            entered.add(i)
            stack.append((i, True))
            stack += [(makers[x], False) for x in reads(nodes[i])[::-1] if x in makers]
    return [*order]


def remove(items: Any, goes: Callable[[Any], bool]) -> None:
    """Take some messages out of a repeated field."""
    for i in reversed(range(len(items))):
        if goes(items[i]):
            del items[i]


def describe(node: NodeProto) -> str:
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"
