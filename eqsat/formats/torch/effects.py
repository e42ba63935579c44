"""What a graph of `torch.compile` does beside computing values.

A compiled program gives new, contiguous tensors. The code around a graph relies on more:
which results are views of what, their strides, and writes to the inputs. Dynamo's traced
tensors show all of that, so it is restored after each call.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
import torch
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from eqsat.errors import Unsupported

#: Reads a size from a call's arguments, followed by its computed results.
_Source = Callable[[Sequence[Any]], Any]


class _Layout(NamedTuple):
    offset: Any
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]

    def over(self, x: torch.Tensor, start: Any = 0) -> torch.Tensor:
        return x.as_strided(self.shape, self.strides, start + self.offset)

    @property
    def end(self) -> Any:
        steps = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum(max(n - 1, 0) * stride for n, stride in steps)


def traced(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else node


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def _expression(n: Any) -> Any:
    return n.node.expr if isinstance(n, torch.SymInt) else sympy.Integer(n)


def _layout(x: torch.Tensor, start: Any = 0) -> _Layout:
    return _Layout(
        _expression(x.storage_offset()) - _expression(start),
        tuple(map(_expression, x.shape)),
        tuple(map(_expression, x.stride())),
    )


def _storage(x: torch.Tensor) -> int:
    return int(x.untyped_storage()._cdata)


def _is_plain(x: Any) -> bool:
    return (
        isinstance(x, FakeTensor)
        and x.device.type == "cpu"
        and x.layout is torch.strided
        and not (x.is_nested or x.is_quantized)
    )


def _origin(node: Node) -> Node:
    """The node that made the memory of this one's tensor."""
    storage = _storage(traced(node))

    def holds(other: Node) -> bool:
        leaves = pytree.tree_leaves(traced(other))
        return any(_is_plain(x) and _storage(x) == storage for x in leaves)

    while earlier := next(filter(holds, node.all_input_nodes), None):
        node = earlier
    return node


def _name(node: Node) -> str:
    is_method = node.op == "call_method"
    return str(node.target) if is_method else getattr(node.target, "__name__", "")


def _require_no_other_effect(graph: GraphModule, inputs: Sequence[Any]) -> None:
    grad_mode = torch.is_grad_enabled()
    for node in graph.graph.nodes:
        name = _name(node).partition(".")[0]
        if name == "_set_grad_enabled":
            grad_mode = node.args[0]
        elif node.op == "call_function":
            is_setter = name.lstrip("_").startswith(("set_", "manual_seed"))
            _require(not is_setter, f"it calls {name}")
        _require("as_strided" not in name, "it depends on how tensors lie in memory")
        packet: Any = getattr(torch.ops.aten, name, None) if name[-1:] == "_" else None
        if packet and any(traced(node) is x for x in inputs):
            tags = [
                t for each in packet.overloads() for t in getattr(packet, each).tags
            ]
            _require(torch.Tag.inplace_view not in tags, f"it calls {name} on an input")
    _require(grad_mode == torch.is_grad_enabled(), "it switches gradients on or off")


def _written(graph: GraphModule, inputs: Sequence[Any]) -> list[int]:
    """A traced input may have counted a write before the graph began, so it is run again."""
    counts = {i: x._version for i, x in enumerate(inputs) if torch.is_tensor(x)}
    if not any(counts.values()):
        return []
    with inputs[next(iter(counts))].fake_mode, torch.inference_mode(False):
        with torch.no_grad():
            graph(*inputs)
        return [i for i, count in counts.items() if inputs[i]._version != count]


def _sources(values: Sequence[Any]) -> Iterator[tuple[Any, _Source]]:
    for i, x in enumerate(values):
        if isinstance(x, torch.SymInt):
            yield _expression(x), operator.itemgetter(i)
        elif torch.is_tensor(x):
            for axis, n in enumerate(x.shape):
                yield _expression(n), functools.partial(_size, i, axis)


def _size(i: int, axis: int, values: Sequence[Any]) -> Any:
    return values[i].shape[axis]


def _stride(i: int, axis: int, values: Sequence[Any]) -> Any:
    return values[i].stride(axis)


def dense_order(x: torch.Tensor) -> list[int]:
    """Its axes, from the one with the longest stride."""
    if x.is_contiguous():
        return list(range(x.ndim))
    return sorted(range(x.ndim), key=lambda axis: -x.stride()[axis])


def _fill(target: torch.Tensor, values: torch.Tensor) -> None:
    for axis, stride in enumerate(target.stride()):
        if not stride and target.shape[axis]:  # it is broadcast
            target, values = target.narrow(axis, 0, 1), values.narrow(axis, 0, 1)
    target.copy_(values)


