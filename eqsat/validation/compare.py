"""The distance between two lists of results."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from eqsat.ir.types import Array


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


def _error(
    actual: Array, expected: Array, bitwise: bool, spreads: bool, floor: float
) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if expected.dtype.kind in "biu":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    with np.errstate(all="ignore"):
        got, want = _reals(actual), _reals(expected)
        finite, still = np.isfinite(want), np.isfinite(got)
        if spreads:
            wrong = still[~finite].any()
        else:
            same = np.array_equal(got[~finite], want[~finite], equal_nan=True)
            wrong = np.logical_not(same and still[finite].all())
        got, want = got[finite & still], want[finite & still]
        if wrong or (bitwise and (np.signbit(got) != np.signbit(want)).any()):
            return math.inf
        # Values near the largest float would excuse any error in the rest.
        sizes, difference = np.abs(want), np.abs(got - want)
        scale = np.maximum(sizes, max(sizes[sizes < 1e30].max(initial=0), floor))
        return float(np.where(difference == 0, 0, difference / scale).max(initial=0))


def _reals(x: Array) -> Array:
    wide = np.ravel(x).astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    return wide.view(np.float64)
