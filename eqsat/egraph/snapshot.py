"""An e-graph read back from egglog, as plain numbers."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from eqsat.egraph.engine import INPUT
from eqsat.egraph.graph import Answer, EGraph
from eqsat.egraph.query import MAX_OPERANDS, Query
from eqsat.egraph.symbols import Head, is_atom
from eqsat.ir.value import Value
from eqsat.ops.movement import concat


class ENode(NamedTuple):
    eclass: int
    head: int
    children: tuple[int, ...]


class Match(NamedTuple):
    query: Query
    roots: tuple[int, ...]  #: e-classes, as are the operands
    operands: tuple[int, ...]
    heads: list[Head]
    #: The right side, the reason for declining, or None if the rule was never asked.
    outcome: Answer | str | None


class Snapshot:
    """E-classes are numbered from zero, those of the loaded terms first."""

    def __init__(self, graph: EGraph) -> None:
        self._graph = graph
        self._tables, self._integer = graph.engine.freeze()
        self._numbers: dict[Any, int] = {}
        self.symbols, self.statistics = graph.symbols, graph.statistics
        by_id = {self._integer(r.inputs[0]): r.output for r in self._tables["id"].rows}
        #: The e-class of each term loaded, operands first.
        self.classes = {term: self._class(by_id[i]) for term, i in graph.ids.items()}
        self.nodes: list[ENode] = []
        for name in graph.engine.tables.values():
            for row in self._tables[name].rows:
                _, head, *children = row.inputs
                children = [self._class(child) for child in children]
                node = ENode(
                    self._class(row.output), self._integer(head), tuple(children)
                )
                self.nodes.append(node)
        self.infos = [0] * len(self._numbers)
        for row in self._tables["info"].rows:
            self.infos[self._class(row.inputs[0])] = self._integer(row.output)
        #: For each wide concat, the e-node that is the same in runs.
        self._nested = self._flattened() if graph.wide else {}
        self.nodes += {**self._nested, **dict.fromkeys(map(self.node_of, graph.wide))}

    def _flattened(self) -> dict[ENode, ENode]:
        heads = self.symbols.heads
        concats = [node for node in self.nodes if heads[node.head].op is concat]
        runs = {(node.eclass, heads[node.head].attrs): node for node in concats}

        def parts(node: ENode, within: frozenset[int]) -> Iterator[int]:
            for child in node.children:
                run = child not in within and runs.get((child, heads[node.head].attrs))
                yield from parts(run, within | {child}) if run else [child]

        flat = {
            node._replace(children=tuple(parts(node, frozenset([node.eclass])))): node
            for node in concats
        }
        return {a: b for a, b in flat.items() if len(a.children) > MAX_OPERANDS}

    def _class(self, value: Any) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def atom(self, eclass: int) -> Value | None:
        """The constant or the leaf that an e-class is known to be."""
        info = self.infos[eclass]
        return self.symbols.heads[info].atom if info >= 0 else None

    def operands(self, node: ENode) -> tuple[Value, ...]:
        """An e-node's operands as a rule or a cost model sees them."""
        infos = (self.infos[child] for child in node.children)
        return tuple(
            self.symbols.operand(slot, info) for slot, info in enumerate(infos)
        )

    def node_of(self, term: Value) -> ENode:
        """The e-node of a term that was loaded."""
        children = () if is_atom(term) else tuple(self.classes[a] for a in term.args)
        return ENode(self.classes[term], self.symbols.columns(term)[1], children)

    @functools.cached_property
    def _made(self) -> dict[tuple[int, ...], int]:
        return {
            (self._integer(head), *map(self._class, rest)): self._integer(row.output)
            for name in self._graph.engine.tables.values()
            for row in self._tables[f"made_{name}"].rows
            for head, *rest in [row.inputs]
        }

    def maker(self, node: ENode) -> Answer | None:
        """The answer that first built an e-node; None for one of the input."""
        node = self._nested.get(node, node)
        number = self._made.get((node.head, *node.children), INPUT)
        return None if number == INPUT else self._graph.answers[number]

    @functools.cached_property
    def rewrites(self) -> dict[int, list[Answer]]:
        """For each e-class, the answers whose left side it was, oldest first."""
        found = defaultdict(list)
        rows = self._tables["merged"].rows
        for number, eclass in sorted(
            (self._integer(r.inputs[1]), self._class(r.inputs[0])) for r in rows
        ):
            found[eclass].append(self._graph.answers[number])
        return dict(found)

    def matches(self) -> Iterator[Match]:
        for search in self._graph.searches.values():
            query = search.query
            roots, count = len(query.roots), len(query.roots) + len(query.variables)
            for row in self._tables[f"match{search.number}"].rows:
                classes = tuple(map(self._class, row.inputs[:count]))
                key = tuple(map(self._integer, row.inputs[count:]))
                heads = [self.symbols.heads[h] for h in key[: len(query.nodes)]]
                found = search.outcomes.get(key)
                outcome = (
                    self._graph.answers[found] if isinstance(found, int) else found
                )
                yield Match(query, classes[:roots], classes[roots:], heads, outcome)
