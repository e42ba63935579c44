"""Restates the ops of a traced graph that torch-mlir would refuse, or lower wrongly."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten


def repair(graph: Graph) -> None:
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            node.args = tuple(map(_without_bare_weights, node.args))
        if node.target in _REPAIRS:
            last = node.prev
            with graph.inserting_before(node):
                better = _REPAIRS[node.target](node)
            while (last := last.next) is not node:
                last.meta["nn_module_stack"] = node.meta.get("nn_module_stack", {})
            if better:
                node.replace_all_uses_with(better)
                graph.erase_node(node)


def _call(op: Any, x: Node, *rest: Any) -> Node:
    node = x.graph.call_function(op, (x, *rest))
    given = torch.fx.map_arg(node.args, lambda arg: arg.meta["val"])
    with x.meta["val"].fake_mode:
        node.meta["val"] = op(*given)
    return node


def _without_bare_weights(arg: Any) -> Any:
    """torch-mlir refuses a weight that stands in a list, as a table of indices does."""
    if not isinstance(arg, list):
        return arg
    return [
        _call(aten.clone.default, x)
        if isinstance(x, Node)
        and x.op == "placeholder"
        and isinstance(x.meta["val"], torch.Tensor)
        else x
        for x in arg
    ]


def _oversized_window(node: Node) -> Node | None:
    """torch-mlir pads an image to fill the window, which can take gigabytes."""
    x: Any = node.args[0]
    window: Any = node.args[1]
    padding: Any = node.args[3] if node.args[3:] else [0]
    sizes = x.meta["val"].shape[-2:]
    larger = (
        isinstance(n, int) and k >= n for k, n in zip(window * 2, sizes, strict=False)
    )
    if any(padding) or node.args[6:] or node.kwargs or not all(larger):
        return None
    return _call(aten.avg_pool2d.default, x, list(sizes))


def _cropping_pad(node: Node) -> Node | None:
    """MLIR merges a pad that crops with a later pad, and so brings the pixels back."""
    x: Any = node.args[0]
    amounts: Any = node.args[1]
    if not any(isinstance(n, int) and n < 0 for n in amounts):
        return None
    for position, n in enumerate(amounts):
        if isinstance(n, int) and n < 0:
            ends = (0, n) if position % 2 else (-n, None)
            x = _call(aten.slice.Tensor, x, -1 - position // 2, *ends)
    grown = [max(n, 0) if isinstance(n, int) else n for n in amounts]
    return _call(aten.constant_pad_nd.default, x, grown, *node.args[2:])


def _runs(a: Sequence[Any], b: Sequence[Any]) -> Iterator[tuple[range, range]]:
    """The shortest runs of axes in two shapes that hold the same elements."""
    cuts = [(0, 0)]
    for i, j in itertools.product(range(1, len(a)), range(1, len(b))):
        later = i > cuts[-1][0] and j > cuts[-1][1]
        if later and statically_known_true(math.prod(a[:i]) == math.prod(b[:j])):
            cuts.append((i, j))
    for (i, j), (k, m) in itertools.pairwise([*cuts, (len(a), len(b))]):
        yield range(i, k), range(j, m)


def _dynamic_view(node: Node) -> Node | None:
    """torch-mlir takes one of two dynamic axes that a view joins or parts to be 1."""
    x: Any = node.args[0]
    sizes: Any = node.args[1]
    shapes = x.meta["val"].shape, node.meta["val"].shape
    if all(sum(isinstance(n, torch.SymInt) for n in shape) < 2 for shape in shapes):
        return None
    for old, new in reversed(list(_runs(*shapes))):
        if len(old) > 1:
            x = _call(torch.ops.prims.collapse.default, x, old[0], old[-1])
        if len(new) > 1:
            x = _call(aten.unflatten.int, x, old[0], [sizes[i] for i in new])
    found: Node = x
    return found


def _default_epsilon(node: Node) -> Node | None:
    """torch-mlir adds no epsilon to an RMSNorm that states none."""
    x, shape, weight, epsilon = (*node.args, None, None)[:4]
    if epsilon is not None or not isinstance(x, Node):
        return None
    dtype = torch.promote_types(x.meta["val"].dtype, torch.float32)
    return _call(aten.rms_norm.default, x, shape, weight, torch.finfo(dtype).eps)


_REPAIRS: dict[Any, Callable[[Node], Node | None]] = {
    aten.rms_norm.default: _default_epsilon,
    aten.avg_pool2d.default: _oversized_window,
    aten.constant_pad_nd.default: _cropping_pad,
    aten.view.default: _dynamic_view,
    aten._unsafe_view.default: _dynamic_view,
}
