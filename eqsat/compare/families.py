"""Families of numbers. Each shows up some kind of fault that normal floats hide."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat import routines
from eqsat.ir.data import compact
from eqsat.ir.types import Array, Element
from eqsat.ir.value import Value
from eqsat.ops.constants import array_of

#: A constant with more numbers than this is a weight, and no threshold.
FEW = 8


class Draw(NamedTuple):
    """What a family is asked for."""

    rng: np.random.Generator
    length: int
    element: Element
    #: How many times the family has been asked before, for it to go on from there.
    turn: int = 0

    def normal(self, scale: float = 1, in_f16: float | None = None) -> Array:
        """A type of little range has a scale of its own, so that its sums stay finite."""
        wide = np.float64 if self.element.bits > 32 else np.float32
        values = self.rng.standard_normal(self.length, wide)
        return values * (in_f16 if in_f16 and self.is_short else scale)

    @property
    def is_short(self) -> bool:
        return float(self.element.limits.max) < 1e30

    @property
    def top(self) -> int:
        """Integers of this type lie in `-top <= x < top`."""
        return 1 << self.element.bits - 1

    def between(self, low: int, high: int) -> Array:
        return self.rng.integers(low, high, self.length)

    def each_of(self, pool: Array) -> Array:
        """The pool's numbers in a random order, and all of them within enough turns."""
        start = self.turn * self.length
        picked = pool[np.arange(start, start + self.length) % len(pool)]
        return self.rng.permutation(picked)


#: Gives a vector. It is then cast to the element type.
Family = Callable[[Draw], Array]


def fitted(numbers: Array, element: Element) -> Array:
    """What a family gave, in an element type. Integers wrap round."""
    if element.kind == "bool":
        return np.asarray(numbers % 2 == 1)
    if element.is_integer:
        numbers = routines.wrap(numbers.astype(np.int64), element.bits)
    return np.asarray(numbers).astype(element.dtype)


def stated_numbers(terms: Iterable[Value]) -> tuple[list[float], list[int]]:
    """The floats and the integers that terms state, such as thresholds and epsilons."""
    floats: dict[float, None] = {}
    integers: dict[int, None] = {}
    for x in dict.fromkeys(a for t in terms for a in t.args if a.is_constant):
        if (array := compact(array_of(x))).size <= FEW:
            if x.element.is_float:
                floats |= dict.fromkeys(array[np.isfinite(array)].astype(float))
            elif x.element.kind == "int":
                integers |= dict.fromkeys(array.ravel().tolist())
    return list(floats), list(integers)


def special_values(element: Element, extreme: bool = True) -> list[Any]:
    """Where rules go wrong. Only the `extreme` floats overflow and underflow."""
    if element.kind == "bool":
        return [False, True]
    if element.kind == "int":
        top = 1 << element.bits - 1
        return [0, 1, -1, -top, top - 1]
    info = element.limits
    ends = [float(n) for n in (info.max, info.min, info.smallest_subnormal)]
    return [0.0, -0.0, 1.0, -1.0, np.nan, np.inf, -np.inf, *ends * extreme]


def sprinkled(
    array: Array, element: Element, rng: np.random.Generator, extreme: bool = True
) -> Array:
    """`array`, with special values in a few places or in most."""
    options = np.array(special_values(element, extreme)).astype(array.dtype)
    chosen = rng.random(array.shape) < rng.choice([0.03, 0.3, 0.9])
    return np.where(
        chosen, options[rng.integers(len(options), size=array.shape)], array
    )


def special(extreme: bool) -> Family:
    """NaN, infinities and zeros of both signs."""
    return lambda d: sprinkled(d.normal().astype(np.float64), d.element, d.rng, extreme)


def _far_from_zero(d: Draw) -> Array:
    # Further out, a narrow type would round the spread away.
    return d.normal() + min(1000, 1 / (64 * d.element.epsilon))


def _whole_numbers(d: Draw) -> Array:
    """Pixels and counts, whose quotients can be whole too."""
    return d.between(0, 64 if d.is_short else 4096)


#: In the order of their worth, for a program that is too slow to run on all.
FLOATS: Sequence[Family] = (
    lambda d: d.normal(100, in_f16=12),  # past ceilings, and where `exp` overflows
    lambda d: np.exp(d.normal(0.5)),  # for `log` and `sqrt`
    lambda d: d.normal(1e-3, in_f16=1e-2),  # as small as an epsilon, and not saturated
    _far_from_zero,  # where terms cancel
    lambda d: d.between(-16, 17) / 4,  # ties, and thresholds behind exact arithmetic
    lambda d: d.normal(4),  # the bends of activations
    lambda d: d.rng.random(d.length),  # probabilities
    lambda d: -np.exp(d.normal(0.5)),
    _whole_numbers,
    lambda d: d.normal(1e-6, in_f16=2e-3),
    lambda d: d.normal(1e4, in_f16=32),
)
INTEGERS: Sequence[Family] = (
    lambda d: sprinkled(d.between(-d.top, d.top), d.element, d.rng),
    lambda d: d.between(-4, 5),
    lambda d: d.between(d.top // 2, d.top),  # every sum of two overflows
    lambda d: d.between(-d.top, d.top),
    lambda d: d.between(0, min(d.top, 256)),
)


def beside_floats(constants: Sequence[float]) -> Family:
    """At each constant, one float to either side of it, and well to either side."""

    def family(d: Draw) -> Array:
        most = _most(d.element)
        dtype = (d.element.part if d.element.kind == "complex" else d.element).dtype
        at = np.array([c for c in constants if abs(c) <= most] or [1]).astype(dtype)
        beside = [np.nextafter(at, dtype.type(end)) for end in (-np.inf, np.inf)]
        step = np.minimum(abs(at.astype(np.float64)) / 2, 1)
        return d.each_of(
            np.concatenate([at, *beside, at - step, at + step], dtype=float)
        )

    return family


def past(constant: float) -> Family:
    """Far enough beyond a large bound for its absence to show."""
    return lambda d: d.normal(min(2 * abs(constant), _most(d.element)))


def _most(element: Element) -> float:
    """Larger constants stand for infinities, as in a mask. No data is near those."""
    return min(math.sqrt(element.limits.max), 1e12)


def beside_integers(constants: Sequence[int]) -> Family:
    """At each constant, and one to either side of it."""
    pool = np.add.outer(np.array([-1, 0, 1]), np.array([0, *constants])).ravel()
    return lambda d: d.each_of(pool)