class Effects:
    """Inputs and outputs go by their positions. It raises `Unsupported` with a reason."""

    def __init__(self, graph: GraphModule) -> None:
        places = graph.graph.find_nodes(op="placeholder")
        [last] = graph.graph.find_nodes(op="output")
        nodes = last.args[0]
        inputs, outputs = [*map(traced, places)], [*map(traced, nodes)]
        tensors = {k: y for k, y in enumerate(outputs) if torch.is_tensor(y)}
        _require(
            all(_is_plain(x) for x in (*inputs, *outputs) if torch.is_tensor(x)),
            "it has a tensor that is not a dense one on the CPU",
        )
        _require(
            not any(y.requires_grad for y in tensors.values()),
            "it needs gradients; see torch.no_grad()",
        )
        _require_no_other_effect(graph, inputs)
        #: The inputs whose new values a program gives, after its `computed` outputs.
        self.written = _written(graph, inputs)
        _require(
            not any(inputs[i].grad_fn for i in self.written),
            "it needs gradients; see torch.no_grad()",
        )
        self._count = len(outputs)
        #: For each output that is a view of an input: that input, and whether it is all of it.
        self._views: dict[int, tuple[int, bool]] = {}
        #: For each output that is the same tensor as an earlier one, that one.
        self._twins: dict[int, int] = {}
        self._layouts: dict[int, _Layout] = {}
        groups: dict[int, list[int]] = {}
        for k, y in tensors.items():
            origin = _origin(nodes[k])
            _require(origin.op != "get_attr", "it gives a view of a constant")
            _require(not (y.is_conj() or y.is_neg()), "it gives a conjugate view")
            if (first := next(j for j, x in tensors.items() if x is y)) < k:
                self._twins[k] = first
            elif origin in places:
                x = traced(origin)
                _require(x.dtype == y.dtype, "it gives a view in another type")
                self._views[k] = places.index(origin), x is y
                self._layouts[k] = _layout(y, x.storage_offset())
            else:
                groups.setdefault(_storage(y), []).append(k)
                self._layouts[k] = _layout(y)
        #: The outputs that share each new block of memory, from those that are no views.
        self._groups = [
            sorted(group, key=lambda k: tensors[k]._is_view())
            for group in groups.values()
        ]
        for group in self._groups:
            types = {tensors[k].dtype for k in group}
            _require(len(types) == 1, "it gives a view in another type")
        self._owners = {k for k, y in tensors.items() if not y._is_view()}
        skipped = self._views.keys() | self._twins.keys()
        self.computed = [k for k in range(len(outputs)) if k not in skipped]
        self._bind(inputs, [outputs[k] for k in self.computed])
        self._layouts_at = functools.lru_cache(256)(self._evaluated)

    def _bind(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        """Find where a call shows each size that the layouts depend on."""
        sources = dict(_sources([*inputs, *results]))
        for i, x in enumerate(inputs):
            for axis, n in enumerate(x.stride() if torch.is_tensor(x) else ()):
                sources.setdefault(_expression(n), functools.partial(_stride, i, axis))
        self._terms = set(pytree.tree_leaves([*self._layouts.values()]))
        symbols = {s for term in self._terms for s in term.free_symbols}
        _require(symbols <= sources.keys(), "its strides depend on values")
        self._symbols = {symbol: sources[symbol] for symbol in symbols}

    def _evaluated(self, sizes: tuple[int, ...]) -> dict[int, _Layout]:
        known = dict(zip(self._symbols, map(sympy.Integer, sizes), strict=True))
        value = {term: int(term.xreplace(known)) for term in self._terms}.__getitem__
        return {
            k: _Layout(value(offset), (*map(value, shape),), (*map(value, strides),))
            for k, (offset, shape, strides) in self._layouts.items()
        }

    def can_restore(self, args: Sequence[Any]) -> bool:
        """A program takes each input for dense and apart, which matters where it writes."""
        if not self.written:
            return True
        storages = [_storage(x) for x in args if torch.is_tensor(x)]
        return all(
            storages.count(_storage(x)) == 1
            and x.permute(dense_order(x)).is_contiguous()
            for x in map(args.__getitem__, self.written)
        )

    def restored(self, args: Sequence[Any], results: Sequence[Any]) -> tuple[Any, ...]:
        """The graph's outputs, from what a program gave for it."""
        found = dict(zip(self.computed, results, strict=False))
        for i, new in zip(self.written, results[len(found) :], strict=True):
            with torch.inference_mode(args[i].is_inference()), torch.no_grad():
                args[i].copy_(new)
        values = [*args, *results]
        layouts = self._layouts_at(tuple(f(values) for f in self._symbols.values()))
        for k, (i, is_whole) in self._views.items():
            x = args[i].detach() if args[i].requires_grad else args[i]
            found[k] = x if is_whole else layouts[k].over(x, x.storage_offset())
        for group in self._groups:
            first = layouts[group[0]]
            if (
                len(group) > 1
                or first.offset
                or found[group[0]].stride() != first.strides
            ):
                self._lay_out(group, layouts, found)
        return tuple(found[self._twins.get(k, k)] for k in range(self._count))

    def _lay_out(
        self, group: Sequence[int], layouts: dict[int, _Layout], found: dict[int, Any]
    ) -> None:
        dtype = found[group[0]].dtype
        size = max(layouts[k].end for k in group) * dtype.itemsize
        # What no output covers costs nothing, as NumPy's zeros are untouched pages.
        base = torch.from_numpy(np.zeros(size, np.uint8)).view(dtype)
        for k in group:
            view = layouts[k].over(base)
            _fill(view, found[k])
            if k in self._owners:
                view = base = view.detach()
            found[k] = view
