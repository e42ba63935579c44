"""What became of each op of a block, by which rules, and what lost."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from eqsat.egraph.graph import Answer, Statistics
from eqsat.extract.alternatives import Alternatives
from eqsat.ir.graph import Graph, Status, kept
from eqsat.ir.value import Op, Value
from eqsat.rules import owners
from eqsat.search.extraction import Extraction
from eqsat.search.places import Place, is_layer, ops_of


class Alternative(NamedTuple):
    """A form that lost: the rule that made it, and its last op."""

    rule: str  #: or "input" for the ops as they were, or "direct" for one neutral op
    op: str
    extra_cost: float  #: the seconds that it adds to the program; inf if it is illegal


@dataclass(frozen=True)
class Explanation:
    graph: Graph
    places: list[Place]
    statistics: Statistics
    #: The output's term for each of the input's that has one.
    equal: Mapping[Value, Value]
    #: None where rules were forced, or all was undone.
    extraction: Extraction | None = None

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
        places = [Place.unchanged(place.costs) for place in self.places]
        return replace(self, places=places, extraction=None)

    @functools.cached_property
    def _alternatives(self) -> Alternatives:
        assert self.extraction
        return Alternatives(self.extraction.problem, self.extraction.choice)

    def extra_cost(
        self, answers: Sequence[Answer], classes: Sequence[int]
    ) -> float | None:
        """The least that these answers would add, in those e-classes that are chosen."""
        assert self.extraction
        extras = [
            extra
            for eclass in set(classes) & self.extraction.choice.keys()
            for enode, extra in self._alternatives(eclass).items()
            if self.extraction.maker(enode) in answers
        ]
        return min(extras, default=None)

    def alternatives(self, place: Place) -> list[Alternative]:
        """For each rule that lost here, its cheapest form."""
        found, best = self.extraction, dict[str, Alternative]()
        if found is None:
            return []
        won = {answer.rule.name for answer in place.answers if answer.rule.late}
        # Where a place has become dearer, the gain lies at another one.
        extra = place.before - place.after
        if place.answers and extra >= 0 and all(node.legal for node in place.costs):
            best["input"] = Alternative("input", place.node.label, extra)
        chosen = [found.choice[eclass] for eclass in place.classes]
        inner = {c for enode in chosen for c in found.problem.children[enode]}
        # The ops that do the work here, as the chosen program has them.
        doing = {op for enode in chosen for op in ops_of(found, enode)}
        for eclass in place.classes:
            extras = self._alternatives(eclass)
            if (
                won and eclass not in inner
            ):  # another form may end in a crop or an activation
                extras = self._alternatives.below(eclass) | extras
            for enode, extra in extras.items():
                rule, op = self._form(found, enode)
                same = op in doing if rule == "direct" else rule in won
                cheaper = rule not in best or extra < best[rule].extra_cost
                if rule and cheaper and not same and self._is_own(place, eclass, enode):
                    best[rule] = Alternative(rule, op.name, extra)
        return sorted(best.values(), key=lambda a: a.extra_cost)

    @functools.cached_property
    def _layer_rules(self) -> set[str]:
        """The rules that gave some layer another form."""
        found = self.extraction
        assert found
        enodes = range(len(found.snapshot.nodes))
        makers = (found.maker(n) for n in enodes if is_layer(found.op_of(n)))
        return {maker.rule.name for maker in makers if maker}

    def _is_own(self, place: Place, eclass: int, enode: int) -> bool:
        """Whether an e-node in place of `eclass` is another form of this place's work.

        An activation's or a transpose's e-class also holds the forms of the layer before
        it, and the first steps of those of the layer after it.
        """
        found = self.extraction
        assert found
        children = found.problem.children
        new = [enode, *self._alternatives.added(children[enode]).values()]
        had = {t.op for node in place.costs for t in node.terms if is_layer(t.op)}
        if not (layers := _layers(found, new)):
            maker = found.maker(enode)
            if not maker or (maker.rule.name in self._layer_rules and not had):
                return False
            return maker in found.snapshot.rewrites.get(eclass, ())
        if not _layers(found, (found.choice[c] for c in place.classes)):
            # The layer has become smaller ops, as a resize may.
            return layers <= had
        still = _reached(found, place, (c for n in new for c in children[n]))
        gone = _reached(found, place, [eclass]) - still
        return bool(_layers(found, (found.choice[c] for c in gone)))

    def _form(self, found: Extraction, enode: int) -> tuple[str, Op[...]]:
        """The rule and the op of an e-node that lost; no rule if it only moves ops about."""
        if enode in found.kept:
            return "", kept
        added = self._alternatives.added(found.problem.children[enode]).values()
        # The first product is this place's own; any other is of a layer before it.
        main = next((n for n in (enode, *added) if is_layer(found.op_of(n))), enode)
        for each in (enode, main):
            maker = found.maker(each)
            if maker and (maker.rule.late or maker.rule not in owners()):
                return maker.rule.name, found.op_of(each)
        if maker and owners()[maker.rule] and is_layer(found.op_of(main)):
            return maker.rule.name, found.op_of(main)  # a form that only the target has
        # An op with no cost of its own stands for its definition, which some rule gives too.
        term = found.term_of(main)
        priced = is_layer(term.op) and found.costs.target.cost(term) is not None
        return "direct" * priced, term.op


def _layers(found: Extraction, enodes: Iterable[int]) -> set[Op[...]]:
    return {op for enode in enodes for op in ops_of(found, enode) if is_layer(op)}


def _reached(found: Extraction, place: Place, classes: Iterable[int]) -> set[int]:
    """The e-classes of a place from which the chosen program computes these."""
    stack, seen = list(classes), set[int]()
    while stack:
        if (eclass := stack.pop()) in place.classes and eclass not in seen:
            seen.add(eclass)
            stack += found.problem.children[found.choice[eclass]]
    return seen
