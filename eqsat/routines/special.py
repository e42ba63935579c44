"""Functions that NumPy lacks."""

import math
from collections.abc import Sequence

import numpy as np

from eqsat.routines.arrays import Array, blocks, widened

# A minimax fit of erf(x) / x on [0, 4], in powers of x * x from the highest down.
ERF_NUMERATOR = 0.05309383, 7.604623, 103.77716, 1419.0671, 5172.217, 30154.262
ERF_DENOMINATOR = 1.0, 31.682781, 406.39233, 3082.5627, 13491.577, 26723.52


def horner(coefficients: Sequence[float], x: Array) -> Array:
    """Evaluate a polynomial of degree two or more, in one buffer."""
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total


def erf_single(x: Array) -> Array:
    """The error function of an f32 vector, as a ratio of polynomials."""
    x = x.clip(-4, 4)
    square = x * x
    ratio = horner(ERF_NUMERATOR, square)
    ratio /= horner(ERF_DENOMINATOR, square)
    ratio *= x
    return ratio.clip(-1, 1, out=ratio)


def erf_double(x: Array) -> Array:
    """The error function of an f64 vector, by a series about a multiple of 1/16."""
    size = np.minimum(abs(x), 6)
    index = np.rint(np.nan_to_num(size) * 16).astype(np.intp)
    knot = index / 16
    step = size - knot
    # Each term of the derivative's series follows from the two before it.
    before, term, series = 0 * step, step, step
    for n in range(1, 12):
        before, term = term, -2 * step * (knot * term + step * before) / n
        series = series + term / (n + 1)
    known = np.array([math.erf(i / 16) for i in range(6 * 16 + 1)])
    slope = np.exp(-knot * knot) * (2 / math.sqrt(math.pi))
    result: Array = np.copysign(known[index] + slope * series, x)
    return result


def erf(x: Array) -> Array:
    """The error function, to within four units in the last place."""
    flat = widened(np.ravel(x))
    function = erf_single if flat.dtype == np.float32 else erf_double
    out = np.empty(flat.shape, x.dtype)
    for part in blocks(flat.size, 6 * flat.itemsize):
        out[part] = function(flat[part])
    return out.reshape(x.shape)


def erfc(x: Array) -> Array:
    """`1 - erf(x)`, without losing the tail."""
    tail: Array = np.vectorize(math.erfc, otypes=[np.float64])(x.astype(np.float64))
    return tail.astype(x.dtype)
