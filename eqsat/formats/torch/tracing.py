"""A model traced on example arguments: a graph from tensors to tensors."""

from __future__ import annotations

import contextlib
import inspect
import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.dynamic_shapes import _tree_map_with_path
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from eqsat.errors import Error
from eqsat.formats.torch.nesting import Nesting
from eqsat.formats.torch.recurrent import whole_layers
from eqsat.formats.torch.tensors import as_array

aten = torch.ops.aten
_COLOURS = re.compile(r"\x1b\[\d+m")
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def exporting(name: str, tool: str) -> Iterator[None]:
    """Turn an exporter's failure into an `Error`, and keep its deprecations quiet."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    except Error:
        raise
    except Exception as error:
        cause = _COLOURS.sub("", str(error)).strip()[:500] or type(error).__name__
        raise Error(f"{tool} cannot export {name}: {cause}") from error


def named_arguments(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """A call's arguments by name, however they were passed, less those at their default."""
    named: dict[str, Any] = {}
    for name, given in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            named |= {f"{name}[{i}]": item for i, item in enumerate(given)}
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= given
        elif given is not parameter.default:
            named[name] = given
    return named


class _Flat(torch.nn.Module):
    """The model on its positional and keyword arguments in a row, giving only tensors."""

    def __init__(self, model: torch.nn.Module, trace: Trace) -> None:
        super().__init__()
        self.model, self._trace = model, trace

    def forward(self, *arguments: Any) -> list[torch.Tensor]:
        trace = self._trace
        with whole_layers(self.model):
            trace.nesting = Nesting(trace.call(arguments))
        return [_as_tensor(leaf) for leaf in trace.nesting.leaves]


def _as_tensor(leaf: Any) -> torch.Tensor:
    if isinstance(leaf, torch.Tensor):
        return leaf
    kinds = {torch.SymInt: torch.int64, torch.SymBool: torch.bool}
    return torch.full((), leaf, dtype=kinds.get(type(leaf), torch.float64))


class Trace:
    nesting: Nesting  #: of the model's result

    def __init__(
        self,
        model: torch.nn.Module | ExportedProgram,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        dynamic_shapes: Any = None,
    ) -> None:
        self.name = type(model).__name__
        given = model if isinstance(model, ExportedProgram) else None
        if given and not (args or kwargs):
            args, kwargs = given.example_inputs or ((), {})
        self.model = model.module() if isinstance(model, ExportedProgram) else model
        #: An exported program takes by name just what it was exported with by name.
        self._keywords = given.call_spec.in_spec.child(1).context if given else []
        self.signature = inspect.signature(self.model.forward)
        try:
            #: The examples, by the names that `named_arguments` gives.
            self.arguments = named_arguments(self.signature, args, kwargs)
        except TypeError as error:
            raise Error(f"the examples do not suit {self.name}: {error}") from None
        self._bound = self.signature.bind(*args, **kwargs)
        if given and dynamic_shapes is None:
            dynamic_shapes = self._shapes_of(given)
        shapes = self._by_argument(dynamic_shapes, args, kwargs)
        _log.info("tracing %s", self.name)
        # Examples that are one tensor would become one input.
        examples = pytree.tree_map_only(
            torch.Tensor,
            lambda x: x.detach().clone(memory_format=torch.contiguous_format),
            tuple(self.arguments.values()),
        )
        with exporting(self.name, "PyTorch"), torch.no_grad():
            #: For each tensor, the least size that the user has stated for an axis.
            self.least = _least_sizes(examples, shapes)
            self.program = torch.export.export(
                _Flat(self.model, self), examples, dynamic_shapes=shapes, strict=False
            )

    def fingerprint(self) -> Iterator[bytes | memoryview]:
        """The graph with the shapes that it takes, and then every weight."""
        program = self.program
        for module in program.graph_module.modules():
            yield getattr(module, "code", "").encode()
        inputs = [node.meta.get("val") for node in user_inputs(program)]
        yield repr((inputs, program.range_constraints)).encode()
        for name, item in {**program.state_dict, **program.constants}.items():
            if not isinstance(item, torch.Tensor):
                raise Error(f"{self.name} holds {name}, which is no tensor")
            yield repr((name, item.dtype, item.shape)).encode()
            item = item if item.layout is torch.strided else item.to_dense()
            yield as_array(item.detach().contiguous()).reshape(-1).view("u1").data

    def may_be_random(self) -> bool:
        graphs = (
            getattr(m, "graph", None) for m in self.program.graph_module.modules()
        )
        ops = (node.target for graph in graphs if graph for node in graph.nodes)
        # Attention has the tag for its dropout, which is off unless the model is training.
        others = (
            op for op in ops if op is not aten.scaled_dot_product_attention.default
        )
        return any(module.training for module in self.model.modules()) or any(
            torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
            for op in others
        )

    def call(self, arguments: Sequence[Any]) -> Any:
        """The model itself, on values in place of `self.arguments`."""
        given = dict(zip(self.arguments, arguments, strict=True))
        bound: dict[str, Any] = {}
        for name, example in self._bound.arguments.items():
            kind = self.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                bound[name] = [given[f"{name}[{i}]"] for i in range(len(example))]
            elif kind is inspect.Parameter.VAR_KEYWORD:
                bound[name] = {key: given[key] for key in example}
            else:
                bound[name] = given.get(name, example)
        named = {name: bound.pop(name) for name in self._keywords if name in bound}
        call = inspect.BoundArguments(self.signature, bound)
        return self.model(*call.args, **call.kwargs, **named)

    def _by_argument(
        self, shapes: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...]] | None:
        """`dynamic_shapes` as `torch.export` takes it for the model, restated for `_Flat`."""
        if not shapes:
            return None
        if hasattr(shapes, "dynamic_shapes"):  # such as a `ShapesCollection`
            shapes = shapes.dynamic_shapes(self.model, tuple(args), dict(kwargs))
        names = list(self._bound.arguments)
        if not isinstance(shapes, Mapping):
            if not isinstance(shapes, list | tuple) or len(shapes) != len(names):
                raise Error(f"dynamic_shapes needs an entry for each of {names}")
            shapes = dict(zip(names, shapes, strict=True))
        found: dict[str, Any] = {}
        for name, spec in shapes.items():
            kind = getattr(self.signature.parameters.get(name), "kind", None)
            if kind is inspect.Parameter.VAR_POSITIONAL:
                found |= {f"{name}[{i}]": each for i, each in enumerate(spec or ())}
            elif kind is inspect.Parameter.VAR_KEYWORD:
                found |= spec or {}
            elif name in names or name in self.arguments:
                found[name] = spec
            else:
                raise Error(f"dynamic_shapes names {name!r}, which is none of {names}")
        return (tuple(found.get(name) for name in self.arguments),)

    def _shapes_of(self, program: ExportedProgram) -> dict[str, Any]:
        """The axes that an exported program left dynamic."""
        names = [n for n in self.arguments if n not in self._keywords] + self._keywords
        spec = pytree.tree_structure({n: self.arguments[n] for n in names})

        def dynamic(size: Any) -> Any:
            ends = program.range_constraints.get(size.node.expr)
            low = int(ends.lower) if ends and ends.lower > 2 else None
            high = int(ends.upper) if ends and ends.upper.is_Integer else None
            return Dim.AUTO(min=low, max=high)

        axes = [
            {
                i: dynamic(n)
                for i, n in enumerate(x.shape)
                if isinstance(n, torch.SymInt)
            }
            if isinstance(x, torch.Tensor)
            else None
            for x in (node.meta.get("val") for node in user_inputs(program))
        ]
        return dict(pytree.tree_unflatten(axes, spec))


