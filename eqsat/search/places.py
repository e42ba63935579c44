"""Places: which ops of the input were replaced together, by which rules, at what cost."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from eqsat.egraph.graph import Answer
from eqsat.ir.graph import Node, Status
from eqsat.ir.value import Op, Trait, Value
from eqsat.ir.walks import postorder
from eqsat.ops import pad, reshape, resize, softmax, transpose
from eqsat.search.breakdown import work_of
from eqsat.search.extraction import Extraction
from eqsat.search.forced import Forced


@dataclass(eq=False)
class Place:
    """Ops of the input that were replaced together, and what stands there now."""

    costs: dict[Node, float]
    answers: list[Answer] = field(default_factory=list)
    #: The chosen e-classes that are placed here.
    classes: list[int] = field(default_factory=list)
    #: The seconds that it takes now, by kind of work.
    work: dict[str, float] = field(default_factory=dict)

    @classmethod
    def unchanged(cls, costs: dict[Node, float]) -> Place:
        place = cls(costs)
        for node, seconds in costs.items():
            place.spend(work_of(term.op for term in node.terms), seconds)
        return place

    def spend(self, kind: str, seconds: float) -> None:
        self.work[kind] = self.work.get(kind, 0.0) + seconds

    @property
    def after(self) -> float:
        return math.fsum(self.work.values())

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


def is_layer(op: Op[...]) -> bool:
    """Whether an op is a layer's main work, which rules offer in several forms."""
    return Trait.PRODUCT in op.traits or op in (resize, softmax)


def ops_of(found: Extraction, enode: int) -> list[Op[...]]:
    """The op of an e-node or, for an op that is kept as the input had it, its terms'."""
    if enode in found.kept:
        return [term.op for term in found.kept[enode].node.terms]
    return [found.op_of(enode)]


def forced_places(found: Forced) -> list[Place]:
    places, output, costs = [], found.output, found.costs
    read = (x for node in output.nodes if node.is_opaque for x in node.operands)
    live = set(postorder([*output.results, *output.exports, *read], constants=False))
    for old, new in zip(found.graph.nodes, output.nodes, strict=True):
        if old.status is Status.OPEN or old in found.answers:
            before = costs.total(old.terms if old.status is Status.OPEN else ())
            terms = [t for t in new.terms if t in live or not old.used]
            work = {work_of(term.op for term in terms): costs.total(terms)}
            places.append(Place({old: before}, found.answers.get(old, []), work=work))
    return places


def chosen_places(found: Extraction) -> list[Place]:
    """A place for each op, which joins its user's if its work has gone there."""
    places = _one_each(found)
    users: dict[Value | None, Node] = {}
    for node in reversed(found.graph.nodes):
        place = places[node.position]
        into = next(
            (places[users[v].position] for v in node.results if v in users), None
        )
        users.update(dict.fromkeys(node.operands, node))
        results = [
            found.class_of(r) for r in node.results if r in found.snapshot.classes
        ]
        if (
            node.terms
            and node.status is Status.OPEN
            and _is_gone(found, results, place)
        ):
            place.answers += [
                a for eclass in results for a in _merges(found, eclass)[:1]
            ]
        elif not (into and _is_unfinished(found, results, place, into)):
            continue
        if into and into.answers:
            places[node.position] = into
            into.costs = place.costs | into.costs
            into.answers = place.answers + into.answers
            into.classes = place.classes + into.classes
            for kind, seconds in place.work.items():
                into.spend(kind, seconds)
    return [p for p in dict.fromkeys(places) if p.before or p.after or p.answers]


def _one_each(found: Extraction) -> list[Place]:
    places = [Place({n: found.node_costs.get(n, 0.0)}) for n in found.graph.nodes]
    answers = (a for each in found.snapshot.rewrites.values() for a in each)
    late = {
        a.rule.name: a._replace(lineage=(a.rule.name,)) for a in answers if a.rule.late
    }
    for eclass, enode in sorted(
        found.choice.items(), key=lambda c: found.cost_of(c[1])
    ):
        if found.snapshot.atom(eclass):
            continue
        place, maker = places[found.position(eclass)], found.maker(enode)
        seconds = found.cost_of(enode) + found.guards.get(eclass, 0)
        place.spend(work_of(ops_of(found, enode)), seconds)
        place.classes.append(eclass)
        if maker and not maker.rule.late:
            # A target's kernel may stand for all the ops of a form, but for its weights.
            place.answers += [maker, *(late[n] for n in maker.lineage if n in late)]
        elif maker and found.op_of(enode) not in (pad, reshape):
            # Several forms of a convolution begin with those, and any may have come first.
            place.answers.append(maker)
    return places


def _merges(found: Extraction, eclass: int) -> list[Answer]:
    """The answers that found a value equal to an earlier one, and so left no e-node."""
    answers = found.snapshot.rewrites.get(eclass, [])
    if (merges := [a for a in answers if a.merges]) or eclass not in found.choice:
        return merges
    made = {id(found.snapshot.maker(enode)) for enode in found.members[eclass]}
    return [a for a in answers if id(a) not in made]


def _is_gone(found: Extraction, results: list[int], place: Place) -> bool:
    """Whether an op's work is now done elsewhere, though its operand may be readied here."""
    here = {found.op_of(found.choice[eclass]) for eclass in place.classes}
    slight = here <= {pad, reshape, transpose} or place.after < place.before / 4
    return slight and set(results).isdisjoint(place.classes)


def _is_unfinished(
    found: Extraction, results: list[int], place: Place, user: Place
) -> bool:
    """Whether a form begins at one place and ends at its user's, as when a crop folds."""
    here, there = (
        {a.rule.name for a in p.answers if a.rule.late} for p in (place, user)
    )
    layers = any(is_layer(found.op_of(found.choice[c])) for c in user.classes)
    return bool(here & there) and not layers and found.choice.keys().isdisjoint(results)
