"""`torch.compile(model, backend="eqsat")`: each graph that PyTorch captures is compiled.

PyTorch hands a graph its weights as inputs. eqsat gains most from constants, so they are
frozen, and the graph is compiled again when they change.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.convert_frame import compile_lock
from torch.export import Dim
from torch.fx import GraphModule, Node

import eqsat
from eqsat import forks
from eqsat.compiling import compile
from eqsat.compiling.compiled import Compiled
from eqsat.errors import Error, Unsupported
from eqsat.formats.torch import Mismatch, watch
from eqsat.formats.torch.effects import Effects, dense_order, traced

#: For one set of weights, at most this many programs are compiled; PyTorch runs the rest.
MAX_PROGRAMS = 16
_watching = threading.Lock()


def backend(
    graph: GraphModule, _: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are keywords of `eqsat.compile`."""
    known = set(compile.__kwdefaults__ or ()) - {"dynamic_shapes", "function", "inputs"}
    if strays := set(options or ()) - known:
        raise Error(
            f"eqsat has no option {min(strays)!r}; see {', '.join(sorted(known))}"
        )
    try:
        effects = Effects(graph)
    except Unsupported as error:
        _warn(str(error))
        return graph.forward
    if not (effects.computed or effects.written):  # it only takes views
        return graph.forward
    return _Captured(graph, effects, options or {}).call


def _warn(reason: str) -> None:
    warnings.warn(f"eqsat left a graph to PyTorch: {reason}", stacklevel=1)


def _is_weight(node: Node) -> bool:
    marked = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(marked) or isinstance(traced(node), torch.nn.Parameter)


class _Frozen(torch.nn.Module):
    """The graph as a model of its varying tensors alone, which writes to none of them."""

    def __init__(
        self,
        captured: _Captured,
        args: Sequence[Any],
        varying: Mapping[int, torch.Tensor],
        copies: Sequence[torch.Tensor],
    ) -> None:
        super().__init__()
        self.graph, self._captured = captured.graph, captured
        self._fixed = {i: x for i, x in enumerate(args) if not torch.is_tensor(x)}
        self._orders = {i: dense_order(x) for i, x in varying.items()}
        for i, copy in zip(captured.weights, copies, strict=False):
            self.register_buffer(f"weight{i}", copy)
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> Any:
        captured, effects = self._captured, self._captured.effects
        args = dict(self._fixed)
        for (i, order), x in zip(self._orders.items(), tensors, strict=True):
            if order != sorted(order):  # strides decide which ops give a view
                back = [order.index(axis) for axis in range(x.ndim)]
                x = x.permute(order).contiguous().permute(back)
            args[i] = x.clone() if i in effects.written else x
        args |= {i: getattr(self, f"weight{i}") for i in captured.weights}
        args |= {
            i: args[j].shape[axis]
            for i, (j, axis) in captured.sizes.items()
            if j in self._orders
        }
        outputs = self.graph(*(args[i] for i in sorted(args)))
        return [outputs[k] for k in effects.computed] + [
            args[i] for i in effects.written
        ]


class _Program(NamedTuple):
    run: Compiled
    is_dynamic: bool
    constants: dict[int, Any]  #: the numbers that it is compiled for


class _Programs(NamedTuple):
    """Those for one set of weights."""

    copies: list[torch.Tensor]
    compiled: list[_Program]
    #: They drop it as soon as a weight is freed.
    references: list[weakref.ref[torch.Tensor]]


