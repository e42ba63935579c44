"""What became of each op of a block, by which rules, and what lost."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eqsat.egraph.graph import Answer, Statistics
from eqsat.extract.alternatives import Alternatives
from eqsat.ir.graph import Graph, Node, Status, kept
from eqsat.ir.value import Op, Value, postorder
from eqsat.ops import conv, conv_transpose, depthwise_conv, matmul, resize, softmax
from eqsat.ops.movement import pad, reshape, transpose
from eqsat.pipeline.extraction import Extraction
from eqsat.pipeline.forced import Forced
from eqsat.rules import is_built_in

_PRODUCTS = (conv, conv_transpose, depthwise_conv, matmul, resize, softmax)


class Alternative(NamedTuple):
    """A form that lost: the rule that made it, and its last op."""

    rule: str  #: or "input" for the ops as they were, or "direct" for one neutral op
    op: str
    extra_cost: float  #: the seconds that it adds to the program; inf if it is illegal


@dataclass(eq=False)
class Place:
    """Ops of the input that were replaced together, and what stands there now."""

    costs: dict[Node, float]
    after: float = 0.0
    answers: list[Answer] = field(default_factory=list)
    classes: list[int] = field(
        default_factory=list
    )  #: the chosen e-classes placed here

    @property
    def node(self) -> Node:
        """The dearest op, which names the place."""
        return max(self.costs, key=self.costs.__getitem__)

    @property
    def before(self) -> float:
        return math.fsum(self.costs.values())

    @property
    def rules(self) -> tuple[str, ...]:
        """The rules that led here, ending with those that gave the ops their form."""
        answers = sorted(self.answers, key=lambda a: a.rule.late)
        names = [name for answer in answers for name in answer.lineage]
        return tuple(dict.fromkeys(names[::-1]))[::-1]

    @property
    def error(self) -> float:
        return sum({a.rule.name: a.error for a in self.answers}.values())


@dataclass(frozen=True)
class Explanation:
    graph: Graph
    places: list[Place]
    statistics: Statistics
    notes: list[str]
    equal: Mapping[
        Value, Value
    ]  #: the output's term for each of the input's that has one
    extraction: Extraction | None = (
        None  #: None where rules were forced, or all was undone
    )

    def changes(self) -> Iterator[str]:
        """What became of each op that is gone, given that no rule did it."""
        for node in self.graph.nodes if self.extraction else ():
            results = [self.equal.get(r) for r in node.results if r]
            if node.status is Status.PINNED:
                continue
            if not node.used or (node.status is Status.OPEN and not any(results)):
                yield "dead op removed"
            elif node.status is not Status.OPEN:
                continue
            elif all(r is None or r.is_constant for r in results):
                yield "constant folded"
            elif not node.terms:
                yield "duplicate or identity removed"
            elif not any(r and r.op is kept for r in results):
                yield "op written anew"

    def undone(self) -> Explanation:
        return replace(
            self,
            places=[Place(p.costs, p.before) for p in self.places],
            extraction=None,
        )

    @functools.cached_property
    def _alternatives(self) -> Alternatives:
        assert self.extraction
        return Alternatives(self.extraction.problem, self.extraction.choice)

    def extra_cost(
        self, answers: Sequence[Answer], classes: Sequence[int]
    ) -> float | None:
        """The least that these answers would add, in those e-classes that are chosen."""
        extraction = self.extraction
        assert extraction
        nodes = extraction.snapshot.nodes
        extras = [
            extra
            for eclass in set(classes) & extraction.choice.keys()
            for enode, extra in self._alternatives(eclass).items()
            if enode not in extraction.kept
            and extraction.snapshot.maker(nodes[enode]) in answers
        ]
        return min(extras, default=None)

    def alternatives(self, place: Place) -> list[Alternative]:
        """For each rule that lost here, its cheapest form."""
        extraction, best = self.extraction, dict[str, Alternative]()
        if extraction is None:
            return []
        won = {answer.rule.name for answer in place.answers if answer.rule.late}
        if place.answers and all(s.legal for s in place.costs):
            extra = place.before - place.after
            best["input"] = Alternative("input", place.node.label, extra)
        inner = {
            c
            for e in place.classes
            for c in extraction.problem.children[extraction.choice[e]]
        }
        outputs = set(place.classes) - inner if won else set()
        # The ops that do the work here, as the chosen program has them.
        doing = {op.name for c in place.classes if (op := _op_of(extraction, c))}
        doing |= {t.op.name for c in place.classes for t in _kept_terms(extraction, c)}
        products = {op.name for op in _PRODUCTS}
        for eclass in place.classes:
            extras = self._alternatives(eclass)
            if eclass in outputs:  # another form may end in a crop or an activation
                extras = self._alternatives.below(eclass) | extras
            for enode, extra in extras.items():
                for found in self._forms(enode, extra):
                    same = (
                        found.op in doing
                        if found.rule == "direct"
                        else found.rule in won
                    )
                    # An activation's e-class also leads to the forms of the layer before.
                    foreign = found.op in products and doing.isdisjoint(products)
                    if not same and not foreign:
                        known = best.setdefault(found.rule, found)
                        best[found.rule] = min(known, found, key=lambda a: a.extra_cost)
        return sorted(best.values(), key=lambda a: a.extra_cost)

    def _forms(self, enode: int, extra: float) -> Iterator[Alternative]:
        """What an e-node that lost stands for; nothing if it only has ops moved about."""
        extraction = self.extraction
        assert extraction
        if enode in extraction.kept:
            return
        enodes = [
            enode,
            *self._alternatives.added(extraction.problem.children[enode]).values(),
        ]
        terms = [n for n in enodes if n not in extraction.kept]
        # The first product is this place's own; any other is of a layer before it.
        product = next(
            (n for n in terms if extraction.term_of(n).op in _PRODUCTS), enode
        )
        for each in (enode, product):
            maker, op = (
                extraction.snapshot.maker(extraction.snapshot.nodes[each]),
                extraction.term_of(each).op,
            )
            if maker and (maker.rule.late or not is_built_in(maker.rule)):
                yield Alternative(maker.rule.name, op.name, extra)
                return
        # An op with no cost of its own stands for its definition, which some rule gives too.
        priced = extraction.costs.target.cost(extraction.term_of(product)) is not None
        if priced and op in _PRODUCTS:
            yield Alternative("direct", op.name, extra)


def _kept_terms(extraction: Extraction, eclass: int) -> Sequence[Value]:
    kept = extraction.kept.get(extraction.choice[eclass])
    return kept.node.terms if kept else ()


def explain(found: Extraction | Forced) -> Explanation:
    graph, costs = found.graph, found.costs
    if isinstance(found, Extraction):
        notes = [
            f"{node.location}: {costs.target.name} forbids {node.label}, but no rule replaces it"
            for node in found.forbidden()
        ]
        if stopped := ", ".join(found.stopped):
            notes.append(f"@{graph.name}: the node limit stopped {stopped}")
        return Explanation(
            graph, _chosen(found), found.snapshot.statistics, notes, found.equal, found
        )
    places, output = [], found.output
    read = (x for node in output.nodes if node.is_opaque for x in node.operands)
    live = set(postorder([*output.results, *output.exports, *read], constants=False))
    for old, new in zip(graph.nodes, output.nodes, strict=True):
        if old.status is Status.OPEN or old in found.answers:
            before = costs.total(old.terms if old.status is Status.OPEN else ())
            after = costs.total(t for t in new.terms if t in live or not old.used)
            places.append(Place({old: before}, after, found.answers.get(old, [])))
    return Explanation(graph, places, found.statistics, [], found.equal)


def _op_of(extraction: Extraction, eclass: int) -> Op[...] | None:
    """The neutral op chosen for an e-class; None where the input's op stays."""
    enode = extraction.choice[eclass]
    return None if enode in extraction.kept else extraction.term_of(enode).op


