"""Lets a rule that would flood the e-graph ask what the target makes of its result."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from eqsat.errors import require
from eqsat.extract.work import GENERIC, GENERIC_RATES
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder

#: A step may be this much dearer, since the best program can lie beyond it.
DETOUR = 1.5
#: After this many such steps, a search takes only those that gain. That keeps a chain
#: of n matrices from its n ** 4 / 12 matches.
MAX_DETOURS = 250


@dataclass
class Guide:
    cost: Callable[[Value], float | None]
    detours: float
    ran_out: bool = False  #: whether a step was refused only for want of detours


_guide: contextvars.ContextVar[Guide] = contextvars.ContextVar("guide")
_UNGUIDED = Guide(GENERIC.priced(GENERIC_RATES), math.inf)


@contextlib.contextmanager
def guided_by(cost: Callable[[Value], float]) -> Iterator[Guide]:
    """Within this, `near` prices terms so. Elsewhere it takes the portable costs."""
    token = _guide.set(Guide(cost, MAX_DETOURS))
    try:
        yield _guide.get()
    finally:
        _guide.reset(token)


def _prices(new: Value, old: Value, operands: Sequence[Value]) -> Iterator[float]:
    cost = _guide.get(_UNGUIDED).cost
    for v in (new, old):
        yield math.fsum(cost(t) or 0 for t in postorder([v], operands, constants=False))


def cheaper(new: Value, old: Value, *operands: Value) -> Value:
    """`new`, unless it costs more than `old`. Both are over these operands."""
    after, before = _prices(new, old, operands)
    require(after <= before, "the target finds it dearer")
    return new


def near(new: Value, old: Value, *operands: Value) -> Value:
    """`new`, unless it is too far a detour from `old`. Both are over these operands."""
    guide, (after, before) = _guide.get(_UNGUIDED), _prices(new, old, operands)
    if after >= before:
        require(after <= DETOUR * before, "the target finds it far dearer")
        guide.ran_out |= not guide.detours
        require(guide.detours, "it gains nothing, and enough such steps were tried")
        guide.detours -= 1
    return new
