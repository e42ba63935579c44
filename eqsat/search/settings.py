"""The options of one run, checked."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import Rule
from eqsat.errors import Error, unknown

#: Unless told otherwise, an e-graph may have this many e-nodes, or this many an op.
NODE_LIMIT, NODES_PER_OP = 200_000, 15
#: Unless told otherwise, the search of a whole module may take this many seconds.
TIME_LIMIT = 300


@dataclass(frozen=True)
class Settings:
    rules: Sequence[Rule]
    numerics: Numerics
    forced: bool = False
    node_limit: float | None = None
    deadline: float = math.inf
    #: Whether weights of 8 bits stay so, where the input makes floats of them.
    compact: bool = False

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def saturation_deadline(self) -> float:
        """Pricing and extraction take time too, so saturation leaves them a third."""
        now = time.monotonic()
        return now + (self.deadline - now) * 2 / 3

    def nodes_for(self, terms: int) -> float:
        default = max(NODE_LIMIT, NODES_PER_OP * terms)
        return default if self.node_limit is None else self.node_limit


def amount(name: str, given: float | None) -> float | None:
    if given is not None and not (isinstance(given, int | float) and given >= 0):
        raise Error(f"{name} must be a number that is not negative, but is {given!r}")
    return given


def numerics_of(name: str, tolerance: float | None) -> Numerics:
    if name not in ("exact", "relaxed"):
        raise unknown("numerics mode", name, ("exact", "relaxed"))
    return Numerics(name == "exact", amount("the tolerance", tolerance))


def deadline_after(seconds: float | None) -> float:
    limit = amount("the time limit", seconds)
    return time.monotonic() + (TIME_LIMIT if limit is None else limit)
