"""The nodes that runtimes fuse by matching them as exporters write them.

A layer norm, a GELU, an attention or a quantized layer becomes one kernel only while
its nodes stand as they came, which is worth more than any rule gains on them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence

from onnx import NodeProto

#: A run of `_LINKS` that holds or touches one of these may be a fused kernel.
_ANCHORS = {"Erf", "Gelu", "HardSigmoid", "Sigmoid", "Tanh"}
_ANCHORS |= {
    "LayerNormalization",
    "Pow",
    "Sqrt",
    "Softmax",
    "ConvInteger",
    "MatMulInteger",
}
_LINKS = {"Add", "Cast", "Div", "Mul", "ReduceMean", "Sub", "Where"}
#: An attention also reaches through these, as far as its projections.
_HEADS = {"Concat", "Expand", "MatMul", "Reshape", "Split", "Transpose"}


def fused(nodes: Sequence[NodeProto], constants: Container[str]) -> set[int]:
    """Their positions. `constants` are the names that depend on no input."""
    touching: dict[str, list[int]] = defaultdict(list)
    for i, node in enumerate(nodes):
        for name in filter(None, (*node.input, *node.output)):
            touching[name].append(i)

    def spread(starts: Container[str], passes: Callable[[NodeProto], bool]) -> set[int]:
        stack = [i for i, node in enumerate(nodes) if node.op_type in starts]
        found = set(stack)
        while stack:
            node = nodes[stack.pop()]
            names = (x for x in (*node.input, *node.output) if x not in constants)
            new = {i for x in names for i in touching[x] if passes(nodes[i])} - found
            found |= new
            stack += (i for i in new if not is_projection(nodes[i]))
        return found

    def is_projection(node: NodeProto) -> bool:
        return node.op_type == "MatMul" and node.input[-1] in constants

    found = spread(_ANCHORS, lambda node: node.op_type in _LINKS)
    found |= spread({"Softmax"}, lambda n: n.op_type in _LINKS or n.op_type in _HEADS)
    for node in nodes:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            floats = node.input if node.op_type == "QuantizeLinear" else node.output
            found.update(i for name in floats[:1] for i in touching[name])
    return found
