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
#: The third number is how many share an e-graph. Their matches multiply, and take memory.
_LIMITS = (300, 15, 50), (1000, 40, 20), (5000, 150, 5)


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
    for least, each, most in _LIMITS:
        parts = [left[i : i + most] for i in range(0, len(left), most)]
        left = [x for p in parts for x in _apart(p, rules, least + each * len(p))]
    return left
