"""Element types, padding and windows: what the other kernels share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Padding = Sequence[Sequence[int]]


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


def pad(
    x: Array,
    value: Any,
    low: Sequence[int],
    high: Sequence[int],
    interior: Sequence[int],
) -> Array:
    """Put `value` before, after and between the elements of each axis."""
    spans = [n + max(n - 1, 0) * gap for n, gap in zip(x.shape, interior, strict=True)]
    shape = [sum(parts) for parts in zip(low, spans, high, strict=True)]
    out = np.full(shape, value, x.dtype)
    places = zip(low, spans, interior, strict=True)
    out[tuple(slice(at, at + span, gap + 1) for at, span, gap in places)] = x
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
    spans = [(k - 1) * d + 1 for k, d in zip(window, dilations, strict=True)]
    if min(window) == 0 or spans[0] > x.shape[1] or spans[1] > x.shape[2]:
        axes = zip(x.shape[1:3], spans, strides, strict=True)
        size = [max((n - span) // step + 1, 0) for n, span, step in axes]
        return np.zeros((len(x), *size, *window, x.shape[3]), x.dtype)
    view = sliding_window_view(x, (spans[0], spans[1]), (1, 2))
    view = view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    return view.transpose(0, 1, 2, 4, 5, 3)