def _is_gone(extraction: Extraction, node: Node, place: Place) -> bool:
    """Whether an op's work is now done elsewhere, though its operand may be readied here."""
    if not node.terms or node.status is not Status.OPEN:
        return False
    results = {extraction.class_of(term) for term in node.results if term}
    moves = all(
        _op_of(extraction, c) in (pad, reshape, transpose) for c in place.classes
    )
    slight = moves or place.after < place.before / 4
    return slight and results.isdisjoint(place.classes)


def _is_unfinished(extraction: Extraction, place: Place, user: Place) -> bool:
    """Whether a form begins at one place and ends at its user's, as when a crop folds."""
    here, there = (
        {a.rule.name for a in each.answers if a.rule.late} for each in (place, user)
    )
    [node] = place.costs
    results = [extraction.class_of(term) for term in node.results if term]
    products = any(_op_of(extraction, c) in _PRODUCTS for c in user.classes)
    return (
        bool(here & there)
        and not products
        and extraction.choice.keys().isdisjoint(results)
    )


def _chosen(extraction: Extraction) -> list[Place]:
    snapshot, nodes = extraction.snapshot, extraction.graph.nodes
    places = [Place({node: extraction.node_costs.get(node, 0.0)}) for node in nodes]
    for eclass, enode in sorted(
        extraction.choice.items(), key=lambda c: extraction.cost_of(c[1])
    ):
        if not snapshot.atom(eclass):
            place = places[extraction.position(eclass)]
            place.after += extraction.cost_of(enode) + extraction.guards.get(eclass, 0)
            place.classes.append(eclass)
            if enode not in extraction.kept and (
                maker := snapshot.maker(snapshot.nodes[enode])
            ):
                # Several forms of a convolution begin alike, and any may have come first.
                shared = maker.rule.late and extraction.term_of(enode).op in (
                    pad,
                    reshape,
                )
                place.answers += [] if shared else [maker]
    users: dict[Value | None, Node] = {}
    for node in reversed(nodes):
        place = places[node.position]
        user = next((users[v] for v in node.results if v in users), None)
        users.update(dict.fromkeys(node.operands, node))
        into = places[user.position] if user else None
        if _is_gone(extraction, node, place):
            # An op found equal to an earlier value leaves no e-node to tell of the rule.
            for eclass in (snapshot.classes[term] for term in node.results if term):
                answers = snapshot.rewrites.get(eclass, [])
                merges = [a for a in answers if a.merges]
                if not merges and eclass in extraction.choice:
                    made = [snapshot.maker(n) for n in extraction.members[eclass]]
                    merges = [a for a in answers if not any(a is m for m in made)]
                place.answers += merges[:1]
        elif not (into and place.answers and _is_unfinished(extraction, place, into)):
            continue
        if into and into.answers:
            places[node.position] = into
            into.costs = place.costs | into.costs
            into.answers = place.answers + into.answers
            into.classes = place.classes + into.classes
            into.after += place.after
    return [p for p in dict.fromkeys(places) if p.before or p.after or p.answers]
