"""Powers, logarithms, and the hyperbolic and error functions that are made of them."""

from __future__ import annotations

import decimal
import math
from decimal import Decimal

import numpy as np

from eqsat.formats.mlir.linalg.lift_scalars import by_squaring
from eqsat.ir.types import F32, F64, I32, I64
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import scalar, splat_of
from eqsat.targets.iree.elementary.series import (
    Pair,
    at_most,
    exact_product,
    exact_sum,
    nearest,
    polynomial,
    series,
)

_DIGITS = decimal.Context(40)
_LN2, _LN10 = _DIGITS.ln(2), _DIGITS.ln(10)
#: The first part has so few bits that its product with any exponent is exact.
_LN2_HIGH = float(np.float32(_LN2))
_LN2_LOW = float(_DIGITS.subtract(_LN2, Decimal(_LN2_HIGH)))
#: Beyond this, `exp` is 0 or infinite in f64.
_EXP_END = 750
#: Up to this exponent a power is products, whose error grows with the exponent.
_MOST_FACTORS = 8
# Fits of erfc(z) * exp(z * z) / t, where t = 2 / (2 + z), in powers of 2 * t - 1 from the
# highest down. Each holds to its type's precision until erfc is 0.
_ERFC = {
    F32: (
        *(-0.000233952659, 0.00038182531, 0.00149114635, -0.00322226378),
        *(-0.0107418377, 0.0182184434, 0.139734782, 0.343580436, 0.510791372),
    ),
    F64: (
        *(
            -2.9492003898066746e-09,
            7.483386373386363e-09,
            1.2053848057593199e-08,
        ),
        *(
            -5.604123098681145e-08,
            2.3120013934296395e-08,
            1.6000721639294473e-07,
        ),
        *(
            -3.090483385124264e-07,
            2.5756567964739325e-09,
            1.016029076484496e-06,
        ),
        *(
            -1.8245577755819384e-06,
            -5.695328911356867e-07,
            8.061626648497283e-06,
        ),
        *(
            -1.0845998080139768e-05,
            -1.707477121455408e-05,
            7.223492391389934e-05,
        ),
        *(
            -1.718566173749668e-05,
            -0.00033153669034060673,
            0.0004186480252833648,
        ),
        *(
            0.0015453060244376253,
            -0.003239592533521941,
            -0.01075533094452084,
        ),
        *(
            0.018221115753430276,
            0.1397360462780236,
            0.34358034220690536,
        ),
        *(0.5107913526210115,),
    ),
}


def _pair(number: Decimal, like: Value) -> Pair:
    low = _DIGITS.subtract(number, Decimal(float(number)))
    return Pair(scalar(float(number), like), scalar(float(low), like))


def _two_to(n: Value) -> Value:
    """The sum leaves the exponent's field in the last bits."""
    return ew.bitcast(ew.shift_left(ew.bitcast(n + (2**52 + 1023), I64), 52), F64)


def _exp_of(x: Pair) -> Value:
    """In f64. It is near enough that a result which the type holds is exact."""
    beyond = ew.greater(ew.absolute(x.high), _EXP_END)
    high = ew.select(beyond, ew.copysign(_EXP_END, x.high), x.high)
    n = nearest(high * (1 / math.log(2)))
    rest, low = high - n * _LN2_HIGH, ew.select(beyond, 0, x.low) - n * _LN2_LOW
    r = rest + low
    tail = r * r * series(r, lambda k: 1 / math.factorial(k + 2), 0.35)
    half = ew.floor(n * 0.5)
    return (rest + (low + tail) + 1) * _two_to(half) * _two_to(n - half)


def exp(x: Value) -> Value:
    if x.element is F64:
        return _exp_of(Pair(x, scalar(0, x)))
    # IREE gives 0 in place of a denormal.
    low = ew.greater(-80, x)
    return ew.exp(ew.select(low, x + 32, x)) * ew.select(
        low, math.exp(-32), scalar(1, x)
    )


def exp2(x: Value) -> Value:
    return _exp_of_product(_pair(_LN2, x), Pair(x, scalar(0, x)))


def _exp_of_product(x: Pair, y: Pair) -> Value:
    high, low = exact_product(x.high, y.high)
    return _exp_of(Pair(high, low + x.low * y.high + x.high * y.low))


def expm1(x: Value) -> Value:
    small = x * series(x, lambda k: 1 / math.factorial(k + 1), 0.5)
    large = (ew.exp(x) if x.element is F32 else exp(x)) - 1
    return ew.select(ew.greater(0.5, ew.absolute(x)), small, large)


def _normal(x: Value) -> tuple[Value, Value]:
    """x as a number that is not denormal, and the power of 2 that this took."""
    tiny = ew.greater(float(x.element.limits.tiny), x)
    return ew.select(tiny, x * 2.0**64, x), ew.select(tiny, 64, scalar(0, x))


def _log_of(x: Value) -> Pair:
    """In f64: x is 2^n * m with m near 1, and log(m) is 2 * atanh((m - 1) / (m + 1))."""
    normal, shift = _normal(x)
    bits = ew.bitcast(normal, I64)
    field = ew.shift_right(bits - ew.bitcast(scalar(math.sqrt(0.5), x), I64), 52)
    m = ew.bitcast(bits - ew.shift_left(field, 52), F64)
    n, under = ew.cast(ew.cast(field, I32), F64) - shift, m + 1
    s = (m - 1) / under
    lost = (ew.fma(-s, under, m - 1) - s * (m - (under - 1))) / under
    tail = s * s * s * series(s * s, lambda k: 2 / (2 * k + 3), 0.03)
    first = exact_sum(n * _LN2_HIGH, s * 2)
    high, low = exact_sum(first.high, first.low + (tail + lost * 2 + n * _LN2_LOW))
    usual = ew.and_(ew.greater(x, 0), ew.greater(math.inf, x))
    other = ew.select(
        ew.equal(x, 0), -math.inf, ew.select(ew.greater(x, 0), x, math.nan)
    )
    return Pair(ew.select(usual, high, other), ew.select(usual, low, 0))


