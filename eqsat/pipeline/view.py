"""A saturated e-graph, for users to look into."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from eqsat.errors import Error
from eqsat.pipeline.explain import Explanation
from eqsat.pipeline.search import Search


class Node(NamedTuple):
    """An e-node: one way to compute its e-class from others."""

    eclass: int
    op: str  #: a neutral op, or an MLIR op in the input's form or a specialized one
    operands: tuple[int, ...]  #: e-classes
    type: str
    rule: str | None  #: the rule that made it; None for what the input had
    cost: float  #: estimated seconds of this op alone
    chosen: bool


class EGraphView:
    def __init__(self, search: Search) -> None:
        self._search = search
        self.nodes = [self._node(i) for i in range(len(search.problem.eclass))]
        #: The e-classes of the function's results.
        self.results = self._classes(search.lifting.steps[-1].op.operands)

    def _classes(self, values: Sequence[object]) -> list[int]:
        search = self._search
        return [search.class_of(search.lifting.values[v]) for v in values]  # type: ignore[index]

    def _node(self, number: int) -> Node:
        search, problem = self._search, self._search.problem
        if number in search.kept:
            step, result = search.kept[number]
            name, type_, maker = step.op.name, str(step.op.results[result].type), None
        else:
            node = search.snapshot.nodes[number]
            head, maker = (
                search.snapshot.symbols.heads[node.head],
                search.snapshot.maker(node),
            )
            name = "constant" if head.atom and head.atom.is_constant else head.op.name
            name, type_ = (
                head.attrs[0].name if name == "structured" else name,
                str(head.type),
            )
        eclass = problem.eclass[number]
        return Node(
            eclass,
            name,
            problem.children[number],
            type_,
            maker.rule.name if maker else None,
            search.node_cost(number),
            search.choice.get(eclass) == number,
        )

    def members(self, eclass: int) -> list[Node]:
        """The equal forms in one e-class."""
        return [node for node in self.nodes if node.eclass == eclass]

    def at_line(self, line: int) -> list[Node]:
        """The forms of what the ops on a line of the input compute."""
        steps = self._search.lifting.steps
        here = [s for s in steps if s.op.location.split(":")[-2:-1] == [str(line)]]
        classes = {
            self._search.snapshot.classes.get(r) for s in here for r in s.results if r
        }
        return [node for node in self.nodes if node.eclass in classes]


def view_of(blocks: Sequence[Explanation], function: str) -> EGraphView:
    found = [b.search for b in blocks if b.function == function and b.search]
    if not found:
        raise Error(f"@{function} has no e-graph: nothing in it was saturated")
    return EGraphView(found[-1])
