"""Polynomials, and numbers that are held to twice a type's precision."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import scalar


class Pair(NamedTuple):
    """The sum of the two, of which `low` is what rounding took from `high`."""

    high: Value
    low: Value


def exact_sum(x: Value, y: Value) -> Pair:
    """Knuth's."""
    total = x + y
    part = total - x
    return Pair(total, (x - (total - part)) + (y - part))


def exact_product(x: Value, y: Value) -> Pair:
    # IREE could fuse a plain product into the sum that reads it, and so not round it.
    high = ew.fma(x, y, scalar(0, x))
    return Pair(high, ew.fma(x, y, -high))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients go from the highest power down."""
    total = scalar(coefficients[0], x)
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def series(x: Value, coefficient: Callable[[int], float], reach: float) -> Value:
    """The sum of `coefficient(n) * x**n`, as far as it shows for |x| up to `reach`."""
    least = abs(coefficient(0)) * x.element.epsilon / 2
    count = next(n for n in itertools.count() if abs(coefficient(n)) * reach**n < least)
    return polynomial(x, [coefficient(n) for n in reversed(range(count))])


def at_most(x: Value, bound: float) -> Value:
    """It keeps a NaN, in fewer steps than `minimum` does."""
    return ew.select(ew.greater(x, bound), bound, x)


def nearest(x: Value) -> Value:
    """A whole number that is within a half of x, and a rounding."""
    return ew.floor(x + 0.5)
