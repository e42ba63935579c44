"""The circular functions and their inverses.

IREE subtracts multiples of a rounded pi, which leaves nothing of a large angle. Here an
angle is multiplied by as many bits of 1 / (2 pi) as count, a few at a time, and the whole
turns are dropped from each exact product, as Payne and Hanek do.
"""

from __future__ import annotations

import functools
import math

from eqsat.ir.types import F32, F64
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import scalar
from eqsat.targets.iree.elementary.series import (
    Pair,
    exact_product,
    exact_sum,
    nearest,
    series,
)

#: The bits of 1 / (2 pi) that are computed. The largest f64 needs some 1,200.
_BITS = 1400
#: So many bits times an f32 are exact in f64, and so many fill an f64.
_SHORT, _LONG = 28, 53
#: The pieces that give the fraction of a turn to twice the precision of the angle.
_PIECES = 5


@functools.cache
def _turns_in_a_radian() -> int:
    """Times 2**_BITS, by Machin's formula."""

    def arccot(n: int) -> int:
        odd = range(1, _BITS // 2, 2)
        return sum((1 << _BITS) // (k * n**k) * (2 - k % 4) for k in odd)

    return (1 << 2 * _BITS) // (32 * arccot(5) - 8 * arccot(239))


def _piece(start: int, count: int, scale: int = 0) -> float:
    """So many bits of 1 / (2 pi), after the first `start`, times 2**scale."""
    bits = (_turns_in_a_radian() >> _BITS - start - count) % (1 << count)
    return math.ldexp(bits, scale - start - count)


def _fraction(x: Value) -> Value:
    return x - ew.trunc(x)


def _turns_of_single(x: Value) -> Pair:
    wide = ew.cast(x, F64)
    turns = _fraction(wide * _piece(0, _SHORT))
    for i in range(1, _PIECES):
        turns = _fraction(turns + wide * _piece(i * _SHORT, _SHORT))
    return Pair(turns, wide * _piece(_PIECES * _SHORT, _LONG))


def _turns_of_double(x: Value) -> Pair:
    """A large x is a multiple of a power of 2, for which the first bits give whole turns."""

    def factors(skipped: int) -> list[float]:
        pieces = (_piece(skipped + i * _LONG, _LONG, skipped) for i in range(_PIECES))
        return [2.0**-skipped, *pieces]

    chosen = [scalar(factor, x) for factor in factors(0)]
    for skipped in range(2 * _LONG, 1024 - _LONG, 2 * _LONG):
        large = ew.greater_equal(ew.absolute(x), 2.0 ** (skipped + _LONG))
        pairs = zip(factors(skipped), chosen, strict=True)
        chosen = [ew.select(large, new, old) for new, old in pairs]
    scale, *pieces = chosen
    high = low = scalar(0, x)
    for piece in pieces:
        for part in exact_product(x * scale, piece):
            high, lost = exact_sum(high, _fraction(part))
            low += lost
    return Pair(high, low)


def _quadrant(x: Value) -> tuple[Value, Value, Value]:
    """The right angles that come nearest to x, and the sine and cosine of the rest."""
    high, low = (_turns_of_single if x.element is F32 else _turns_of_double)(x)
    count = nearest(high * 4)
    rest = ew.cast(((high - count * 0.25) + low) * math.tau, x.element)
    rest = ew.select(ew.greater(0.75, ew.absolute(x)), x, rest)
    square = -(rest * rest)
    return (
        ew.cast(count, x.element),
        rest * series(square, lambda k: 1 / math.factorial(2 * k + 1), 0.62),
        series(square, lambda k: 1 / math.factorial(2 * k), 0.62),
    )


def _is_in_second_half(count: Value, period: int) -> Value:
    periods = count * (1 / period)
    return ew.greater_equal(periods - ew.floor(periods), 0.5)


def _sine(count: Value, sine: Value, cosine: Value) -> Value:
    size = ew.select(_is_in_second_half(count, 2), cosine, sine)
    return ew.select(_is_in_second_half(count, 4), -size, size)


def sin(x: Value) -> Value:
    return _sine(*_quadrant(x))


def cos(x: Value) -> Value:
    count, sine, cosine = _quadrant(x)
    return _sine(count + 1, sine, cosine)


def tan(x: Value) -> Value:
    count, sine, cosine = _quadrant(x)
    odd = _is_in_second_half(count, 2)
    return ew.select(odd, -cosine, sine) / ew.select(odd, sine, cosine)


def _atan_of_size(x: Value) -> Value:
    """It starts from the multiple of pi / 4 that is nearest to the result."""
    reach = math.tan(math.pi / 8)
    steep, middle = ew.greater(x, 1 / reach), ew.greater(x, reach)
    over = ew.select(steep, -1, ew.select(middle, x - 1, x))
    t = over / ew.select(steep, x, ew.select(middle, x + 1, 1))
    start = ew.select(steep, math.pi / 2, ew.select(middle, math.pi / 4, scalar(0, x)))
    return start + t * series(-(t * t), lambda k: 1 / (2 * k + 1), reach**2)


def atan(x: Value) -> Value:
    return ew.copysign(_atan_of_size(ew.absolute(x)), x)


def atan2(y: Value, x: Value) -> Value:
    rise, run = ew.absolute(y), ew.absolute(x)
    # Two zeros and two infinities have no quotient.
    level = ew.select(ew.equal(rise, 0), 0, scalar(1, x))
    angle = _atan_of_size(ew.select(ew.equal(rise, run), level, rise / run))
    behind = ew.greater(0, ew.copysign(1, x))
    return ew.copysign(ew.select(behind, ew.sub(math.pi, angle), angle), y)


def _other_side(x: Value) -> Value:
    return ew.sqrt(ew.sub(1, x) * (x + 1))


def asin(x: Value) -> Value:
    return atan(x / _other_side(x))


def acos(x: Value) -> Value:
    return atan2(_other_side(x), x)
