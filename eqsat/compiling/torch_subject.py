"""A PyTorch model as something to compile: PyTorch itself says what is right."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from eqsat.compiling import variants
from eqsat.compiling.subject import Reference, array_from, is_tensor, like_inputs
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error
from eqsat.formats import Runtime
from eqsat.formats.graph.document import GraphDocument
from eqsat.formats.graph.parts import signless
from eqsat.formats.torch import Mismatch
from eqsat.formats.torch.decomposing import decomposed
from eqsat.formats.torch.inputs import Domain, Shapes
from eqsat.formats.torch.read import Reader
from eqsat.formats.torch.tensors import as_array, as_tensor
from eqsat.formats.torch.tracing import Trace, named_arguments
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.ir.types import Array
from eqsat.module import Module, parse
from eqsat.targets.target import Target
from eqsat.validation.compare import error_between
from eqsat.validation.graphs import evaluated, takes_sizes
from eqsat.validation.margin import graph_limit

#: Results that differ by this many times the tolerance come of different programs.
_LEEWAY = 10
_log = logging.getLogger(__name__)


def _shapes(arrays: Sequence[Array]) -> Shapes:
    return tuple(x.shape for x in arrays)


@contextlib.contextmanager
def _unchanged(model: torch.nn.Module) -> Iterator[None]:
    """Let a model run, and put back what a layer in training mode keeps track of."""
    saved = [(x, x.clone()) for x in model.buffers()]
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            yield
    finally:
        for x, before in saved:
            if not torch.equal(x, before):
                x.data.copy_(before)


class TorchSubject:
    function, judge, framework = "main", "PyTorch", "PyTorch"
    rival: Runtime | None = None

    def __init__(
        self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], shapes: Any
    ) -> None:
        args, kwargs = pytree.tree_map_only(np.ndarray, as_tensor, (args, dict(kwargs)))
        self._trace = trace = Trace(model, args, kwargs, shapes)
        self.name = trace.name
        found, self._spec = pytree.tree_flatten_with_path(trace.arguments)
        self._names = [path[0].key + pytree.keystr(path[1:]) for path, _ in found]  # type: ignore[attr-defined]
        #: The example, with a copy in an array for each tensor.
        self._leaves = [
            np.array(array_from(leaf, name)) if is_tensor(leaf) else copy.copy(leaf)
            for name, (_, leaf) in zip(self._names, found, strict=True)
        ]
        self._inputs = [i for i, (_, leaf) in enumerate(found) if is_tensor(leaf)]
        #: How many arguments the example has, if all are tensors and passed in order.
        in_order = [id(leaf) for _, leaf in found] == [*map(id, args)]
        self._plain = len(args) if in_order and all(map(is_tensor, args)) else None
        self._domain = Domain(trace, [self._names[i] for i in self._inputs])
        self.is_static = self._domain.is_static
        self._digest = self._hashed()
        self._graph: Graph | None = None

    def _hashed(self) -> bytes:
        digest = hashlib.sha256(torch.__version__.encode())
        for part in self._trace.fingerprint():
            digest.update(part)
        return digest.digest()

    def fingerprint(self) -> Iterable[bytes]:
        return [self._digest]

    def module(self, target: Target, avoided: Collection[str] = ()) -> Module:
        from eqsat.formats.torch.onnx import onnx_of

        if self._hashed() != self._digest:
            raise Error(f"the weights of {self.name} have changed; compile it again")
        if target.format == "onnx":
            return parse(onnx_of(self._trace), f"{self.name}.onnx")
        is_first, self._graph = self._graph is None, self._read(target, avoided)
        if is_first and self._refuses_ones(self._graph):
            self._graph = self._read(target, avoided)
        assert target.dialect
        return Module(GraphDocument(self._graph, f"<{self.name}>", target.dialect))

    @functools.cached_property
    def _program(self) -> ExportedProgram:
        _log.info("decomposing %s", self.name)
        program = decomposed(self._trace)
        self._domain.sizes.cache_clear()
        return program

    @exclusive()
    def _read(self, target: Target, avoided: Collection[str]) -> Graph:
        program, name = self._program, f"<{self.name}>"
        _log.info("reading %s", self.name)
        return Reader(program, name, self._domain, target.computes, avoided).graph()

    def _refuses_ones(self, graph: Graph) -> bool:
        """Tracing takes no dynamic size to be 1. Find those where that makes a difference."""
        example, rng = [self._leaves[i] for i in self._inputs], np.random.default_rng(0)
        limit = _LEEWAY * graph_limit(graph, Numerics())
        for ones, shapes in self._domain.with_ones(_shapes(example)):
            _log.info("trying the shapes %s", shapes)
            inputs = [*map(variants.redrawn, example, shapes, itertools.repeat(rng))]
            try:
                found = evaluated(graph, inputs)
            except Error:
                continue  # so does the compiled program
            try:
                expected = [*map(signless, self._expected(inputs))]
            except Exception:
                expected = []
            if error_between([*map(np.asarray, found)], expected) > limit:
                self._domain.not_all_one.append(ones)
        return bool(self._domain.not_all_one)

    def _expected(self, inputs: Sequence[Array], seed: int = 0) -> list[Array]:
        leaves = list(self._leaves)
        for position, x in zip(self._inputs, inputs, strict=True):
            leaves[position] = as_tensor(x.copy())
        arguments = pytree.tree_unflatten(leaves, self._spec)
        with _unchanged(self._trace.model):
            torch.default_generator.manual_seed(seed)
            result = self._trace.call(list(arguments.values()))
        found = self._trace.nesting.leaves_of(result)
        return [np.array(as_array(x) if is_tensor(x) else x) for x in found]

    def reference(self, label: str, inputs: Sequence[Any]) -> Reference:
        if len(inputs) != len(self._inputs):
            raise Error(
                f"{self.name} takes {len(self._inputs)} tensors, not {len(inputs)}"
            )
        arrays = self._checked(inputs)
        try:
            return Reference(label, arrays, self._expected(arrays))
        except Exception as error:
            raise Error(f"{self.name} fails in PyTorch on {label}: {error}") from error

    def example(self) -> Reference:
        reference = self.reference(
            "the example", [self._leaves[i] for i in self._inputs]
        )
        if self._trace.may_be_random():
            again = self._expected(reference.inputs, seed=1)
            if error_between(again, reference.expected or ()):
                raise Error(f"{self.name} gives random results; call .eval() first")
        return reference

    def others(self) -> Iterator[Reference]:
        example, rng = [self._leaves[i] for i in self._inputs], np.random.default_rng(0)
        tries = {"the example, shuffled": [variants.shuffled(x, rng) for x in example]}
        for shapes in (_shapes(example), *self._domain.other_shapes(_shapes(example))):
            label = f"random inputs of shape {', '.join(map(str, map(list, shapes)))}"
            pairs = zip(example, shapes, strict=True)
            tries[label] = [variants.redrawn(x, shape, rng) for x, shape in pairs]
        for label, inputs in tries.items():
            if not self._graph or takes_sizes(self._graph, inputs):
                with contextlib.suppress(Error):  # the model does not take these
                    yield self.reference(label, inputs)

    def _checked(self, given: Sequence[Any]) -> list[Array]:
        arrays = []
        for position, item in zip(self._inputs, given, strict=True):
            name, dtype = self._names[position], self._leaves[position].dtype
            x = array_from(item, name)
            if not isinstance(x, np.ndarray):
                raise Error(
                    f"{name} must be a tensor or an array, not {type(x).__name__}"
                )
            if x.dtype != dtype:
                raise Mismatch(f"{name} holds {x.dtype}, but was compiled for {dtype}")
            arrays.append(x)
        self._domain.sizes(_shapes(arrays))
        return arrays

    def _flattened(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if not kwargs and len(args) == self._plain and all(map(is_tensor, args)):
            return list(args)  # the usual call, where binding them is slow
        wanted = self._trace.arguments
        try:
            given = named_arguments(self._trace.signature, args, kwargs)
        except TypeError as error:
            raise Error(f"{self.name}: {error}") from None
        if given.keys() != wanted.keys():
            raise Error(
                f"{self.name} was compiled for the arguments {', '.join(wanted)},"
                f" but was given {', '.join(given) or 'none'}"
            )
        try:
            leaves: list[Any] = self._spec.flatten_up_to(given)
        except ValueError as error:
            raise Error(
                f"the arguments are nested unlike the example: {error}"
            ) from None
        return leaves

    def call(
        self,
        run: Callable[[Sequence[Array]], list[Array]],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        leaves = self._flattened(args, kwargs)
        for name, example, leaf in zip(self._names, self._leaves, leaves, strict=True):
            constant = not isinstance(example, np.ndarray)
            if constant and (type(leaf) is not type(example) or leaf != example):
                raise Error(f"{name} was compiled as {example!r}, but is {leaf!r:.80}")
        inputs = [leaves[i] for i in self._inputs]
        nesting = self._trace.nesting
        results = like_inputs(run(self._checked(inputs)), inputs or [torch.empty(0)])
        pairs = zip(nesting.leaves, results, strict=True)
        return nesting.around([x if is_tensor(leaf) else x.item() for leaf, x in pairs])
