"""The pipeline: a `Graph` in, and the cheapest equal one out. It knows no format."""

from __future__ import annotations

from typing import NamedTuple

from eqsat.errors import Declined, Unsupported
from eqsat.extract.costs import Costs
from eqsat.ir.graph import Graph, Status
from eqsat.pipeline.explain import Explanation, explain
from eqsat.pipeline.extraction import Extraction
from eqsat.pipeline.forced import Forced
from eqsat.pipeline.settings import Settings


class Outcome(NamedTuple):
    graph: Graph
    blocks: list[Explanation]  #: one for each graph within it that had work to rewrite
    notes: list[str]


def rewrite(graph: Graph, costs: Costs, settings: Settings) -> Outcome:
    """Saturate and extract each graph within `graph`, or force the rules on it."""
    blocks, notes = [], []

    def one(block: Graph) -> Graph:
        statuses = {node.status for node in block.nodes}
        if not settings.forced and statuses.isdisjoint((Status.OPEN, Status.SEALED)):
            return block.as_it_is()
        try:
            found = (Forced if settings.forced else Extraction)(block, costs, settings)
        except (Unsupported, Declined) as error:
            notes.append(f"{block.location}: this block was left as it is: {error}")
            return block.as_it_is()
        blocks.append(explain(found))
        notes.extend(blocks[-1].notes)
        return found.output

    return Outcome(graph.mapped(one), blocks, notes)
