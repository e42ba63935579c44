"""Steps: `floor`, `ceil`, `round` and casts to integers, where a last bit makes a whole 1.

`floor(x / 41)` is not `floor(x * (1 / 41))`. So each elementwise op that leads into a
step is wrapped in `exactly`, which no rule about that op matches, be it a user's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from eqsat.ir.graph import Graph, Node
from eqsat.ir.types import Type
from eqsat.ir.value import POINTWISE, Op, Trait, Value, op
from eqsat.ops.arithmetic import is_step
from eqsat.search.explain import Explanation


@op
def exactly(operands: Sequence[Value], inner: Op[...], settings: Sequence[Any]) -> Type:
    """An elementwise op whose rounding must not change."""
    return inner.type_rule(*operands, *settings)


exactly.declare(Trait.ANY_LAYOUT, roles="...->...")


@exactly.define
def _(operands: Sequence[Value], inner: Op[...], settings: Sequence[Any]) -> Value:
    return inner(*operands, *settings)


def _passes_on(term: Value) -> bool:
    return bool(term.op.traits & POINTWISE) or not term.args


class _Flow:
    """Where values come from, across regions, branches and calls."""

    def __init__(self, functions: Mapping[str, Graph]) -> None:
        graphs = [graph for function in functions.values() for graph in function.walk()]
        self.steps = {
            t: n for g in graphs for n in g.nodes for t in n.terms if is_step(t)
        }
        self._sources: dict[Value | None, list[Value]] = defaultdict(list)
        if self.steps:
            for function in functions.values():
                self._enter(function, ())
            for node in (n for graph in graphs for n in graph.nodes if n.is_opaque):
                self._link(node, functions.get(node.callee))

    def _link(self, node: Node, callee: Graph | None) -> None:
        given = list(node.terms)
        for region in (*node.regions, *filter(None, [callee])):
            given += self._enter(region, node.operands)
        for result in node.results:
            self._sources[result] += given

    def _enter(self, region: Graph, operands: Sequence[Value]) -> list[Value]:
        """Any leaf of a region may be an operand, or what one of its blocks gave."""
        blocks = region, *region.branches
        results = [x for block in blocks for x in (*block.results, *block.exports)]
        looping = [x for block in blocks for x in block.exports]
        for block in blocks:
            read = {x for node in block.nodes for x in node.operands if not x.args}
            for leaf in read.union(block.results).difference(
                *(n.results for n in block.nodes)
            ):
                self._sources[leaf] += (*operands, *looping)
        return results

    def above(
        self, steps: Iterable[Value], through: Callable[[Value], bool]
    ) -> set[Value]:
        """The terms that lead into these steps, along such as `through` accepts."""
        found: set[Value] = set()
        stack = [x for step in steps for x in step.args]
        while stack:
            term = stack.pop()
            if term not in found and not term.is_constant and through(term):
                found.add(term)
                stack += term.args or self._sources.get(term, ())
        return found


def protected(functions: Mapping[str, Graph]) -> dict[str, Graph]:
    """The functions, with the elementwise ops that lead into steps out of rules' reach."""
    flow = _Flow(functions)
    exact = {
        term
        for term in flow.above(flow.steps, _passes_on).difference(flow.steps)
        if Trait.ELEMENTWISE in term.op.traits
        and any(not x.element.is_integer for x in (term, *term.args))
    }

    def wrapped(term: Value) -> Value:
        return exactly(term.args, term.op, term.attrs)

    return {
        name: function.mapped(lambda graph: graph.rebuilt(exact, wrapped))
        for name, function in functions.items()
    }


def notes(functions: Mapping[str, Graph], blocks: Sequence[Explanation]) -> list[str]:
    """A warning, if rewrites that change rounding lie further up from a step."""
    flow = _Flow(functions)
    feeding = flow.above(flow.steps, lambda _: True)
    places = [
        place
        for block in blocks
        for place in block.places
        if place.error and any(not feeding.isdisjoint(n.terms) for n in place.costs)
    ]
    if not places:
        return []
    rules = dict.fromkeys(a.rule.name for p in places for a in p.answers if a.error)
    return [
        f"{places[0].node.location}: values can move by one step, as a rounding to whole "
        f"numbers follows {', '.join(rules)}; exact numerics rule that out"
    ]
