"""Element types, padding and windows: what the other kernels share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Padding = Sequence[Sequence[int]]

BLOCK_BYTES = 640 * 1024
# BLAS packs the right operand on each call, which this many rows on the left repay.
GEMM_ROWS = 192
# Up to this many multiplications, OpenBLAS has kernels that pack neither operand.
SMALL_GEMM = 1_000_000
# The columns of weights that are stored together, for those kernels to read.
PANEL = 64


def widened(x: Array) -> Array:
    """Return 16-bit floats as f32, and anything else as it is."""
    narrow = x.dtype.itemsize == 2 and x.dtype.kind not in "iu"
    return x.astype(np.float32) if narrow else x


def converted(x: Array, dtype: DTypeLike) -> Array:
    """Convert as a signed cast does, to which a set bit is -1."""
    if x.dtype == bool and np.dtype(dtype) != bool:
        x = -x.astype(np.int8)
    return x.astype(dtype, copy=False)


def factors(a: Array, b: Array, terms: int) -> tuple[Array, Array]:
    """Give two operands the fastest type in which `terms` products sum correctly."""
    if a.dtype.kind not in "biu":
        return widened(a), widened(b)
    bound = terms
    for x in (a, b):
        bound *= max(-int(x.min(initial=0)), int(x.max(initial=0)))
    exact = np.float32 if bound <= 2**24 else np.float64 if bound <= 2**53 else np.int64
    return a.astype(exact), b.astype(exact)


def narrowed(total: Array, dtype: DTypeLike) -> Array:
    """Return a sum of `factors` in its own type, with integers wrapping around."""
    if np.dtype(dtype).kind in "iu":
        total = total.astype(np.int64, copy=False)
    return total.astype(dtype, copy=False)


def copy_runs(out: Array, x: Array) -> None:
    """Copy `x` into `out`, which is of its shape and type.

    NumPy starts its inner loop anew for each run along the last axis, which is slow
    for short runs. Viewed as single elements, they take one loop for many.
    """
    if x.ndim > 1 and x.size and x.strides[-1] == out.strides[-1] == x.itemsize:
        run = np.dtype((np.void, x.shape[-1] * x.itemsize))
        out, x = out.view(run), x.view(run)
    out[...] = x


def pad(
    x: Array,
    value: Any,
    low: Sequence[int],
    high: Sequence[int],
    interior: Sequence[int],
) -> Array:
    """Put `value` before, after and between the elements of each axis."""
    spans = [n + max(n - 1, 0) * gap for n, gap in zip(x.shape, interior, strict=True)]
    out = np.empty(
        [sum(parts) for parts in zip(low, spans, high, strict=True)], x.dtype
    )
    if any(interior):
        out[...] = value
    inside: list[slice] = []
    for start, span, gap in zip(low, spans, interior, strict=True):
        if span < out.shape[len(inside)]:
            out[(*inside, slice(start))] = value
            out[(*inside, slice(start + span, None))] = value
        inside.append(slice(start, start + span, gap + 1))
    out[tuple(inside)] = x
    return out


def pad_image(x: Array, padding: Padding) -> Array:
    """Put zeros around an NHWC image, or return it where there are none to put."""
    (top, bottom), (left, right) = padding
    if not (top or bottom or left or right):
        return x
    return pad(x, 0, (0, top, left, 0), (0, bottom, right, 0), (0, 0, 0, 0))


def windows(
    x: Array, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Array:
    """View an NHWC image as (N, OH, OW, KH, KW, C)."""
    axes = zip(x.shape[1:3], window, strides, dilations, strict=True)
    size = [max((n - (k - 1) * gap - 1) // step + 1, 0) for n, k, step, gap in axes]
    image, row, column, channel = x.strides
    between = row * strides[0], column * strides[1]
    within = row * dilations[0], column * dilations[1]
    shape = len(x), *size, *window, x.shape[3]
    return as_strided(x, shape, (image, *between, *within, channel), writeable=False)


def blocks(length: int, item_bytes: int, least: int = 1) -> list[slice]:
    """Cut a range into even parts that stay in the cache, of `least` items or more."""
    count = max(min(length * item_bytes // BLOCK_BYTES, length // least), 1)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
