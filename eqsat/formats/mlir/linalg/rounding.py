"""Float arithmetic under a rounding mode, in ops that round to the nearest."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.errors import require
from eqsat.ir.types import F64, Element, element
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew

# In the order of MLIR's enum, whose 0 is the usual rounding.
_DOWNWARD, _UPWARD, _TOWARD_ZERO, _NEAREST_AWAY = range(1, 5)


def rounded(kind: Op[...], operands: Sequence[Value], to: Element, mode: int) -> Value:
    """The f64 result tells on which side of the nearest value the exact one lies."""
    require(
        to.bits in (16, 32) and kind in (ew.add, ew.sub, ew.mul, ew.div, ew.cast),
        f"it has a rounding mode on {to}",
    )
    x, *rest = (ew.cast(v, F64) for v in operands)
    if kind not in (ew.add, ew.sub):
        return _stepped(kind(x, *rest) if rest else x, 0, to, mode)
    y = rest[0] if kind is ew.add else ew.negate(rest[0])
    # Downward, an exact sum of 0 is -0.
    total = ew.negate(ew.sub(ew.negate(x), y)) if mode == _DOWNWARD else ew.add(x, y)
    part = ew.sub(total, x)  # Knuth's sum gives what f64 lost
    lost = ew.add(ew.sub(x, ew.sub(total, part)), ew.sub(y, part))
    return _stepped(total, lost, to, mode)


def _stepped(wide: Value, lost: ew.Operand, to: Element, mode: int) -> Value:
    """`wide + lost`, rounded. Floats of one sign are ordered as their bits are."""
    near = ew.cast(wide, to)
    bits = ew.bitcast(near, element(f"i{to.bits}"))
    outer, inner = (ew.bitcast(ew.add(bits, step), to) for step in (1, -1))
    error = ew.add(ew.sub(wide, ew.cast(near, F64)), lost)
    short = ew.mul(error, ew.copysign(1, wide))
    if mode == _NEAREST_AWAY:
        gap = ew.absolute(ew.sub(ew.cast(outer, F64), ew.cast(near, F64)))
        return ew.select(ew.equal(ew.mul(short, 2), gap), outer, near)
    truncated = ew.select(ew.greater(0, short), inner, near)
    if mode == _TOWARD_ZERO:
        return truncated
    away = ew.greater(wide, 0) if mode == _UPWARD else ew.greater(0, wide)
    return ew.select(away, ew.select(ew.greater(short, 0), outer, near), truncated)