def _least_sizes(examples: Any, shapes: Any) -> list[dict[int, int]]:
    found: list[dict[int, int]] = []

    def visit(_: Any, x: Any, spec: Any = None) -> None:
        if isinstance(x, torch.Tensor):
            axes = spec.items() if isinstance(spec, Mapping) else enumerate(spec or ())
            found.append({i % x.dim(): getattr(n, "min", 1) or 1 for i, n in axes})

    _tree_map_with_path(
        visit, (examples,), *[shapes] * bool(shapes), tree_name="inputs"
    )
    return found


def user_inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    """A node for each leaf of the arguments. Its `val` is a fake tensor, or a constant."""
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    return [
        node
        for node, spec in zip(placeholders, specs, strict=True)
        if spec.kind is InputKind.USER_INPUT
    ]


def layer_of(node: torch.fx.Node) -> str:
    """The path of the innermost module that ran a node; "" for the model itself."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return layer_among(paths)


def layer_among(paths: Sequence[str]) -> str:
    """The last of these paths within `_Flat`, as a path within the user's model."""
    inner = (p.removeprefix("model.") for p in paths[::-1] if p.startswith("model."))
    return next(inner, "")


def require_pure(program: ExportedProgram, name: str) -> None:
    for spec in program.graph_signature.output_specs:
        if spec.kind is OutputKind.USER_INPUT_MUTATION:
            raise Error(
                f"{name} writes to one of its arguments, which eqsat never does"
            )
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            state = str(spec.target).removeprefix("model.")
            raise Error(
                f"{name} changes its own {state} at each call;"
                " if it is in training mode, call .eval() first"
            )


def with_any_strides(program: ExportedProgram) -> ExportedProgram:
    """The program without writes, and with a dense copy before each view.

    A view needs the strides that it was traced with. The simpler ops that stand for an
    attention give others, where there is more than one sequence.
    """
    program = program.run_decompositions({})
    graph, dense = program.graph, {"memory_format": torch.contiguous_format}
    for view in graph.find_nodes(op="call_function", target=aten.view.default):
        with graph.inserting_before(view):
            copy = graph.call_function(aten.clone.default, view.args[:1], dense)
        copy.meta = {**view.meta, "val": view.args[0].meta["val"].clone(**dense)}
        view.update_arg(0, copy)
    program.graph_module.recompile()
    return program


def drop_constant_inputs(program: ExportedProgram) -> None:
    """A flag, a number or None was traced as a constant, and is no input."""
    for node in user_inputs(program):
        if not isinstance(node.meta.get("val"), torch.Tensor):
            if node.users:
                raise Error("only a tensor's sizes can be dynamic, and not a number")
            program.graph.erase_node(node)
