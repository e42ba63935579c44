"""A target on which no op may take much larger constants than the input gave it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from eqsat.extract.work import nbytes
from eqsat.ir.graph import Graph
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import literal
from eqsat.targets.target import Target


def weights_in(functions: Mapping[str, Graph]) -> int:
    """The bytes of the constants that a program holds, but for single numbers."""
    graphs = (graph for function in functions.values() for graph in function.walk())
    terms = postorder(x for g in graphs for n in g.nodes for x in n.results if x)
    return sum(
        nbytes(term) for term in terms if term.op is literal and term.type.size > 1
    )


def _growth(x: Value) -> int:
    """The bytes that a constant has beyond those that it is computed from."""
    sources = (term for term in postorder([x]) if not term.args)
    return nbytes(x) - sum(map(nbytes, sources))


def frugal(target: Target, most: float) -> Target:
    """It forbids an op whose constants have grown by more than this many bytes."""

    def cost(term: Value) -> float | None:
        grown = sum(_growth(x) for x in term.args if x.is_constant)
        return math.inf if grown > most else target.cost(term)

    return replace(target, cost=cost)
