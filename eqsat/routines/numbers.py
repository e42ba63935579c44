"""Scalar arithmetic as MLIR defines it, where NumPy's differs or is missing."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eqsat.routines.arrays import Array, converted, widened


def unsigned(x: Any, bits: int) -> Any:
    """Read integers of this width, which are held sign-extended, as unsigned."""
    x = np.asarray(x)
    x = x.view(f"u{x.itemsize}")
    return x if bits in (1, 8 * x.itemsize) else x & x.dtype.type((1 << bits) - 1)


def wrap(x: Any, bits: int) -> Any:
    """Keep the low bits of integers, sign-extended in the type that holds this width."""
    x = np.asarray(x)
    size = max(8, 1 << (bits - 1).bit_length())
    x = x.view(f"int{size}") if 8 * x.itemsize == size else x.astype(f"int{size}")
    return x if bits == size else x << (size - bits) >> (size - bits)


def convert(x: Any, dtype: DTypeLike) -> Array:
    """Cast with one rounding. True is -1, and an integer's lowest bit is its i1."""
    x, dtype = np.asarray(x), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(x.astype(np.int64) & 1, dtype)
    if dtype.kind in "iu" and x.dtype.kind not in "biu":
        x = widened(x)
    foreign = dtype.kind not in "iuc" and dtype.type.__module__ != "numpy"
    if foreign and x.itemsize >= 4 and x.dtype != np.float32:
        x = rounded_to_odd(x.astype(np.float64))
    return np.asarray(converted(x, dtype))


def rounded_to_odd(x: Array) -> Array:
    """Narrow f64 to f32 so that rounding further is as if straight from f64."""
    near = x.astype(np.float32)
    inexact = (near != x) & (x == x)
    bits = near.view(np.uint32) - (inexact & (abs(near) > abs(x)))
    return np.asarray(bits | inexact).view(np.float32)


def convert_to_unsigned(x: Any, dtype: DTypeLike) -> Array:
    """Truncate floats to unsigned integers, held in the signed `dtype`."""
    return convert(x, f"u{np.dtype(dtype).itemsize}").astype(dtype)


def truncated_divide(x: Any, y: Any) -> Any:
    """Divide integers, rounding towards zero."""
    return np.floor_divide(x - np.fmod(x, y), y)


def integer_power(x: Any, y: Any) -> Any:
    """Raise integers to a power. A negative one leaves only 1 and -1 other than 0."""
    power = np.power(x, np.where(y < 0, y & 1, y))
    return np.where((y < 0) & (x != 1) & (x != -1), x.dtype.type(0), power)


def maximum(x: Any, y: Any) -> Any:
    """The larger float, NaN if either is, with -0 below +0."""
    larger = np.asarray(np.maximum(x, y))
    # The result is negative only where both operands are.
    bits = np.dtype(f"i{larger.itemsize}")
    mask = (x.view(bits) & y.view(bits)) | np.iinfo(bits).max
    return np.where(x == y, (larger.view(bits) & mask).view(larger.dtype), larger)


def minimum(x: Any, y: Any) -> Any:
    """The smaller float, NaN if either is, with -0 below +0."""
    return np.negative(maximum(np.negative(x), np.negative(y)))


def clamp(x: Any, low: Any, high: Any) -> Any:
    """Return `minimum(maximum(x, low), high)`."""
    if x.dtype == bool:
        return x & low | high
    if x.dtype.kind == "i":
        return np.minimum(np.maximum(x, low), high)
    return minimum(maximum(x, low), high)


def round_away(x: Any) -> Any:
    """Round to the nearest integer, and ties away from zero."""
    whole = np.trunc(x)
    away = whole + np.copysign(x.dtype.type(1), x)
    return np.where(abs(x - whole) >= 0.5, away, whole)


def leading_zeros(x: Any, bits: int) -> Any:
    """Count the zeros above the highest set bit of unsigned integers."""
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | x >> shift
    return bits - np.bitwise_count(x)


def make_complex(real: Any, imaginary: Any) -> Array:
    """Pair two floats. Arithmetic would turn an infinite part into NaN."""
    shape = np.broadcast_shapes(real.shape, imaginary.shape)
    out = np.empty(shape, np.result_type(real, np.complex64))
    out.real, out.imag = real, imaginary
    return out


def fused_multiply_add(x: Any, y: Any, z: Any) -> Array:
    """Return `x * y + z`, with the product unrounded."""
    if x.dtype != np.float64:
        return convert(x.astype(np.float64) * y.astype(np.float64) + z, x.dtype)
    # Dekker's product and Knuth's sum each give their rounding error exactly.
    product = x * y
    a, b = (v * 134217729 - (v * 134217729 - v) for v in (x, y))
    error = (a * b - product) + a * (y - b) + (x - a) * b + (x - a) * (y - b)
    total = product + z
    part = total - product
    error = error + ((product - (total - part)) + (z - part))
    return np.asarray(np.where(np.isfinite(error) & (error != 0), total + error, total))
