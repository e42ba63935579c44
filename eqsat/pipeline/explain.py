"""What became of each op of a block, by which rules, and what lost."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from eqsat.egraph.graph import Answer, Statistics
from eqsat.extract.alternatives import Alternatives
from eqsat.ir.graph import Graph, Status, kept
from eqsat.ir.value import Op, Value
from eqsat.pipeline.extraction import Extraction
from eqsat.pipeline.places import Place, is_layer
from eqsat.rules import is_built_in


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
        places = [Place(place.costs, place.before) for place in self.places]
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
        if place.answers and all(node.legal for node in place.costs):
            extra = place.before - place.after
            best["input"] = Alternative("input", place.node.label, extra)
        chosen = [found.choice[eclass] for eclass in place.classes]
        inner = {c for enode in chosen for c in found.problem.children[enode]}
        # The ops that do the work here, as the chosen program has them.
        doing = set(map(found.op_of, chosen))
        doing |= {
            t.op for n in chosen if n in found.kept for t in found.kept[n].node.terms
        }
        for eclass in place.classes:
            extras = self._alternatives(eclass)
            if (
                won and eclass not in inner
            ):  # another form may end in a crop or an activation
                extras = self._alternatives.below(eclass) | extras
            for enode, extra in extras.items():
                rule, op = self._form(found, enode)
                same = op in doing if rule == "direct" else rule in won
                # An activation's e-class also leads to the forms of the layer before.
                foreign = is_layer(op) and not any(map(is_layer, doing))
                cheaper = rule not in best or extra < best[rule].extra_cost
                if rule and cheaper and not same and not foreign:
                    best[rule] = Alternative(rule, op.name, extra)
        return sorted(best.values(), key=lambda a: a.extra_cost)

    def _form(self, found: Extraction, enode: int) -> tuple[str, Op[...]]:
        """The rule and the op of an e-node that lost; no rule if it only moves ops about."""
        if enode in found.kept:
            return "", kept
        added = self._alternatives.added(found.problem.children[enode]).values()
        # The first product is this place's own; any other is of a layer before it.
        main = next((n for n in (enode, *added) if is_layer(found.op_of(n))), enode)
        for each in (enode, main):
            maker = found.maker(each)
            if maker and (maker.rule.late or not is_built_in(maker.rule)):
                return maker.rule.name, found.op_of(each)
        # An op with no cost of its own stands for its definition, which some rule gives too.
        term = found.term_of(main)
        priced = is_layer(term.op) and found.costs.target.cost(term) is not None
        return "direct" * priced, term.op
