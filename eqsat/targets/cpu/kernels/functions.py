"""Elementwise ops on vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from eqsat.ir.types import F32, I1, I32, I64, Type
from eqsat.ir.value import Op, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.targets.cpu.kernels import conversions
from eqsat.targets.cpu.kernels.code import Code, Vector
from eqsat.targets.cpu.ranges import shifts_within

#: Those that IREE gets right on vectors: see `special` for some that it does not.
_AS_THEY_ARE = (
    *(ew.add, ew.sub, ew.mul, ew.div, ew.maximum, ew.minimum, ew.negate, ew.absolute),
    *(ew.sqrt, ew.rsqrt, ew.tanh),
    *(ew.equal, ew.not_equal, ew.greater, ew.greater_equal),
)
_ON_BITS = (ew.and_, ew.or_, ew.xor)
_ON_INTEGERS = (
    *(ew.add, ew.sub, ew.mul, ew.maximum, ew.minimum, ew.clamp, ew.select, *_ON_BITS),
    *(ew.shift_left, ew.shift_right, ew.shift_right_unsigned),
    *(ew.equal, ew.not_equal, ew.greater, ew.greater_equal),
)
_CASTS = ew.cast, ew.cast_unsigned
# A fit of exp(r) for |r| <= ln(2) / 2, from the highest power down. Its relative error is
# below 2e-7, and it gives exactly 1 at 0.
_EXP = (0.00829032653, 0.0418979629, 0.166676363, 0.499991493, 0.999999707, 1.0)
# A fit of erf(x) / x as a quotient of polynomials in x * x. In f32 its relative error is
# below 4e-7. Where x is cut off, it has passed 1 by more than that.
_ERF_OVER = (
    2.05008141e-06,
    0.000284884173,
    0.00376566943,
    0.0527488845,
    0.190407654,
    1.12837915,
)
_ERF_UNDER = (3.80917305e-05, 0.00116254877, 0.0149693209, 0.114109607, 0.50207713, 1.0)
_ERF_END = 4.2
#: Adding this rounds to a whole number n, and leaves the exponent of 2^n / 2 in the last bits.
_ROUNDING = 1.5 * 2**23 + 126


@op
def high_product(x: Value, y: Value, bias: int, shift: int) -> Type:
    """The last 32 bits of `(x * y + bias) >> shift` in 64, for a shift of up to 32."""
    return (x * y).type


@high_product.define
def _(x: Value, y: Value, bias: int, shift: int) -> Value:
    total = ew.cast(x, I64) * ew.cast(y, I64) + bias
    return ew.cast(ew.shift_right(total, shift), I32)


def is_supported(v: Value) -> bool:
    """Whether `applied` takes this term."""
    if v.op in _CASTS:
        return conversions.converts(v)
    element = v.args[-1].element if v.args else None
    if element in conversions.INTEGERS:
        return v.op in (*_ON_INTEGERS, high_product) and shifts_within(
            v, v.args[-1].element.bits
        )
    known = v.op in (*_AS_THEY_ARE, *_OWN, ew.select, ew.clamp)
    return (
        v.op in _ON_BITS if element is I1 else known and element in conversions.FLOATS
    )


def applied(code: Code, v: Value, operands: Sequence[Vector]) -> Vector:
    if v.op in _CASTS:
        return conversions.converted(v, *operands)
    if v.op is high_product:
        return _high_product(operands[0], operands[1], v.bias, v.shift)
    return conversions.rounded(_unrounded(code, v.op, operands), v.element)


def _unrounded(code: Code, kind: Op[...], operands: Sequence[Vector]) -> Vector:
    if kind is ew.select:
        return code.select(*operands)
    if kind is ew.clamp:
        raised = _unrounded(code, ew.maximum, operands[:2])
        return _unrounded(code, ew.minimum, [raised, operands[2]])
    if kind in _OWN:
        return _OWN[kind](*operands)
    numbers = "float" if operands[0].element.is_float else "int"
    name, _, predicate = ew.KINDS[kind].scalar[numbers].partition(" ")
    return (
        code.compare(predicate, *operands) if predicate else code.apply(name, *operands)
    )


def _high_product(x: Vector, y: Vector, bias: int, shift: int) -> Vector:
    """The even lanes and the odd ones are each multiplied where they lie."""
    code, lanes = x.code, range(x.lanes)
    if x.lanes % 2:
        total = x.cast("extsi", I64) * y.cast("extsi", I64) + bias
        return (total >> shift).cast("trunci", I32)
    x, y = x.bits_as(I64), y.bits_as(I64)
    even = code.apply("arith.shrui", (x << 32 >> 32) * (y << 32 >> 32) + bias, shift)
    odd = (x >> 32) * (y >> 32) + bias << 32 - shift
    picks = [i + i % 2 * len(lanes) for i in lanes]
    return code.shuffled(even.bits_as(I32), picks, odd.bits_as(I32))


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.code.splat(coefficients[0])
    for coefficient in coefficients[1:]:
        total = x.code.fma(total, x, coefficient)
    return total


def _within(x: Vector, bound: float) -> Vector:
    return x.code.at_most(x.code.at_least(x, -bound), bound)


def erf(x: Vector) -> Vector:
    """In a third of the steps of IREE's. Far from 0 it is exactly 1 or -1."""
    x = _within(x, _ERF_END)
    square = x * x
    return _within(
        x * polynomial(square, _ERF_OVER) / polynomial(square, _ERF_UNDER), 1
    )


def _exp_in_range(x: Vector) -> Vector:
    """In half the steps of IREE's, for x from -87.5, where it gives 0, to 89."""
    code = x.code
    shifted = code.fma(x, 1 / math.log(2), _ROUNDING)
    n = shifted - _ROUNDING
    # The first part of ln(2) has so few bits that its product is exact.
    rest = code.fma(n, 0.693359375 - math.log(2), code.fma(n, -0.693359375, x))
    half = (shifted.bits_as(I32) << 23).bits_as(F32)
    return polynomial(rest, [2 * coefficient for coefficient in _EXP]) * half


def exp(x: Vector) -> Vector:
    """Results near 0 are scaled down last. The lowest are 0 before, which is faster."""
    code = x.code
    low = code.compare("olt", x, -80)
    none = code.compare("olt", x, -104)
    raised = code.select(none, -87.5, code.select(low, x + 32, code.at_most(x, 89)))
    found = _exp_in_range(raised)
    return found * code.select(low, math.exp(-32), 1)


def sigmoid(x: Vector) -> Vector:
    """Beside the 1, a power near 0 does not count."""
    code = x.code
    power = _exp_in_range(code.at_most(code.at_least(x * -1, -87.5), 89))
    return code.splat(1) / (power + 1)


def log(x: Vector) -> Vector:
    """IREE takes a denormal for the least normal number."""
    code = x.code
    tiny = code.compare("olt", x, float(F32.limits.tiny))
    found = code.apply("math.log", code.select(tiny, x * 2.0**64, x))
    return found - code.select(tiny, 64 * math.log(2), 0)


def exp_of_negative(x: Vector) -> Vector:
    """exp(x) for x <= 0 or NaN.

    It gives 0 below 1e-30, since products with less would soon be denormal, and slow.
    """
    tiny = x.code.compare("olt", x, math.log(1e-30))
    return x.code.select(tiny, 0, _exp_in_range(x))


_OWN: dict[Op[...], Callable[[Vector], Vector]] = {
    ew.erf: erf,
    ew.exp: exp,
    ew.sigmoid: sigmoid,
    ew.log: log,
    ew.round_even: lambda x: x.code.rounded(x),
}
