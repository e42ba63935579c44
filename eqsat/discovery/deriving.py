"""Which equations some rules can derive."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from eqsat.discovery.trees import Equation, built
from eqsat.egraph.graph import EGraph
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import Rule
from eqsat.egraph.snapshot import Snapshot

#: Saturation stops at so many e-nodes, and so many more for each equation. Most equations
#: are joined long before the rules have run their course, so the rest start afresh with more.
_LIMITS = (300, 15), (1000, 40), (5000, 150)


def _apart(
    equations: Sequence[Equation], rules: Sequence[Rule], limit: int
) -> list[Equation]:
    sides = [(built(left), built(right)) for left, right in equations]
    with contextlib.closing(EGraph([x for pair in sides for x in pair])) as graph:
        graph.saturate(rules, Numerics(), limit)
        classes = Snapshot(graph).classes
    pairs = zip(equations, sides, strict=True)
    return [each for each, (a, b) in pairs if classes[a] != classes[b]]


def underived(equations: Sequence[Equation], rules: Sequence[Rule]) -> list[Equation]:
    """Those whose sides the rules do not join."""
    left = [*equations]
    for least, each in _LIMITS:
        left = left and _apart(left, rules, least + each * len(left))
    return left
