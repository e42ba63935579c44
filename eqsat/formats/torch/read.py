"""Reading: a traced program as a `Graph`. An op that has no terms stays with PyTorch."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from eqsat.errors import Declined, Error, Unsupported, require
from eqsat.formats.graph.conditions import Assertions
from eqsat.formats.graph.parts import signless
from eqsat.formats.graph.recorder import Computes, Declared, Recorder
from eqsat.formats.torch import elements
from eqsat.formats.torch.aten import LIFTS, Call
from eqsat.formats.torch.foreign import (
    NUMBERS,
    InPyTorch,
    is_arithmetic,
    is_array,
    results_of,
)
from eqsat.formats.torch.inputs import Domain
from eqsat.formats.torch.scalars import Scalars, expression_of
from eqsat.formats.torch.tensors import as_array
from eqsat.formats.torch.tracing import layer_of, user_inputs
from eqsat.ir.data import SMALL, Data
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import Dim, product
from eqsat.ir.types import F64, I1, I64, OPAQUE, Element
from eqsat.ir.value import Value
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of

#: Arguments that say how a tensor is stored. The result's type has what matters of them.
_STORAGE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_NUMBER_TYPES: dict[type, Element] = {
    **dict.fromkeys([int, torch.SymInt], I64),
    **dict.fromkeys([float, torch.SymFloat], F64),
    **dict.fromkeys([bool, torch.SymBool], I1),
}
_AS_NUMBER = {I64: torch.int64, F64: torch.float64, I1: torch.bool}


def label_of(node: Node) -> str:
    """The name of a node's op, as in `aten.add`."""
    target: Any = node.target
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket)
    return str(getattr(target, "__name__", target))


def _used(node: Node) -> set[Any]:
    """The positions of those of a node's several results that are read."""
    return {user.args[1] for user in node.users if user.users}


def _declared(traced: Any) -> Declared:
    if isinstance(traced, NUMBERS):
        return (), _NUMBER_TYPES[type(traced)]
    if not is_array(traced):
        return None
    sizes = map(expression_of, traced.shape)
    return [int(n) if n.is_Integer else None for n in sizes], elements.STORED[
        traced.dtype
    ]


def _literal(array: Any, element: Element) -> Value:
    """Large floats are held by reference. What a call may read later is copied."""
    is_weight = element.is_float and np.size(array) > SMALL
    own = np.array(signless(array), order="C", copy=None if is_weight else True)
    return mv.from_data(Data.of(own, element))


