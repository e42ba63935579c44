"""A target on which no op may take much larger constants than the input gave it."""

from __future__ import annotations

import math
from dataclasses import replace

from eqsat.extract.work import nbytes
from eqsat.ir.value import Value, postorder
from eqsat.targets.target import Target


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
