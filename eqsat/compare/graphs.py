"""Runs a recorded `Graph` as it is, on the plain evaluator."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat.compare.evaluator import Evaluator, release
from eqsat.compare.margin import graph_limit
from eqsat.compare.runnable import Runnable
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error
from eqsat.formats.graph.foreign import Foreign
from eqsat.formats.graph.parts import foreign_nodes, signless
from eqsat.ir.graph import Check, Graph
from eqsat.ir.sizes import Symbol, is_static, symbols_within
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import array_of, leaf
from eqsat.targets.numpy.lowering.program import Outline


class _Run:
    def __init__(self, graph: Graph, evaluator: Evaluator) -> None:
        self._evaluator, self._known = evaluator, dict(evaluator.known)
        self._done = set(self._known)
        terms = postorder(graph.roots, self._done, constants=False)
        self._uses = collections.Counter(x for term in terms for x in term.args)
        self._uses.update(graph.roots)
        self._sizes: dict[str, int] = {}
        self.shapes: dict[int, Sequence[int]] = {}

    def give(self, leaves: Sequence[Value | None], values: Sequence[Any]) -> None:
        for x, value in zip(leaves, values, strict=True):
            assert x
            self._known[x], number = signless(value), x.key.number
            self._done.add(x)
            self.shapes[number] = getattr(value, "shape", ())
            for axis, size in enumerate(self.shapes[number]):
                self._sizes[repr(Symbol(number, axis))] = size

    def computed(self, roots: Sequence[Value]) -> list[Array]:
        known = self._known
        for term in postorder(roots, self._done, constants=False):
            known[term] = self._evaluator.checked(term, known, self._sizes)
            self._done.add(term)
            release(term.args, self._uses, known)
        return [array_of(x) if x.is_constant else known[x] for x in roots]


@np.errstate(all="ignore")
def evaluated(
    graph: Graph, inputs: Sequence[Any], evaluator: Evaluator | None = None
) -> list[Array]:
    """The results of a recorded graph. A check that fails is an `Error`."""
    run = _Run(graph, evaluator or Evaluator())
    run.give(graph.inputs, inputs)
    for node in (node for node in graph.nodes if node.is_opaque):
        operands = run.computed(node.operands)
        if isinstance(node.tag, Foreign):
            run.give(node.results, node.tag(operands, run.shapes))
        elif not operands[0]:
            raise Error(node.tag.message)
    return run.computed(graph.results)


def only_checks(graph: Graph) -> Graph | None:
    """The part of a graph that can fail, with no results. None if it has no checks."""
    made = [x for node in foreign_nodes(graph) for x in node.results]
    needed, nodes = set[Value | None](), []
    for node in reversed(graph.nodes):
        gives = isinstance(node.tag, Foreign) and not needed.isdisjoint(node.results)
        if gives or isinstance(node.tag, Check):
            nodes.append(node)
            terms = postorder(node.operands, constants=False)
            sizes = symbols_within(tuple((term.shape, term.attrs) for term in terms))
            sources = {symbol.source for symbol in sizes}
            needed.update(terms, (x for x in made if x and x.key.number in sources))
    return replace(graph, nodes=tuple(nodes[::-1]), results=()) if nodes else None


def takes_sizes(graph: Graph, inputs: Sequence[Array]) -> bool:
    """Whether the checks hold that depend on nothing but the inputs' sizes."""
    run = _Run(graph, Evaluator())
    run.give(graph.inputs, inputs)
    for check in (node for node in graph.nodes if isinstance(node.tag, Check)):
        terms = postorder(check.operands, constants=False)
        symbols = symbols_within(tuple((term.shape, term.attrs) for term in terms))
        known = all(symbol.source < len(inputs) for symbol in symbols)
        known &= all(term.op is not leaf for term in terms)
        if known and not run.computed(check.operands)[0]:
            return False
    return True


class RecordedGraph(Runnable):
    is_vouched_for = True

    def __init__(self, graph: Graph) -> None:
        self._graph, self.name = graph, graph.name

    @property
    def arguments(self) -> Sequence[Value]:
        return self._graph.inputs

    @functools.cached_property
    def outline(self) -> Outline:
        graph = self._graph
        terms = postorder(graph.roots, constants=False)
        # The terms of a result end at a foreign op, and so do not tell how it is made.
        results = () if foreign_nodes(graph) else graph.results
        return Outline(terms, results, not all(is_static(t.shape) for t in terms))

    def limit(self, numerics: Numerics) -> float:
        return graph_limit(self._graph, numerics)

    def accept(self, given: Sequence[Any]) -> list[Any]:
        return [*map(signless, given)]

    def run(self, inputs: Sequence[Any], evaluate: Evaluator) -> list[Array]:
        return [*map(np.asarray, evaluated(self._graph, inputs, evaluate))]
