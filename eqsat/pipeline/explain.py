"""What became of each op of a block, by which rules, and what lost."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eqsat.egraph.graph import Answer, Statistics
from eqsat.extract.alternatives import Alternatives
from eqsat.ir.value import Op, Value
from eqsat.ops import conv, conv_transpose, depthwise_conv, matmul, resize, softmax
from eqsat.ops.movement import pad, reshape, transpose
from eqsat.pipeline.forced import Forced
from eqsat.pipeline.lifting import Role, Step
from eqsat.pipeline.search import Search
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

    costs: dict[Step, float]
    after: float = 0.0
    answers: list[Answer] = field(default_factory=list)
    classes: list[int] = field(
        default_factory=list
    )  #: the chosen e-classes placed here

    @property
    def step(self) -> Step:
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
    function: str
    places: list[Place]
    statistics: Statistics
    search: Search | None = None  #: None where rules were forced, or all was undone

    def answers(self) -> list[Answer]:
        return [answer for place in self.places for answer in place.answers]

    def undone(self) -> Explanation:
        return replace(
            self, places=[Place(p.costs, p.before) for p in self.places], search=None
        )

    @functools.cached_property
    def _alternatives(self) -> Alternatives:
        assert self.search
        return Alternatives(self.search.problem, self.search.choice)

    def extra_cost(
        self, answers: Sequence[Answer], classes: Sequence[int]
    ) -> float | None:
        """The least that these answers would add, in those e-classes that are chosen."""
        search = self.search
        assert search
        nodes = search.snapshot.nodes
        extras = [
            extra
            for eclass in set(classes) & search.choice.keys()
            for node, extra in self._alternatives(eclass).items()
            if node not in search.kept and search.snapshot.maker(nodes[node]) in answers
        ]
        return min(extras, default=None)

    def alternatives(self, place: Place) -> list[Alternative]:
        """For each rule that lost here, its cheapest form."""
        search, best = self.search, dict[str, Alternative]()
        if search is None:
            return []
        won = {answer.rule.name for answer in place.answers if answer.rule.late}
        if place.answers and all(search.costs.target.keeps(s.op) for s in place.costs):
            extra = place.before - place.after
            best["input"] = Alternative("input", place.step.op.name, extra)
        inner = {
            c for e in place.classes for c in search.problem.children[search.choice[e]]
        }
        outputs = set(place.classes) - inner if won else set()
        # The ops that do the work here, as the chosen program has them.
        doing = {op.name for c in place.classes if (op := _op_of(search, c))}
        doing |= {t.op.name for c in place.classes for t in _kept_terms(search, c)}
        products = {op.name for op in _PRODUCTS}
        for eclass in place.classes:
            extras = self._alternatives(eclass)
            if eclass in outputs:  # another form may end in a crop or an activation
                extras = self._alternatives.below(eclass) | extras
            for node, extra in extras.items():
                for found in self._forms(node, extra):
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

    def _forms(self, node: int, extra: float) -> Iterator[Alternative]:
        """What an e-node that lost stands for; nothing if it only has ops moved about."""
        search = self.search
        assert search
        if node in search.kept:
            return
        nodes = [
            node,
            *self._alternatives.added(search.problem.children[node]).values(),
        ]
        terms = [n for n in nodes if n not in search.kept]
        # The first product is this place's own; any other is of a layer before it.
        product = next((n for n in terms if search.term_of(n).op in _PRODUCTS), node)
        for each in (node, product):
            maker, op = (
                search.snapshot.maker(search.snapshot.nodes[each]),
                search.term_of(each).op,
            )
            if maker and (maker.rule.late or not is_built_in(maker.rule)):
                yield Alternative(maker.rule.name, op.name, extra)
                return
        # An op with no cost of its own stands for its definition, which some rule gives too.
        priced = search.costs.target.cost(search.term_of(product)) is not None
        if priced and op in _PRODUCTS:
            yield Alternative("direct", op.name, extra)


def _kept_terms(search: Search, eclass: int) -> Sequence[Value]:
    kept = search.kept.get(search.choice[eclass])
    return kept.step.own if kept else ()


def explain(function: str, found: Search | Forced) -> Explanation:
    if isinstance(found, Search):
        return Explanation(function, _chosen(found), found.snapshot.statistics, found)
    places = []
    for step in found.results.keys() | found.answers.keys():
        before = found.costs.total(step.own)
        after = found.new_costs.get(step, before)
        places.append(Place({step: before}, after, found.answers.get(step, [])))
    return Explanation(
        function, sorted(places, key=lambda p: p.step.position), Statistics()
    )


def _op_of(search: Search, eclass: int) -> Op[...] | None:
    """The neutral op chosen for an e-class; None where the input's op stays."""
    node = search.choice[eclass]
    return None if node in search.kept else search.term_of(node).op


def _is_gone(search: Search, step: Step, place: Place) -> bool:
    """Whether an op's work is now done elsewhere, though its operand may be readied here."""
    if not step.own or step.role is not Role.VALUE:
        return False
    results = {search.class_of(term) for term in step.results if term}
    moves = all(_op_of(search, c) in (pad, reshape, transpose) for c in place.classes)
    slight = moves or place.after < place.before / 4
    return slight and results.isdisjoint(place.classes)


def _is_unfinished(search: Search, place: Place, user: Place) -> bool:
    """Whether a form begins at one place and ends at its user's, as when a crop folds."""
    here, there = (
        {a.rule.name for a in each.answers if a.rule.late} for each in (place, user)
    )
    [step] = place.costs
    results = [search.class_of(term) for term in step.results if term]
    products = any(_op_of(search, c) in _PRODUCTS for c in user.classes)
    return (
        bool(here & there) and not products and search.choice.keys().isdisjoint(results)
    )


def _chosen(search: Search) -> list[Place]:
    snapshot, steps = search.snapshot, search.lifting.steps
    places = [Place({step: search.step_costs.get(step, 0.0)}) for step in steps]
    for eclass, node in sorted(
        search.choice.items(), key=lambda c: search.node_cost(c[1])
    ):
        if not snapshot.atom(eclass):
            place = places[search.positions.get(eclass, 0)]
            place.after += search.node_cost(node)
            place.classes.append(eclass)
            if node not in search.kept and (
                maker := snapshot.maker(snapshot.nodes[node])
            ):
                # Several forms of a convolution begin alike, and any may have come first.
                shared = maker.rule.late and search.term_of(node).op in (pad, reshape)
                place.answers += [] if shared else [maker]
    users = {v: step for step in reversed(steps) for v in step.operands}
    for step in reversed(steps):
        place = places[step.position]
        user = next((users[v] for v in step.op.results if v in users), None)
        into = places[user.position] if user else None
        if _is_gone(search, step, place):
            # An op found equal to an earlier value leaves no e-node to tell of the rule.
            for eclass in (snapshot.classes[term] for term in step.results if term):
                merges = [a for a in snapshot.rewrites.get(eclass, ()) if a.merges]
                place.answers += merges[:1]
        elif not (into and place.answers and _is_unfinished(search, place, into)):
            continue
        if into and into.answers:
            places[step.position] = into
            into.costs = place.costs | into.costs
            into.answers = place.answers + into.answers
            into.classes = place.classes + into.classes
            into.after += place.after
    return [p for p in dict.fromkeys(places) if p.before or p.after or p.answers]
