"""Runs a `Graph` as it is, on the plain evaluator, and compares two in that way."""

from __future__ import annotations

import collections
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat.compare.comparison import Blocks, Comparison, with_places
from eqsat.compare.evaluator import Evaluator, release
from eqsat.compare.inputs import Trial
from eqsat.compare.margin import Margin, graph_limit
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error, Unsupported
from eqsat.formats.graph.foreign import Foreign
from eqsat.formats.graph.parts import foreign_nodes, signless
from eqsat.ir.graph import Check, Graph
from eqsat.ir.sizes import Symbol, symbols_within
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.module import Module
from eqsat.ops.constants import array_of, leaf

_log = logging.getLogger(__name__)


class _Run:
    def __init__(self, graph: Graph, evaluator: Evaluator) -> None:
        self._evaluator, self._done = evaluator, set[Value]()
        terms = postorder(graph.roots, constants=False)
        self._uses = collections.Counter(x for term in terms for x in term.args)
        self._uses.update(graph.roots)
        self._known: dict[Value, Array] = {}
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


class GraphValidator:
    """Holds the input's results, so that each attempt runs only the output."""

    def __init__(self, graph: Graph, numerics: Numerics, inputs: Any) -> None:
        given = inputs[graph.name] if isinstance(inputs, Mapping) else inputs
        self._graph, self._trial = graph, Trial([*map(signless, given)])
        self._margin = Margin(numerics, graph_limit(graph, numerics))
        self._expected: list[Array] | None = None

    def check(self, name: str, output: Module, blocks: Blocks = ()) -> Comparison:
        _log.info("validating @%s", name)
        given = dict(zip(self._graph.inputs, self._trial.arrays, strict=True))
        whole = self._whole(output._document.read()[name])
        return with_places(whole, blocks, self._margin.numerics, given)

    def _whole(self, other: Graph) -> Comparison:
        graph, margin, trial = self._graph, self._margin, self._trial
        try:
            self._expected = self._expected or evaluated(graph, trial.arrays)
        except Error as cause:
            return Comparison(note=f"not validated: @{graph.name}: {cause}")
        try:
            found = evaluated(other, trial.arrays)
        except Unsupported as cause:
            return Comparison(note=f"not validated: @{graph.name}: {cause}")
        except Error as cause:
            return Comparison(fault=f"validation failed: {cause}")
        new = set(postorder(other.roots, constants=False))
        own = [t for t in postorder(graph.roots, constants=False) if t not in new]
        worst = 0.0
        for i, (actual, expected) in enumerate(zip(found, self._expected, strict=True)):
            error = margin.error(np.asarray(actual), np.asarray(expected), trial)
            if error <= margin.limit:
                worst = max(worst, error)
            elif not margin.excuses(
                actual,
                expected,
                trial,
                own,
                lambda noisy, i=i: evaluated(graph, trial.arrays, noisy)[i],  # type: ignore[misc]
            ):
                return Comparison(error, f"validation failed: {margin.fault(error)}")
        if not all(np.isfinite(x).any() or not x.size for x in self._expected):
            why = "an output was NaN or infinite throughout, which tests nothing"
            return Comparison(note=f"not validated: @{graph.name}: {why}")
        return Comparison(worst)