class Reader:
    def __init__(
        self,
        program: ExportedProgram,
        name: str,
        domain: Domain,
        computes: Computes,
        avoided: Collection[str] = (),
    ) -> None:
        """Ops whose labels are `avoided` stay with PyTorch, though they have terms."""
        self._program, self._name, self._avoided = program, name, avoided
        self._recorder, self._scalars = Recorder(name, computes), Scalars()
        #: What each node gives, as it is held. A list for one of several results.
        self._values: dict[Node, Any] = {}
        self._names: dict[Value, str] = {}
        self._read_inputs(domain)
        self._read_weights()
        for node in program.graph.nodes:
            if node.op == "call_function":
                self._read(node)

    def graph(self) -> Graph:
        [last] = self._program.graph.find_nodes(op="output")
        specs = zip(
            last.args[0], self._program.graph_signature.output_specs, strict=True
        )
        given = [node for node, spec in specs if spec.kind is OutputKind.USER_OUTPUT]
        if not all(is_array(node.meta["val"]) for node in given):
            raise Error(f"{self._name} gives a tensor that is no dense one of numbers")
        return self._recorder.graph([*map(self._stored, given)])

    def _read_inputs(self, domain: Domain) -> None:
        nodes = user_inputs(self._program)
        tensors = [n for n in nodes if isinstance(n.meta.get("val"), torch.Tensor)]
        if any(node.users for node in nodes if node not in tensors):
            raise Error("only a tensor's sizes can be dynamic, and not a number")
        traced, needs = [node.meta["val"] for node in tensors], Assertions()
        leaves = [self._recorder.input(_declared(x)) for x in traced]
        # A size that stands alone names its symbol, wherever a sum of it comes first.
        for x, leaf in zip(traced, leaves, strict=True):
            for size, own in zip(x.shape, leaf.shape, strict=False):
                if expression_of(size).is_Symbol:
                    self._scalars.unified(size, own, needs)
        found = [self._held(*pair, needs) for pair in zip(leaves, traced, strict=True)]
        for name, leaf, value in zip(domain.names, leaves, found, strict=True):
            self._names |= {leaf: name, value: name}
        domain.require(self._scalars, needs)
        self._recorder.lifted("input", "", found, needs)
        self._values.update(zip(tensors, found, strict=True))

    def _read_weights(self) -> None:
        program, known = self._program, dict[Any, Value]()
        weights: Mapping[Any, Any] = {**program.constants, **program.state_dict}
        nodes = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
            if spec.kind is InputKind.USER_INPUT or not node.users:
                continue
            x = weights.get(spec.target)
            if not is_array(x):
                self._values[node] = self._as_it_is(x)
                continue
            key = x.data_ptr(), x.shape, x.stride(), x.dtype  # tied weights are one
            if key not in known:
                known[key] = _literal(as_array(x), elements.STORED[x.dtype])
            self._values[node] = elements.loaded(known[key], x.dtype)

    def _as_it_is(self, weight: Any) -> Value:
        """A weight that only PyTorch can compute with, such as a sparse one."""
        own = weight.detach().clone() if isinstance(weight, torch.Tensor) else weight
        return self._recorder.foreign("weight", "", lambda _: [own], [], [None])[0]

    def _read(self, node: Node) -> None:
        if node.target is operator.getitem:
            several: Any = node.args[0]
            self._values[node] = self._values[several][node.args[1]]
        elif not self._is_worked_out(node):
            try:
                found = self._lifted(node)
            except (Declined, Unsupported):
                found = self._foreign(node)
            is_list = isinstance(node.meta.get("val"), list | tuple)
            self._values[node] = found if is_list else next(iter(found), None)

    def _is_worked_out(self, node: Node) -> bool:
        """Whether a node gives a number that is worked out wherever it is needed."""
        is_size = label_of(node).startswith("aten.sym_") and results_of(node)
        return is_arithmetic(node) or bool(is_size)

    def _value_of(self, node: Node) -> Any:
        traced: Any = node.meta.get("val")
        if isinstance(traced, NUMBERS):
            return self._scalars.number(expression_of(traced))
        require(is_array(traced), "an operand is no dense tensor")
        elements.held(traced.dtype)
        return self._values[node]

    def _arguments(self, node: Node, schema: Any) -> Iterator[Any]:
        for i, parameter in enumerate(schema.arguments):
            if parameter.name not in _STORAGE:
                default = node.kwargs.get(parameter.name, parameter.default_value)
                given = node.args[i] if i < len(node.args) else default
                found = torch.fx.map_arg(given, self._value_of)
                found = list(found) if isinstance(found, list | tuple) else found
                if not any(
                    kind in str(parameter.type) for kind in ("Tensor", "number")
                ):
                    listed = found if isinstance(found, list) else [found]
                    is_known = not any(isinstance(x, Value) for x in listed)
                    require(is_known, "a size depends on data")
                require(not isinstance(found, complex), "a number is complex")
                yield found

    def _lifted(self, node: Node) -> Sequence[Value | None]:
        op: Any = node.target
        label, traced = label_of(node), results_of(node)
        known = (
            getattr(op, "namespace", "") in ("aten", "eqsat") and op.__name__ in LIFTS
        )
        require(known and label not in self._avoided, "it has no lift")
        n = Call(node, self._scalars, self._value_of, self._names)
        arguments = [*self._arguments(node, op._schema)]
        if traced and all(is_array(x) and 0 in n.sizes(x.shape) for x in traced):
            found: Any = [mv.full(n.sizes(x.shape), 0, I1) for x in traced]
        else:
            operands = (x for x in arguments if isinstance(x, Value))
            require(all(0 not in x.shape for x in operands), "an operand is empty")
            found = LIFTS[op.__name__](n, *arguments)
        found = [found] if isinstance(found, Value) else found
        if None in found:
            require(
                all(found[i] for i in _used(node)), "one of its results has no terms"
            )
        results = [
            x and self._fitted(x, like, n.conditions)
            for x, like in zip(found, traced, strict=True)
        ]
        self._recorder.lifted(
            label, layer_of(node), [*filter(None, results)], n.conditions
        )
        return results

    def _fitted(self, x: Value, traced: Any, needs: Assertions) -> Value:
        """A lift's result in the type that tracing saw."""
        if isinstance(traced, NUMBERS):
            dtype = _AS_NUMBER[_NUMBER_TYPES[type(traced)]]
            self._scalars.hold(
                traced, x := elements.converted(mv.reshape(x, ()), dtype)
            )
            return x
        require(is_array(traced), "it gives no dense tensor")
        if 0 in x.shape and x.rank == traced.dim():  # IREE refuses most ops on nothing
            x = mv.full(x.shape, 0, x.element)
        if x.rank != traced.dim():
            shape = [self._scalars.size(expression_of(size)) for size in traced.shape]
            needs.same(x.type.size, product(shape))
            x = mv.reshape(x, shape)
        for size in x.shape:
            needs.at_least(size, 0)
        return elements.converted(self._in_its_shape(x, traced, needs), traced.dtype)

    def _in_its_shape(self, x: Value, traced: Any, needs: Assertions) -> Value:
        pairs = zip(traced.shape, x.shape, strict=True)
        return mv.assume(x, [self._scalars.unified(*pair, needs) for pair in pairs])

    def _held(self, x: Value, traced: Any, needs: Assertions) -> Value:
        """An input, or a result of PyTorch's."""
        if x.type == OPAQUE:
            return x
        if isinstance(traced, NUMBERS):
            self._scalars.hold(traced, x)
            return x
        return elements.loaded(self._in_its_shape(x, traced, needs), traced.dtype)

    def _stored(self, node: Node) -> Any:
        traced = node.meta.get("val")
        if node not in self._values:
            return self._scalars.size(expression_of(traced))
        x: Value = self._values[node]
        if x.op is mv.assume:
            x = x.args[0] if not x.args[0].args else x
        return elements.stored(x, traced.dtype) if is_array(traced) else x

    def _foreign(self, node: Node) -> Sequence[Value | None]:
        label, layer, traced = label_of(node), layer_of(node), results_of(node)
        where = f"{layer}: {label}" if layer else label
        call = InPyTorch(node, where, self._program.graph_module.get_submodule)
        operands: list[Value | Dim] = [*map(self._stored, call.operands)]
        declared = [*map(_declared, traced)]
        found = self._folded(node, call, operands, declared) or self._recorder.foreign(
            label, layer, call, operands, declared
        )
        needs = Assertions()
        used = _used(node) if isinstance(node.meta.get("val"), list | tuple) else {0}
        # What tracing says of a result that was not asked for need not be true.
        results = [
            self._held(x, like, needs) if i in used else x
            for i, (x, like) in enumerate(zip(found, traced, strict=True))
        ]
        self._recorder.lifted(label, layer, results, needs)
        return results

    def _folded(
        self,
        node: Node,
        call: InPyTorch,
        operands: Sequence[Value | Dim],
        declared: Sequence[Declared],
    ) -> list[Value]:
        """The results of an op on constants, unless it draws random numbers or fails."""
        tags = getattr(node.target, "tags", [torch.Tag.nondeterministic_seeded])
        fixed = (
            x.is_constant if isinstance(x, Value) else type(x) is int for x in operands
        )
        if (
            torch.Tag.nondeterministic_seeded not in tags
            and all(fixed)
            and all(declared)
        ):
            with contextlib.suppress(Error):
                found = call(
                    [array_of(x) if isinstance(x, Value) else x for x in operands]
                )
                types = (each[1] for each in declared if each)
                return [*map(_literal, found, types)]
        return []
