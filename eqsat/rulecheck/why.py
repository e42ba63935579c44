"""What a rule did at each place of a program."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from eqsat.egraph.graph import SUPERSEDED, Answer
from eqsat.egraph.matching import in_family, spreads
from eqsat.egraph.rule import Rule
from eqsat.egraph.snapshot import ENode, Match
from eqsat.ir.exclusive import exclusive
from eqsat.ir.value import Pattern, Trait, Variable
from eqsat.report import duration
from eqsat.result import Result
from eqsat.rulecheck.chains import chain_of
from eqsat.search.explain import Explanation
from eqsat.search.extraction import Extraction
from eqsat.search.places import Place


class Matcher:
    """Follows a pattern's ops into an e-graph, to say how far they go."""

    def __init__(self, extraction: Extraction) -> None:
        self._heads, self._members = (
            extraction.snapshot.symbols.heads,
            extraction.members,
        )

    def follow(self, pattern: Any, eclass: int) -> tuple[int, str]:
        """How many ops match, and what is in the way; nothing if they all do."""
        if not isinstance(pattern, Pattern):
            return 0, ""
        tries = [
            self._operands(parts, self._heads[node.head].op.name, children)
            for node in self._members[eclass]
            for children in self._orders(pattern, node)
            for parts in spreads(pattern, len(children))
        ]
        if tries:
            return max(tries, key=lambda t: (not t[1], t[0]))
        heads = [self._heads[node.head] for node in self._members[eclass]]
        names = (
            "a constant"
            if h.atom and h.atom.is_constant
            else "an input"
            if h.op.name == "leaf"
            else h.op.name
            for h in heads
        )
        found = " or ".join(dict.fromkeys(n for n in names if n != "structured"))
        return (
            0,
            f"is {found}, not {pattern.family if isinstance(pattern.op, Variable) else pattern.op}",
        )

    def _orders(self, pattern: Pattern, node: ENode) -> Iterator[Sequence[int]]:
        head = self._heads[node.head]
        any_op = isinstance(pattern.op, Variable) and in_family(head.op, pattern)
        if not head.atom and (any_op or head.op is pattern.op):
            yield node.children
            if Trait.COMMUTATIVE in head.op.traits:
                yield node.children[::-1]

    def _operands(
        self, parts: Sequence[Any], name: str, children: Sequence[int]
    ) -> tuple[int, str]:
        count = 1
        for i, (part, child) in enumerate(zip(parts, children, strict=True)):
            matched, obstacle = self.follow(part, child)
            count += matched
            if obstacle:
                return count, f"is {name}, whose operand {i} {obstacle}"
        return count, ""


@exclusive()
def why(result: Result, rules: Sequence[Rule], chain: bool = False) -> list[str]:
    """A line for each place that has an op that the rule starts with.

    With `chain`, the steps that led there follow each place where it was chosen.
    """
    lines = [
        line
        for b in result._blocks
        if b.extraction
        for line in _block(b, b.extraction, rules, chain)
    ]
    wanted = " or ".join(repr(rule.patterns[0]) for rule in rules)
    return lines or [f"no match: no op of the program starts {wanted}"]


def _block(
    block: Explanation, extraction: Extraction, rules: Sequence[Rule], chain: bool
) -> Iterator[str]:
    places = {node.position: place for place in block.places for node in place.costs}
    names = {rule.name for rule in rules}
    matches: dict[Place | None, list[Match]] = defaultdict(list)
    for match in extraction.snapshot.matches():
        if match.query.rule.name in names:
            matches[places.get(extraction.position(match.roots[0]))].append(match)
    matcher, steps = Matcher(extraction), chain_of(extraction) if chain else []
    for place in block.places:
        if names.intersection(place.rules):
            outcome = f"chosen: {duration(place.before)} -> {duration(place.after)}, estimated"
        elif matches[place]:
            outcome = _not_chosen(block, place, matches[place])
        else:
            classes = {
                extraction.class_of(term) for node in place.costs for term in node.terms
            }
            tries = (
                matcher.follow(rule.patterns[0], c)
                for rule in rules
                for c in sorted(classes)
            )
            count, obstacle = max(tries, default=(0, ""))
            obstacle = (
                f"it {obstacle}"
                if obstacle
                else "its ops are there, but a variable would stand for two values"
            )
            outcome = f"no match: {obstacle}" if count else ""
        if outcome:
            yield f"{place.node.location}: {place.node.label}: {outcome}"
        if names.intersection(place.rules):
            yield from ["  its chain of rules could not be traced"] * (steps is None)
            for step in steps or ():
                if places.get(extraction.position(step.eclass)) is place:
                    yield f"  {step}"


def _not_chosen(block: Explanation, place: Place, matches: Sequence[Match]) -> str:
    answers = [m.outcome for m in matches if isinstance(m.outcome, Answer)]
    if not answers:
        reasons = dict.fromkeys(
            m.outcome for m in matches if isinstance(m.outcome, str)
        )
        telling = [r for r in reasons if r != SUPERSEDED] or list(reasons)
        return (
            f"declined: {'; '.join(telling[:3])}"
            if reasons
            else f"matched, but stopped at the {block.statistics.stop}"
        )
    extra = block.extra_cost(answers, [m.roots[0] for m in matches])
    if extra is None:
        return f"fired but lost: the chosen form, at an estimated {duration(place.after)}, does without the value it rewrote"
    own = (
        "a form that is not legal here"
        if extra == math.inf
        else duration(place.after + extra)
    )
    return f"fired but lost: {own}, against {duration(place.after)} for the chosen form, estimated"
