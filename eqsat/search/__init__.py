"""The pipeline: a `Graph` in, and the cheapest equal one out. It knows no format."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from eqsat.errors import Declined, Unsupported
from eqsat.extract.costs import Costs
from eqsat.ir.graph import Graph, Status
from eqsat.search import guards
from eqsat.search.explain import Explanation
from eqsat.search.extraction import Extraction
from eqsat.search.forced import Forced
from eqsat.search.places import chosen_places, forced_places
from eqsat.search.settings import Settings


class Rewritten(NamedTuple):
    graph: Graph
    blocks: list[Explanation]  #: one for each graph within it that had work to rewrite
    notes: list[str]


def _suited(settings: Settings, graph: Graph) -> Settings:
    rules = [rule if settings.forced else rule.guarded for rule in settings.rules]
    if guards.would_be_ignored(graph):
        rules = [rule for rule in rules if not rule.sums_factors]
    return replace(settings, rules=rules)


def rewrite(graph: Graph, costs: Costs, settings: Settings) -> Rewritten:
    """Saturate and extract each graph within `graph`, or force the rules on it."""
    blocks, notes = list[Explanation](), list[str]()
    settings = _suited(settings, graph)

    def one(block: Graph) -> Graph:
        if settings.forced:
            forced = Forced(block, costs, settings)
            places = forced_places(forced)
            blocks.append(Explanation(block, places, forced.statistics, forced.equal))
            return forced.output
        if not any(node.status in (Status.OPEN, Status.SEALED) for node in block.nodes):
            return block.as_it_is()
        try:
            found = Extraction(block, costs, settings)
        except (Unsupported, Declined) as error:
            notes.append(f"{block.location}: this block was left as it is: {error}")
            return block.as_it_is()
        places, statistics = chosen_places(found), found.snapshot.statistics
        blocks.append(Explanation(block, places, statistics, found.equal, found))
        notes.extend(found.notes())
        return found.output

    return Rewritten(graph.mapped(one), blocks, notes)
