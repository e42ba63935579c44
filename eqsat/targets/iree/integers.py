"""Integer ops and casts with a result for all operands, which is NumPy's.

LLVM leaves some undefined, and a division by 0 or of the least number by -1 kills the
process. Even where the data holds neither, the lanes past a dynamic size hold zeros.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from eqsat.formats.mlir.linalg.lift_scalars import by_squaring
from eqsat.ir.types import F16, F32, F64, I32, I64, Element
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import scalar, splat_of

_QUOTIENTS = (ew.div, ew.floor_div, ew.ceil_div)
_UNSIGNED = (ew.div_unsigned, ew.ceil_div_unsigned, ew.rem_unsigned)


def _divided(op: Op[...], x: Value, y: Value) -> Value:
    if splat_of(y) not in (None, 0, -1):
        return op(x, y)
    zero, flips = ew.equal(y, 0), ew.equal(y, -1)
    found = op(x, ew.select(zero if op in _UNSIGNED else ew.or_(zero, flips), 1, y))
    return ew.select(
        zero, 0, ew.select(flips, -x, found) if op in _QUOTIENTS else found
    )


def _shifted(op: Op[...], x: Value, y: Value) -> Value:
    last = x.element.bits - 1
    if splat_of(y) in range(last + 1):
        return op(x, y)
    found = op(x, ew.min_unsigned(y, last))
    if op is ew.shift_right:
        return found
    return ew.select(ew.greater_unsigned(y, last), 0, found)


def _power(x: Value, y: Value) -> Value:
    if (exponent := splat_of(y)) is not None and exponent > 0:
        return by_squaring(x, exponent)
    found, square = scalar(1, x), x
    for bit in range(x.element.bits - 1):
        found = ew.select(ew.equal(ew.and_(y, 1 << bit), 0), found, found * square)
        square *= square
    unit = ew.or_(ew.equal(x, 1), ew.equal(x, -1))
    return ew.select(ew.or_(unit, ew.greater_equal(y, 0)), found, 0)


#: What to write for each op, on integers other than i1.
TOTAL: dict[Op[...], Callable[..., Value]] = {
    **{op: functools.partial(_divided, op) for op in (*_QUOTIENTS, ew.rem, *_UNSIGNED)},
    **{
        op: functools.partial(_shifted, op)
        for op in (ew.shift_left, ew.shift_right, ew.shift_right_unsigned)
    },
    ew.power: _power,
}


def converted(op: Op[...], x: Value, to: Element) -> Value:
    """A float wraps around in a narrow integer, as in C on x86, where IREE's saturates."""
    unsigned = op is ew.cast_unsigned
    if x.element is F64 and to is F16:  # IREE gives 0 in place of a denormal
        tiny = ew.cast(ew.cast(ew.round_even(x * 2.0**24), F32) * 2.0**-24, to)
        return ew.select(ew.greater(2.0**-14, ew.absolute(x)), tiny, op(x, to))
    if not (
        x.element.is_float and to.is_integer and to.bits < (64 if unsigned else 32)
    ):
        return op(x, to)
    return ew.cast(ew.cast(x, I64 if to.bits >= 32 or x.element is F64 else I32), to)
