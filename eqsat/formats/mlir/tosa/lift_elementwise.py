"""The meaning of TOSA's elementwise ops and conversions, as the specification has it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.scope import Scope, lifts, result_element
from eqsat.ir.types import F32, I32, I64, INDEX, Element
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import is_zero, scalar
from eqsat.ops.movement import along, broadcast_together, gather, reshape


def ignores_nan(op: Operation, x: Value) -> bool:
    return x.element.is_float and op.attributes.get("nan_mode") == "IGNORE"


def spread(parameter: Value, like: Value) -> Value:
    """A zero point or a multiplier, shaped to broadcast along the last axis."""
    if not like.rank:
        return reshape(parameter, ())
    return along(parameter, like.rank - 1, like.rank)


def _agreeing(operands: Sequence[Value]) -> list[Value]:
    rank = max(x.rank for x in operands)
    return broadcast_together(
        [reshape(x, (1,) * (rank - x.rank) + x.shape) for x in operands]
    )


def _plain(kind: Op[...], _: Scope, op: Operation, *operands: Value) -> Value:
    return kind(*_agreeing(operands))


_SIGNLESS = (ew.add, ew.sub, ew.and_, ew.or_, ew.xor, ew.equal, ew.select)
_SIGNLESS += (ew.shift_left, ew.shift_right_unsigned)  # type: ignore[assignment]
for _kind, _facts in ew.KINDS.items():
    _names = {f"tosa.{name}" for name in _facts.tosa.values() if " " not in name}
    _knows = "unsigned" if _kind in _SIGNLESS else ""
    lifts(*_names, knows=_knows)(functools.partial(_plain, _kind))


def larger(op: Operation, x: Value) -> Op[[Value, Value]]:
    return ew.max_number if ignores_nan(op, x) else ew.maximum


def smaller(op: Operation, x: Value) -> Op[[Value, Value]]:
    return ew.min_number if ignores_nan(op, x) else ew.minimum


@lifts("tosa.maximum", "tosa.minimum", knows="nan_mode")
def _extreme(_: Scope, op: Operation, x: Value, y: Value) -> Value:
    pick = larger if op.name == "tosa.maximum" else smaller
    return pick(op, x)(*_agreeing([x, y]))


@lifts("tosa.clamp", knows="min_val max_val nan_mode unsigned")
def _clamp(_: Scope, op: Operation, x: Value) -> Value:
    low, high = (scalar(op.attributes[key], x) for key in ("min_val", "max_val"))
    if op.operands[0].type.unsigned:
        return ew.min_unsigned(ew.max_unsigned(x, low), high)
    if ignores_nan(op, x):
        return ew.min_number(ew.max_number(x, low), high)
    return ew.clamp(x, low, high)


@lifts("tosa.bitwise_not", "tosa.logical_not", knows="unsigned")
def _not(_: Scope, op: Operation, x: Value) -> Value:
    return ew.xor(x, scalar(-1, x))


@lifts("tosa.reciprocal")
def _reciprocal(_: Scope, op: Operation, x: Value) -> Value:
    return ew.div(scalar(1, x), x)


def saturated(x: Value, to: Element, unsigned: bool = False) -> Value:
    """Integers clipped to the range of a narrower type, in that type."""
    low = 0 if unsigned else -(1 << to.bits - 1)
    if to.bits < x.element.bits:
        x = ew.clamp(x, scalar(low, x), scalar(low + (1 << to.bits) - 1, x))
    return ew.cast(x, to)


def offset(combine: Op[[Value, Value]], x: Value, zero_point: Value) -> Value:
    """x plus or minus a zero point."""
    if is_zero(zero_point):
        return x
    return combine(x, spread(ew.cast(zero_point, x.element), x))


@lifts("tosa.negate")
def _negate(_: Scope, op: Operation, x: Value, before: Value, after: Value) -> Value:
    if x.element.is_float:
        return ew.negate(x)
    wide = offset(ew.sub, ew.cast(x, I32) if x.element.bits < 32 else x, before)
    return saturated(offset(ew.add, ew.sub(scalar(0, wide), wide), after), x.element)


def _half(shift: Value) -> Value:
    """What rounds a right shift to the nearest: half of its last unit."""
    one = scalar(1, shift)
    return ew.shift_right_unsigned(ew.shift_left(one, shift), one)


def apply_scale(x: Value, multiplier: Value, shift: Value, double: bool) -> Value:
    """`x * multiplier >> shift`, rounded, in i64."""
    x, multiplier, shift = (ew.cast(v, I64) for v in (x, multiplier, shift))
    bias = _half(shift)
    if double:
        long = ew.greater(shift, scalar(31, shift))
        nudge = ew.select(long, scalar(1 << 30, shift), scalar(0, shift))
        upward = ew.greater_equal(x, scalar(0, x))
        bias = ew.select(upward, ew.add(bias, nudge), ew.sub(bias, nudge))
    return ew.shift_right(ew.add(ew.mul(x, multiplier), bias), shift)


@lifts("tosa.apply_scale", knows="rounding_mode")
def _apply_scale(_: Scope, op: Operation, *operands: Value) -> Value:
    x, multiplier, shift = _agreeing(operands)
    double = op.attributes["rounding_mode"] == "DOUBLE_ROUND"
    return ew.cast(apply_scale(x, multiplier, shift, double), result_element(op))


@lifts("tosa.mul")
def _mul(_: Scope, op: Operation, x: Value, y: Value, shift: Value) -> Value:
    (x, y), to = _agreeing([x, y]), result_element(op)
    if to.is_float or is_zero(shift):
        return ew.mul(ew.cast(x, to), ew.cast(y, to))
    return ew.cast(apply_scale(x, y, spread(shift, x), double=False), to)


@lifts("tosa.arithmetic_right_shift", knows="round")
def _shift(_: Scope, op: Operation, x: Value, by: Value) -> Value:
    x, by = _agreeing([x, by])
    shifted = ew.shift_right(x, by)
    if not op.attributes["round"]:
        return shifted
    rounds = ew.not_equal(ew.and_(x, _half(by)), scalar(0, x))
    return ew.add(shifted, ew.cast_unsigned(rounds, x.element))


@lifts(
    "tosa.rescale",
    knows="input_unsigned output_unsigned per_channel rounding_mode scale32 unsigned",
)
def _rescale(_: Scope, op: Operation, x: Value, *parameters: Value) -> Value:
    multiplier, shift, before, after = parameters
    unsigned = [op.attributes[f"{side}_unsigned"] for side in ("input", "output")]
    widen, widen_output = (ew.cast_unsigned if u else ew.cast for u in unsigned)
    x = offset(ew.sub, widen(x, I64), widen(before, I64))
    mode = op.attributes["rounding_mode"]
    multiplier, shift = spread(multiplier, x), spread(shift, x)
    if mode == "INEXACT_ROUND" and op.attributes["scale32"]:
        # The specification allows an error here; this is the reference model's.
        unit = ew.shift_left(scalar(1, x), ew.cast(shift, I64))
        factor = ew.div(ew.cast(multiplier, F32), ew.cast(unit, F32))
        scaled = ew.cast(ew.round_even(ew.mul(ew.cast(x, F32), factor)), I64)
    else:
        scaled = apply_scale(x, multiplier, shift, mode == "DOUBLE_ROUND")
    moved = offset(ew.add, scaled, widen_output(after, I64))
    return saturated(moved, result_element(op), unsigned[1])


@lifts("tosa.table")
def _table(_: Scope, op: Operation, x: Value, table: Value) -> Value:
    wide = ew.cast(x, I32)
    position = ew.add(wide, scalar(1 << x.element.bits - 1, wide))
    if x.element.bits == 8:
        return gather([table, ew.cast(position, INDEX)])
    seven = scalar(7, wide)
    index = ew.cast(ew.shift_right(position, seven), INDEX)
    base, following = (
        gather([ew.cast(table, I32), i])
        for i in (index, ew.add(index, scalar(1, index)))
    )
    slope = ew.mul(ew.sub(following, base), ew.and_(wide, scalar(0x7F, wide)))
    return ew.add(ew.shift_left(base, seven), slope)


@lifts("tosa.cast", knows="input_unsigned unsigned")
def _cast(_: Scope, op: Operation, x: Value) -> Value:
    to = result_element(op)
    if to.kind == "bool" and x.element is not to:
        return ew.not_equal(x, scalar(0, x))
    from_unsigned = op.operands[0].type.unsigned or op.attributes.get("input_unsigned")
    if x.element.kind == "bool" or from_unsigned:
        return ew.cast_unsigned(x, to)
    if not (x.element.is_float and to.is_integer):
        return ew.cast(x, to)
    x = ew.round_even(ew.cast(x, F32) if x.element.bits < 32 else x)
    unsigned = op.results[0].type.unsigned
    convert = ew.cast_unsigned if unsigned else ew.cast
    low = 0 if unsigned else -(1 << to.bits - 1)
    past = low + (1 << to.bits)  # unlike the largest integer, a float holds it exactly
    inside = convert(ew.max_number(x, scalar(float(low), x)), to)
    above = ew.greater_equal(x, scalar(float(past), x))
    return ew.select(above, scalar(past - 1, inside), inside)