def log(x: Value) -> Value:
    if x.element is F64:
        return _log_of(x).high
    normal, shift = _normal(x)  # IREE takes a denormal for the least normal number
    return ew.log(normal) - shift * math.log(2)


def _log_over(x: Value, divisor: Decimal) -> Value:
    (high, low), factor = _log_of(x), _pair(_DIGITS.divide(1, divisor), x)
    found = ew.fma(high, factor.high, low * factor.high + high * factor.low)
    return ew.select(ew.greater(math.inf, ew.absolute(high)), found, high)


def log2(x: Value) -> Value:
    return _log_over(x, _LN2)


def log10(x: Value) -> Value:
    return _log_over(x, _LN10)


def log1p(x: Value) -> Value:
    """The quotient undoes the rounding of the sum."""
    u = x + 1
    found = (ew.log(u) if x.element is F32 else log(u)) * (x / (u - 1))
    return ew.select(ew.or_(ew.equal(u, 1), ew.equal(u, math.inf)), x, found)


def power(x: Value, y: Value) -> Value:
    """C's `pow`. The exponent magnifies the logarithm's error, so that is taken in f64."""
    exponent = splat_of(y)
    if exponent in (0.5, -0.5):
        root = ew.sqrt(ew.select(ew.equal(x, -math.inf), math.inf, x + 0))
        return root if exponent > 0 else ew.div(1, root)
    if exponent and abs(exponent) in range(_MOST_FACTORS + 1):
        return by_squaring(x if exponent > 0 else ew.div(1, x), int(abs(exponent)))
    base, times = ew.cast(ew.absolute(x), F64), ew.cast(y, F64)
    wide = _exp_of_product(_log_of(base), Pair(times, scalar(0, times)))
    size, half = ew.cast(wide, x.element), y * 0.5
    whole, even = ew.equal(ew.floor(y), y), ew.equal(ew.floor(half), half)
    negative = ew.and_(ew.greater(0, x), ew.greater(x, -math.inf))
    signed = ew.select(even, size, ew.copysign(size, x))
    found = ew.select(whole, signed, ew.select(negative, math.nan, size))
    unit = ew.or_(ew.equal(x, 1), ew.and_(ew.equal(x, -1), ew.and_(whole, even)))
    return ew.select(ew.or_(unit, ew.equal(y, 0)), 1, found)


def cbrt(x: Value) -> Value:
    third = _pair(_DIGITS.divide(1, 3), x)
    return ew.copysign(_exp_of_product(_log_of(ew.absolute(x)), third), x)


def _half_exp(x: Value) -> Value:
    """exp(|x|) / 2, which is finite a little further than exp(|x|)."""
    root = exp(ew.absolute(x) * 0.5)
    return root * 0.5 * root


def sinh(x: Value) -> Value:
    small = x * series(x * x, lambda k: 1 / math.factorial(2 * k + 1), 1)
    large = ew.copysign(_half_exp(x) - ew.div(0.25, _half_exp(x)), x)
    return ew.select(ew.greater(1, ew.absolute(x)), small, large)


def cosh(x: Value) -> Value:
    return _half_exp(x) + ew.div(0.25, _half_exp(x))


def tanh(x: Value) -> Value:
    if x.element is F32:
        return ew.tanh(x)
    grown = expm1(at_most(ew.absolute(x), 20) * 2)
    return ew.copysign(grown / (grown + 2), x)


def _log1p_or_double(x: Value, near: Value) -> Value:
    """log1p(near), which is log(2 * x) where x is so large that its square may overflow."""
    far = ew.greater(x, 2 / x.element.epsilon)
    return log1p(ew.select(far, x, near)) + ew.select(far, math.log(2), scalar(0, x))


def asinh(x: Value) -> Value:
    size = ew.absolute(x)
    near = size + x * x / (ew.sqrt(x * x + 1) + 1)
    return ew.copysign(_log1p_or_double(size, near), x)


def acosh(x: Value) -> Value:
    return _log1p_or_double(x, (x - 1) + ew.sqrt(x - 1) * ew.sqrt(x + 1))


def atanh(x: Value) -> Value:
    size = ew.absolute(x)
    return ew.copysign(log1p(size * 2 / ew.sub(1, size)) * 0.5, x)


def erfc(x: Value) -> Value:
    """`1 - erf(x)` would lose the tail."""
    z = at_most(ew.absolute(x), 28)
    t, square = ew.div(2, z + 2), exact_product(z, z)
    scale = polynomial(t * 2 - 1, _ERFC[x.element]) * (t - t * square.low)
    tail = scale * exp(-square.high)
    return ew.select(ew.greater(0, x), ew.sub(2, tail), tail)


def erf(x: Value) -> Value:
    if x.element is F32:
        return ew.copysign(ew.erf(x), x)
    slope, size = 2 / math.sqrt(math.pi), ew.absolute(x)
    small = x * series(-(x * x), lambda k: slope / math.factorial(k) / (2 * k + 1), 1)
    return ew.select(ew.greater(1, size), small, ew.copysign(ew.sub(1, erfc(size)), x))
