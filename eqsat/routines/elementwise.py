"""Elementwise operations in the forms that NumPy runs fastest."""

from typing import Any

import numpy as np

from eqsat.routines.arrays import Array


def by_rows(ufunc: np.ufunc, x: Array, y: Any, out: Array | None = None) -> Array:
    """Return `ufunc(x, y)`, faster where `y` is a scalar or a value per channel.

    NumPy is slow on short inner loops, and has no vector code for the maximum with a
    scalar. So `y` is repeated into a row that is longer than NumPy's buffer.
    """
    y = np.asarray(y, x.dtype)
    channels = y.shape[-1] if y.ndim else 1
    if out is None:
        out = np.empty_like(x)
    dense = x.flags.c_contiguous and out.flags.c_contiguous
    if x.size < 4 * np.getbufsize() or y.size != channels or not dense:
        ufunc(x, y, out=out)
        return out
    row = np.empty((np.getbufsize() // channels + 1, channels), x.dtype)
    row[...] = y.reshape(-1)
    row, source, result = row.ravel(), x.ravel(), out.ravel()
    rest = x.size % row.size
    ufunc(source[:rest], row[:rest], out=result[:rest])
    ufunc(
        source[rest:].reshape(-1, row.size),
        row,
        out=result[rest:].reshape(-1, row.size),
    )
    return out


def select(condition: Array, a: Array, b: Array) -> Array:
    """Return `np.where(condition, a, b)`, without its branch for each element."""
    bits = np.dtype(f"i{a.itemsize}")
    chosen: Array = (a.view(bits) ^ b.view(bits)) * condition
    chosen ^= b.view(bits)
    return chosen.view(a.dtype)


def leaky(
    x: Array, slope: Any, signed_zero: bool = True, out: Array | None = None
) -> Array:
    """Return `x` where it is positive and else `x * slope`, for slopes in (0, 1]."""
    scaled = by_rows(np.multiply, x, slope)
    out = np.maximum(x, scaled, out=scaled if out is None else out)
    return out if signed_zero else np.add(out, 0, out=out)