class _Captured:
    """One graph, and the programs compiled for it. Inputs go by their positions."""

    def __init__(
        self, graph: GraphModule, effects: Effects, options: Mapping[str, Any]
    ) -> None:
        self.graph, self.effects, self._options = graph, effects, options
        nodes = graph.graph.find_nodes(op="placeholder")
        values = dict(enumerate(map(traced, nodes)))
        self.weights = [
            i for i, n in enumerate(nodes) if _is_weight(n) and i not in effects.written
        ]
        self._own_weights = [*graph.parameters(), *graph.buffers()]
        #: The dynamic axes of each tensor that is no weight.
        self._axes = {
            i: [axis for axis, n in enumerate(x.shape) if isinstance(n, torch.SymInt)]
            for i, x in values.items()
            if torch.is_tensor(x) and i not in self.weights
        }
        holders = {
            str(values[i].shape[a]): (i, a)
            for i, axes in self._axes.items()
            for a in axes
        }
        numbers = [
            i for i, x in values.items() if not torch.is_tensor(x) and nodes[i].users
        ]
        #: For each input that is a number, the tensor and the axis whose size it is.
        self.sizes = {i: holders.get(str(values[i]), (i, 0)) for i in numbers}
        self._is_dynamic = True
        #: By the identity of the weights, since layers of one class share a graph.
        self._programs: dict[tuple[int, ...], _Programs] = {}
        self._refusal, self._warn = "", functools.cache(_warn)

    def _split(
        self, args: Sequence[Any], is_dynamic: bool
    ) -> tuple[dict[int, torch.Tensor], dict[int, Any]]:
        """The tensors to call with, and the numbers that a program is compiled for.

        A count that no tensor holds is the size of an empty one.
        """
        tensors = {i: args[i] for i in self._axes}
        for i, (holder, _) in self.sizes.items():
            if is_dynamic and holder == i and type(args[i]) is int and args[i] > 1:
                tensors[i] = torch.empty(args[i], 0)
        return tensors, {
            i: args[i] for i, (holder, _) in self.sizes.items() if holder not in tensors
        }

    def call(self, *args: Any) -> Any:
        if not self.effects.can_restore(args):
            return self._in_pytorch(args, "it writes to a part of another tensor")
        programs, tried = self._programs_for(args), 0
        while True:
            for run, is_dynamic, constants in programs.compiled[tried:]:
                tensors, numbers = self._split(args, is_dynamic)
                tried += 1
                if numbers == constants:
                    with contextlib.suppress(Mismatch):
                        return self.effects.restored(args, run(*tensors.values()))
            if self._refusal or tried >= MAX_PROGRAMS:
                many = f"it has been compiled {MAX_PROGRAMS} times"
                return self._in_pytorch(args, self._refusal or many)
            # Exporting patches `nn.Module`, which Dynamo must not see on another thread.
            with compile_lock:
                if len(programs.compiled) > tried:  # another thread has added one
                    continue
                try:
                    programs.compiled.append(self._compiled(args, programs.copies))
                except Error as error:
                    # If PyTorch raises too, the data is at fault, and not the graph.
                    outputs = self.graph(*args)
                    self._refusal = str(error)
                    self._warn(self._refusal)
                    return outputs

    def _programs_for(self, args: Sequence[Any]) -> _Programs:
        weights = [*map(args.__getitem__, self.weights), *self._own_weights]
        key, known = tuple(map(id, weights)), self._programs
        with forks.postponed(), _watching:
            copies = [*map(watch.frozen, weights)]
            found = known.get(key)
            if found is None or not all(map(operator.is_, copies, found.copies)):
                references = [
                    weakref.ref(x, lambda _: known.pop(key, None)) for x in weights
                ]
                found = known[key] = _Programs(copies, [], references)
        return found

    def _compiled(self, args: Sequence[Any], copies: list[torch.Tensor]) -> _Program:
        """For all sizes that PyTorch left open or, failing that, for these."""

        def program(is_dynamic: bool) -> _Program:
            tensors, numbers = self._split(args, is_dynamic)
            axes = [dict.fromkeys(self._axes.get(i, [0]), Dim.AUTO) for i in tensors]
            # Tracing would take a tensor that is given twice to be one for ever.
            examples = (
                x.detach().clone(memory_format=torch.contiguous_format)
                for x in tensors.values()
            )
            run = eqsat.compile(
                _Frozen(self, args, tensors, copies),
                *examples,
                dynamic_shapes=(axes,) if is_dynamic and any(axes) else None,
                **self._options,
            )
            return _Program(run, is_dynamic, numbers)

        if self._is_dynamic and (self.sizes or any(self._axes.values())):
            with contextlib.suppress(Error):
                return program(is_dynamic=True)
        found = program(is_dynamic=False)
        self._is_dynamic = False
        return found

    def _in_pytorch(self, args: Sequence[Any], reason: str) -> Any:
        self._warn(reason)
        return self.graph(*args)
