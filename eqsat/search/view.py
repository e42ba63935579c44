"""A saturated e-graph, for users to look into."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from eqsat.errors import Error
from eqsat.search.explain import Explanation
from eqsat.search.extraction import Extraction


class Member(NamedTuple):
    """An e-node: one way to compute its e-class from others."""

    eclass: int
    op: str  #: a neutral op, or an MLIR op in the input's form or a specialized one
    operands: tuple[int, ...]  #: e-classes
    type: str
    rule: str | None  #: the rule that made it; None for what the input had
    cost: float  #: estimated seconds of this op alone
    chosen: bool


class EGraphView:
    def __init__(self, extraction: Extraction) -> None:
        self._extraction, graph = extraction, extraction.graph
        self._spellings = {node.spelling.op for node in graph.nodes if node.spelling}
        self.nodes = [self._member(i) for i in range(len(extraction.problem.eclass))]
        #: The e-classes of the function's results.
        self.results = list(map(extraction.class_of, graph.results))

    def _member(self, number: int) -> Member:
        found = self._extraction
        maker = found.maker(number)
        if number in found.kept:
            node, result = found.kept[number]
            name, type_ = node.label, node.types[result]
        else:
            head = found.snapshot.symbols.heads[found.snapshot.nodes[number].head]
            name = "constant" if head.atom and head.atom.is_constant else head.op.name
            name = repr(head.attrs[0]) if head.op in self._spellings else name
            type_ = str(head.type)
        eclass = found.problem.eclass[number]
        return Member(
            eclass,
            name,
            found.problem.children[number],
            type_,
            maker.rule.name if maker else None,
            found.cost_of(number),
            found.choice.get(eclass) == number,
        )

    def members(self, eclass: int) -> list[Member]:
        """The equal forms in one e-class."""
        return [node for node in self.nodes if node.eclass == eclass]

    def at_line(self, line: int) -> list[Member]:
        """The forms of what the ops on a line of the input compute."""
        nodes, known = self._extraction.graph.nodes, self._extraction.snapshot.classes
        here = [n for n in nodes if n.location.split(":")[-2:-1] == [str(line)]]
        classes = {known.get(r) for n in here for r in n.results if r}
        return [node for node in self.nodes if node.eclass in classes]


def view_of(blocks: Sequence[Explanation], function: str) -> EGraphView:
    found = [b.extraction for b in blocks if b.graph.name == function and b.extraction]
    if not found:
        raise Error(f"@{function} has no e-graph: nothing in it was saturated")
    return EGraphView(found[-1])
