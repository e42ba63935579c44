"""The distance between two lists of results."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from eqsat.ir.types import Array

#: Values near the largest float would excuse any error in the rest.
_HUGE = 1e30


def flattened(values: Iterable[Any]) -> list[Array]:
    """The numbers within values, which on a runtime may be sequences, maps or text."""
    found: list[Array] = []
    for x in values:
        parts = [*x, *x.values()] if isinstance(x, Mapping) else x
        if isinstance(parts, list):
            found += np.array(len(parts)), *flattened(parts)
        elif (array := np.asarray(x)).dtype.kind in "OSU":
            found.append(np.frombuffer(repr(array.tolist()).encode(), np.uint8))
        else:
            found.append(array)
    return found


def error_between(
    actual: Sequence[Array],
    expected: Sequence[Array],
    bitwise: bool = False,
    spreads: bool = False,
    floor: float = 0,
) -> float:
    """The largest error over the largest finite expected value, output by output.

    It is infinite where integers, types or non-finite values differ. `bitwise` also
    tells zeros apart by sign, and `spreads` lets finite values become non-finite.
    The largest value counts as at least `floor`.
    """
    if len(actual) != len(expected):
        return math.inf
    pairs = zip(actual, expected, strict=True)
    return max((_error(*pair, bitwise, spreads, floor) for pair in pairs), default=0.0)


@np.errstate(all="ignore")
def _error(
    actual: Array, expected: Array, bitwise: bool, spreads: bool, floor: float
) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if expected.dtype.kind in "biu":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    if expected.dtype in (np.float32, np.float64) and expected.size and not bitwise:
        # Most results are finite and of a modest size, and then one scale serves all.
        difference = float(np.abs(actual - expected).max())
        scale = max(float(expected.max()), -float(expected.min()), floor)
        if difference < math.inf and 0 < scale < _HUGE:
            return difference / scale
    return float(
        errors_between(actual, expected, bitwise, spreads, floor).max(initial=0)
    )


@np.errstate(all="ignore")
def errors_between(
    actual: Array,
    expected: Array,
    bitwise: bool = False,
    spreads: bool = False,
    floor: float = 0,
) -> Array:
    """The error of each element of one result, of the right shape and type."""
    if expected.dtype.kind in "biu":
        return np.where(actual == expected, 0, np.inf).ravel()
    got, want = _reals(actual), _reals(expected)
    finite, still = np.isfinite(want), np.isfinite(got)
    both, same = finite & still, (got == want) | (np.isnan(got) & np.isnan(want))
    wrong = still & ~finite if spreads else ~(both | same)
    if bitwise:
        wrong |= both & (np.signbit(got) != np.signbit(want))
    sizes = np.abs(want)
    scale = np.maximum(
        sizes, max(sizes.max(initial=0, where=both & (sizes < _HUGE)), floor)
    )
    errors = np.where(both & ~same, np.abs(got - want) / scale, 0)
    return np.where(wrong, np.inf, errors)


def _reals(x: Array) -> Array:
    wide = np.ravel(x).astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    return wide.view(np.float64)
