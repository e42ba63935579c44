"""The least and the most that an integer term can be, whatever the inputs."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from eqsat.ir.data import compact
from eqsat.ir.types import Element
from eqsat.ir.value import Op, Trait, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import array_of
from eqsat.ops.movement import view


class Range(NamedTuple):
    low: int
    high: int

    @staticmethod
    def of(element: Element) -> Range:
        half = 1 << element.bits - 1
        return Range(-half, half - 1)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def within(self, other: Range) -> bool:
        return other.low <= self.low and self.high <= other.high

    def fits(self, element: Element) -> bool:
        return self.within(Range.of(element))


def over(function: Callable[..., int], *operands: Range) -> Range:
    """For a function that is monotonic in each operand while the others stay."""
    corners = [*itertools.starmap(function, itertools.product(*operands))]
    return Range(min(corners), max(corners))


#: What these ops give, before it wraps around.
MONOTONIC: dict[Op[...], Callable[..., int]] = {
    ew.add: operator.add,
    ew.sub: operator.sub,
    ew.mul: operator.mul,
    ew.maximum: max,
    ew.minimum: min,
    ew.clamp: lambda x, low, high: min(max(x, low), high),
    ew.shift_left: operator.lshift,
    ew.shift_right: operator.rshift,
}
_known: weakref.WeakKeyDictionary[Value, Range] = weakref.WeakKeyDictionary()


def _sources(v: Value) -> list[Value]:
    """The operands that bound v."""
    if v.is_constant:
        return []
    if Trait.REARRANGES in v.op.traits or v.op is view:
        return [v.args[0]]
    known = v.op in (*MONOTONIC, ew.select, ew.cast, ew.cast_unsigned)
    if known or Trait.ASSEMBLES in v.op.traits:
        return [x for x in v.args if x.element.kind == "int"]
    return []


def shifts_within(v: Value, bits: int) -> bool:
    """Whether v is no shift, or one by fewer than so many places."""
    is_shift = v.op in (ew.shift_left, ew.shift_right, ew.shift_right_unsigned)
    return not is_shift or range_of(v.args[1]).within(Range(0, bits - 1))


def _unwrapped(v: Value, operands: list[Range]) -> Range:
    if v.is_constant and 0 not in v.shape:
        array: Any = compact(array_of(v))
        return Range(int(array.min()), int(array.max()))
    if not (operands and shifts_within(v, v.element.bits)):
        return Range.of(v.element)
    if v.op in MONOTONIC:
        return over(MONOTONIC[v.op], *operands)
    if v.op is ew.cast_unsigned and operands[0].low < 0:
        return Range(0, (1 << v.args[0].element.bits) - 1)
    return Range(min(x.low for x in operands), max(x.high for x in operands))


def range_of(root: Value) -> Range:
    waiting = [root]
    while waiting:
        if (v := waiting[-1]) in _known:
            waiting.pop()
        elif unknown := [x for x in _sources(v) if x not in _known]:
            waiting += unknown
        else:
            found = _unwrapped(v, [_known[x] for x in _sources(v)])
            _known[v] = found if found.fits(v.element) else Range.of(v.element)
    return _known[root]
