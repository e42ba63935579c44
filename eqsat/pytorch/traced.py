"""A PyTorch model with its example: as a `Graph`, and as PyTorch itself runs it."""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from eqsat.compare import variants
from eqsat.compare.arrays import error_between
from eqsat.compare.graphs import evaluated, takes_sizes
from eqsat.compare.margin import graph_limit
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error
from eqsat.formats.graph.parts import signless
from eqsat.formats.graph.recorder import Computes
from eqsat.formats.torch.decomposing import decomposed
from eqsat.formats.torch.inputs import Domain, shapes_of
from eqsat.formats.torch.read import Reader
from eqsat.formats.torch.tensors import as_array, as_tensor, require_dense
from eqsat.formats.torch.tracing import Trace
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import Symbol
from eqsat.ir.types import Array

#: Results that differ by this many times the tolerance come of different programs.
LEEWAY = 10
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def _unchanged(model: torch.nn.Module) -> Iterator[None]:
    """Let a model run, and put back what a layer in training mode keeps track of."""
    saved = [(x, x.clone()) for x in model.buffers() if x.layout is torch.strided]
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            yield
    finally:
        for x, before in saved:
            if not torch.equal(x, before):
                x.data.copy_(before)


class Traced:
    def __init__(
        self,
        model: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        shapes: Any,
        trials: Sequence[list[Array]] = (),
        judged: int | None = None,
        usual: Sequence[Sequence[int]] = (),
    ) -> None:
        """`trials` take the place of made-up inputs, and must try the sizes of 1.

        An error that the user allows is that of the first `judged` results, or of all.
        Costs are for inputs of the `usual` shapes, if any are given.
        """
        self._usual = {
            Symbol(i, axis): n
            for i, shape in enumerate(usual)
            for axis, n in enumerate(shape)
        }
        self._trials, self.judged = trials, judged
        args, kwargs = pytree.tree_map_only(np.ndarray, as_tensor, (args, dict(kwargs)))
        self.trace = trace = Trace(model, args, kwargs, shapes)
        self.name = trace.name
        found, self.spec = pytree.tree_flatten_with_path(trace.arguments)
        #: Of each leaf of the arguments.
        self.names = [path[0].key + pytree.keystr(path[1:]) for path, _ in found]  # type: ignore[attr-defined]
        #: The example's leaves, with a copy in an array for each tensor.
        self.leaves = [
            np.array(as_array(require_dense(x, name)))
            if torch.is_tensor(x)
            else copy.copy(x)
            for name, (_, x) in zip(self.names, found, strict=True)
        ]
        #: The positions of the tensors among those, which are the graph's inputs.
        self.inputs = [i for i, (_, x) in enumerate(found) if torch.is_tensor(x)]
        self.example: list[Array] = [self.leaves[i] for i in self.inputs]
        #: Whether all arguments are tensors, and were passed in order.
        self.is_plain = [id(x) for _, x in found if torch.is_tensor(x)] == [
            *map(id, args)
        ] and len(found) == len(args)
        self.domain = Domain(trace, [self.names[i] for i in self.inputs])
        self.last_graph: Graph | None = None

    @functools.cached_property
    def program(self) -> ExportedProgram:
        _log.info("decomposing %s", self.name)
        program = decomposed(self.trace)
        self.domain.sizes.cache_clear()
        return program

    def graph(self, computes: Computes, avoided: Collection[str] = ()) -> Graph:
        """The arguments are those of `Reader`."""

        def read() -> Graph:
            program, name = self.program, f"<{self.name}>"
            _log.info("reading %s", self.name)
            with exclusive():
                graph = Reader(program, name, self.domain, computes, avoided).graph()
            return replace(graph, tag=self._usual or None)

        is_first, self.last_graph = self.last_graph is None, read()
        if is_first and not self._trials and self._refuses_ones(self.last_graph):
            self.last_graph = read()
        return self.last_graph

    def _refuses_ones(self, graph: Graph) -> bool:
        """Tracing takes no dynamic size to be 1. Find those where that makes a difference."""
        limit, rng = LEEWAY * graph_limit(graph, Numerics()), np.random.default_rng(0)
        for ones, shapes in self.domain.with_ones(shapes_of(self.example)):
            _log.info("trying the shapes %s", shapes)
            inputs = variants.all_redrawn(self.example, shapes, rng)
            try:
                found = evaluated(graph, inputs)
            except Error:
                continue  # so does the compiled program
            try:
                expected = [*map(signless, self.eagerly(inputs, "other sizes"))]
            except Error:
                expected = []
            if error_between([*map(np.asarray, found)], expected) > limit:
                self.domain.not_all_one.append(ones)
        return bool(self.domain.not_all_one)

    def eagerly(
        self, inputs: Sequence[Array], label: str, seed: int = 0
    ) -> list[Array]:
        """The model's own results, for inputs that messages call `label`."""
        leaves = list(self.leaves)
        for position, x in zip(self.inputs, inputs, strict=True):
            leaves[position] = as_tensor(x.copy())
        arguments = pytree.tree_unflatten(leaves, self.spec)
        try:
            with _unchanged(self.trace.model):
                torch.default_generator.manual_seed(seed)
                result = self.trace.call(list(arguments.values()))
            found = self.trace.nesting.leaves_of(result)
            return [np.array(as_array(x) if torch.is_tensor(x) else x) for x in found]
        except Error:
            raise
        except Exception as error:
            raise Error(f"{self.name} fails in PyTorch on {label}: {error}") from error

    def expected(self) -> list[Array]:
        """The results for the example. It is an `Error` if they are random."""
        found = self.eagerly(self.example, "the example")
        again = self.trace.may_be_random() and self.eagerly(self.example, "it", seed=1)
        if again and error_between(again, found):
            raise Error(f"{self.name} gives random results; call .eval() first")
        return found

    def others(self) -> Iterator[tuple[str, list[Array], list[Array]]]:
        """Inputs like the example that the model takes, with a label and the results."""
        for inputs in self._trials:
            label = variants.label_of(shapes_of(inputs))
            self.domain.sizes(shapes_of(inputs))
            yield label, inputs, self.eagerly(inputs, label)
        if self._trials:
            return
        shapes = self.domain.other_shapes(shapes_of(self.example))
        for label, inputs in variants.like(self.example, shapes):
            if not self.last_graph or takes_sizes(self.last_graph, inputs):
                with contextlib.suppress(Error):
                    yield label, inputs, self.eagerly(inputs, label)
