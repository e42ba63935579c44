"""Pooling, resampling and the sums of a transposed convolution."""

from collections.abc import Sequence

import numpy as np

from eqsat.kernels.arrays import Array, Padding, pad_image, widened


def pool(
    x: Array,
    kind: np.ufunc,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    """Combine the elements of each window with `kind`, one axis after another."""
    total = widened(x)
    for axis, (k, step, gap) in enumerate(zip(window, strides, dilations, strict=True)):
        span = max(x.shape[axis] - (k - 1) * gap, 0)
        before = (slice(None),) * axis
        taps = [
            total[(*before, slice(i * gap, i * gap + span, step))] for i in range(k)
        ]
        total = kind(taps[0], taps[1]) if k > 1 else taps[0]
        for tap in taps[2:]:
            kind(total, tap, out=total)
    return total.astype(x.dtype, copy=np.may_share_memory(total, x))


def overlap_add(columns: Array, strides: Sequence[int], padding: Padding) -> Array:
    """Sum (N, H, W, KH, KW, F) patches into an image. Negative padding crops it."""
    wide = widened(columns)
    n, h, w, kh, kw, f = columns.shape
    sh, sw = strides
    total = np.zeros((n, (h - 1) * sh + kh, (w - 1) * sw + kw, f), wide.dtype)
    for i, j in np.ndindex(kh, kw):
        total[:, i : i + h * sh : sh, j : j + w * sw : sw] += wide[:, :, :, i, j]
    total = pad_image(total, [[max(p, 0) for p in sides] for sides in padding])
    rows, cols = (slice(max(-a, 0), b if b < 0 else None) for a, b in padding)
    return total[:, rows, cols].astype(columns.dtype)


def interpolate(x: Array, axis: int, low: Array, high: Array, weight: Array) -> Array:
    """Blend the elements at `low` and `high` of one axis, with `weight` for `high`."""
    wide = widened(x)
    weight = weight.astype(wide.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
    total: Array = wide.take(low, axis) * (1 - weight)
    total += wide.take(high, axis) * weight
    return total.astype(x.dtype, copy=False)
