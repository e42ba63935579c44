"""What became of each op of a block, and by which rules."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from eqsat.egraph.graph import Answer, Statistics
from eqsat.pipeline.forced import Forced
from eqsat.pipeline.lifting import Step
from eqsat.pipeline.search import Search


@dataclass
class Place:
    """An op of the input, and what stands there now."""

    step: Step
    before: float = 0.0
    after: float = 0.0
    answers: list[Answer] = field(default_factory=list)
    classes: list[int] = field(default_factory=list)  #: the chosen e-classes placed here

    @property
    def rules(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for a in self.answers for name in a.lineage))


@dataclass(frozen=True)
class Explanation:
    function: str
    places: list[Place]
    statistics: Statistics
    search: Search | None = None  #: None where rules were forced, or all was undone

    def answers(self) -> list[Answer]:
        return [answer for place in self.places for answer in place.answers]

    def undone(self) -> Explanation:
        places = [Place(p.step, p.before, p.before) for p in self.places]
        return replace(self, places=places, search=None)


def explain(function: str, found: Search | Forced) -> Explanation:
    if isinstance(found, Search):
        return Explanation(function, _chosen(found), found.snapshot.statistics, found)
    places = []
    for step in found.lifting.steps:
        before = found.costs.total(step.own)
        after = found.new_costs.get(step, before)
        places.append(Place(step, before, after, found.answers.get(step, [])))
    return Explanation(function, places, Statistics())


def _chosen(search: Search) -> list[Place]:
    snapshot = search.snapshot
    places = [Place(s, search.step_costs.get(s, 0.0)) for s in search.lifting.steps]
    for eclass, node in search.choice.items():
        place = places[search.positions.get(eclass, 0)]
        place.after += search.node_cost(node)
        place.classes.append(eclass)
        if node not in search.kept and (maker := snapshot.maker(snapshot.nodes[node])):
            place.answers.append(maker)
    # Where an op was found equal to an earlier value, no new e-node tells of the rule.
    first: dict[int, int] = {}
    for place in places:
        for term in filter(None, place.step.results if place.step.own else ()):
            eclass = snapshot.classes.get(term, -1)
            repeats = first.setdefault(eclass, place.step.position) != place.step.position
            gone = eclass not in search.choice or repeats or snapshot.atom(eclass)
            if gone and not place.answers:
                merges = [a for a in snapshot.rewrites.get(eclass, ()) if a.merges]
                place.answers += merges[:1]
    return places
