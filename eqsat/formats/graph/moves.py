"""Rearrangements that several frameworks have an op for."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.formats.graph.conditions import Conditions
from eqsat.formats.graph.lookups import counting, number, taken
from eqsat.ir.sizes import Dim, bounds, larger, smaller
from eqsat.ir.types import INDEX
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv


def from_start(position: Dim, size: Dim) -> Dim:
    """A position that counts from the end if it is negative."""
    low, high = bounds(position)
    if low >= 0 or high < 0:
        return position if low >= 0 else position + size
    return position + size * smaller(larger(-position, 0), 1)


def tiled(x: Value, times: Sequence[Dim]) -> Value:
    """So many copies of x along each axis."""
    pairs = list(zip(times, x.shape, strict=True))
    once = mv.reshape(x, [k for _, size in pairs for k in (1, size)])
    whole = mv.broadcast(once, [k for pair in pairs for k in pair])
    return mv.reshape(whole, [count * size for count, size in pairs])


def bordered(
    conditions: Conditions, x: Value, axis: int, low: Dim, high: Dim, reflects: bool
) -> Value:
    """An axis padded with its mirror image, or else with its first and last element."""
    size, last = x.shape[axis], number(x.shape[axis] - 1, 1)
    at = counting(size + low + high, 0, 1) - number(low, 1)
    if reflects:
        conditions.at_least(size, larger(low, high) + 1)
        at = last - ew.absolute(last - ew.absolute(at))
    conditions.at_least(size, 1)
    return taken(x, axis, ew.cast(ew.clamp(at, 0, last), INDEX))
