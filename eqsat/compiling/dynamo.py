"""`torch.compile(model, backend="eqsat")`: each graph that PyTorch captures is compiled.

PyTorch hands a graph its weights as inputs. eqsat gains most from constants, so they are
frozen, and the graph is compiled again when they change.
"""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim
from torch.fx import GraphModule, Node

import eqsat
from eqsat.compiling import compile
from eqsat.compiling.compiled import Compiled
from eqsat.errors import Error
from eqsat.formats.torch import Mismatch
from eqsat.formats.torch.watch import Watch

#: For one set of weights, at most this many programs are compiled; PyTorch runs the rest.
MAX_PROGRAMS = 16


def backend(
    graph: GraphModule, _: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are keywords of `eqsat.compile`."""
    known = set(compile.__kwdefaults__ or ()) - {"dynamic_shapes", "function", "inputs"}
    if strays := set(options or ()) - known:
        raise Error(
            f"eqsat has no option {min(strays)!r}; see {', '.join(sorted(known))}"
        )
    return _Captured(graph, options or {}).call


def _traced(node: Node) -> Any:
    return node.meta.get("example_value")


def _is_weight(node: Node) -> bool:
    marked = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(marked) or isinstance(_traced(node), torch.nn.Parameter)


class _Frozen(torch.nn.Module):
    """The graph as a model of its varying tensors alone."""

    def __init__(self, captured: _Captured, args: Sequence[Any]) -> None:
        super().__init__()
        self.graph, self._captured = captured.graph, captured
        self._fixed = {i: x for i, x in enumerate(args) if not torch.is_tensor(x)}
        self._varying = list(captured.varying(args))
        for i in captured.weights:
            self.register_buffer(f"weight{i}", args[i].detach())
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> Any:
        captured = self._captured
        args = self._fixed | dict(zip(self._varying, tensors, strict=True))
        args |= {i: getattr(self, f"weight{i}") for i in captured.weights}
        args |= {
            i: args[j].shape[axis]
            for i, (j, axis) in captured.sizes.items()
            if j in self._varying
        }
        return self.graph(*(args[i] for i in sorted(args)))


class _Captured:
    """One graph, and the programs compiled for it. Inputs go by their positions."""

    def __init__(self, graph: GraphModule, options: Mapping[str, Any]) -> None:
        self.graph, self._options = graph, options
        nodes = graph.graph.find_nodes(op="placeholder")
        values = dict(enumerate(map(_traced, nodes)))
        self.weights = [i for i, node in enumerate(nodes) if _is_weight(node)]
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
        self._programs: dict[
            tuple[int, ...], tuple[Watch, list[tuple[Any, Compiled]]]
        ] = {}
        self._refusal, self._warned = "", set[str]()
        self._lock = threading.RLock()

    def varying(self, args: Sequence[Any]) -> dict[int, torch.Tensor]:
        """The tensors to call with. A count that none holds is the size of an empty one."""
        tensors = {i: args[i] for i in self._axes}
        for i, (holder, _) in self.sizes.items():
            if (
                self._is_dynamic
                and holder == i
                and type(args[i]) is int
                and args[i] > 1
            ):
                tensors[i] = torch.empty(args[i], 0)
        return tensors

    def call(self, *args: Any) -> Any:
        if torch.is_grad_enabled() and any(
            getattr(x, "requires_grad", 0) for x in args
        ):
            return self._in_pytorch(args, "it needs gradients; see torch.no_grad()")
        with self._lock:
            programs = self._programs_for([args[i] for i in self.weights])
        for fixed, program in programs:
            if fixed == self._constants(args):
                with contextlib.suppress(Mismatch):
                    return program(*self.varying(args).values())
        if len(programs) >= MAX_PROGRAMS:
            return self._in_pytorch(args, f"it has been compiled {MAX_PROGRAMS} times")
        new = None if self._refusal else self._compiled(args)
        if new is None:
            return self._in_pytorch(args, self._refusal)
        programs.append((self._constants(args), new))
        return new(*self.varying(args).values())

    def _constants(self, args: Sequence[Any]) -> dict[int, Any]:
        """The numbers that a program for these inputs is compiled for."""
        varying = self.varying(args)
        return {
            i: args[i] for i, (holder, _) in self.sizes.items() if holder not in varying
        }

    def _programs_for(self, weights: list[torch.Tensor]) -> list[tuple[Any, Compiled]]:
        key = tuple(map(id, weights))
        if key not in self._programs or self._programs[key][0].has_changed():
            self._programs = {
                k: v for k, v in self._programs.items() if v[0].is_alive()
            }
            self._programs[key] = Watch(weights), []
        return self._programs[key][1]

    def _compiled(self, args: Sequence[Any]) -> Compiled | None:
        """For all sizes that PyTorch left open or, failing that, for these."""
        tensors = self.varying(args)
        axes = [dict.fromkeys(self._axes.get(i, [0]), Dim.AUTO) for i in tensors]
        shapes = (axes,) if self._is_dynamic and any(axes) else None
        try:
            return eqsat.compile(
                _Frozen(self, args),
                *tensors.values(),
                dynamic_shapes=shapes,
                **self._options,
            )
        except Error as error:
            if shapes is None:
                self._refusal = str(error)
                return None
        self._is_dynamic = False
        return self._compiled(args)

    def _in_pytorch(self, args: Sequence[Any], reason: str) -> Any:
        if reason not in self._warned:
            self._warned.add(reason)
            warnings.warn(f"eqsat left a graph to PyTorch: {reason}", stacklevel=1)
        return self.graph(*args)
