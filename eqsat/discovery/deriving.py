"""Which equations some rules can derive."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from eqsat.discovery.trees import Equation, built
from eqsat.egraph.graph import EGraph
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import Rule
from eqsat.egraph.snapshot import Snapshot

#: Saturation stops at so many e-nodes, and so many more for each equation.
_LEAST_NODES, _NODES_EACH = 5000, 150


def underived(equations: Sequence[Equation], rules: Sequence[Rule]) -> list[Equation]:
    """Those whose sides the rules do not join."""
    sides = [(built(left), built(right)) for left, right in equations]
    with contextlib.closing(EGraph([x for pair in sides for x in pair])) as graph:
        graph.saturate(rules, Numerics(), _LEAST_NODES + _NODES_EACH * len(sides))
        classes = Snapshot(graph).classes
    pairs = zip(equations, sides, strict=True)
    return [each for each, (a, b) in pairs if classes[a] != classes[b]]
