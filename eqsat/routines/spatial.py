"""Pooling, resampling and the sums of a transposed convolution."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.routines.arrays import Array, Padding, pad_image, widened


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


def sum_phases(columns: Array, sh: int, sw: int) -> Array:
    """Sum patches into (N, H', W', sh, sw, F), where pixel (y, x) of the image is
    at [y // sh, x // sw, y % sh, x % sw]. The result is laid out as `columns` is."""
    n, h, w, kh, kw, f = columns.shape
    if (kh, kw) == (sh, sw):
        return columns
    shape = n, h + (kh - 1) // sh, w + (kw - 1) // sw, sh, sw, f
    total = np.zeros_like(columns, shape=shape)
    for i, j in np.ndindex(-(-kh // sh), -(-kw // sw)):
        part = columns[:, :, :, i * sh : (i + 1) * sh, j * sw : (j + 1) * sw]
        total[:, i : i + h, j : j + w, : part.shape[3], : part.shape[4]] += part
    return total


def overlap_add(columns: Array, strides: Sequence[int], padding: Padding) -> Array:
    """Sum (N, H, W, KH, KW, F) patches into an image. Negative padding crops it."""
    n, h, w, kh, kw, f = columns.shape
    sh, sw = strides
    phases = sum_phases(widened(columns), sh, sw)
    image = np.empty((n, phases.shape[1] * sh, phases.shape[2] * sw, f), columns.dtype)
    places = image.reshape(n, phases.shape[1], sh, phases.shape[2], sw, f).swapaxes(
        2, 3
    )
    if phases.flags.c_contiguous:
        places[...] = phases
    else:
        # One phase at a time, so that NumPy's inner loop runs along the image.
        for i, j in np.ndindex(sh, sw):
            places[:, :, :, i, j] = phases[:, :, :, i, j]
    (top, bottom), (left, right) = padding
    height, width = (h - 1) * sh + kh + top + bottom, (w - 1) * sw + kw + left + right
    return framed(image, -top, -left, height, width)


def framed(image: Array, top: int, left: int, height: int, width: int) -> Array:
    """Cut a rectangle out of an NHWC image that is surrounded by zeros."""
    image = image[
        :, max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)
    ]
    above, before = min(max(-top, 0), height), min(max(-left, 0), width)
    below, after = height - above - image.shape[1], width - before - image.shape[2]
    return np.ascontiguousarray(pad_image(image, ((above, below), (before, after))))


def interpolate(x: Array, axis: int, low: Any, high: Any, weight: Any) -> Array:
    """Blend the elements at `low` and `high` of one axis, with `weight` for `high`."""
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    # Each `take` would copy all of a source that is not contiguous.
    source = np.ascontiguousarray(widened(x)).reshape(outer, x.shape[axis], inner)
    low, high = np.asarray(low, np.intp), np.asarray(high, np.intp)
    weight = np.asarray(weight, source.dtype)
    weights = np.stack([1 - weight, weight], axis=1)
    out = np.empty((outer, len(low), inner), source.dtype)
    # Neighbours that blend the same two elements are one product with a matrix.
    starts = np.flatnonzero(
        np.diff(low, prepend=-1) | np.diff(high, prepend=-1)
    ).tolist()
    if inner >= 16 and out.size >= 1024 * len(starts):
        pairs = np.stack([low, high], axis=1)
        for start, stop in itertools.pairwise([*starts, len(low)]):
            np.matmul(
                weights[start:stop], source.take(pairs[start], 1), out[:, start:stop]
            )
    else:
        np.multiply(source.take(low, 1), weights[:, :1].repeat(inner, 1), out)
        out += source.take(high, 1) * weights[:, 1:].repeat(inner, 1)
    shape = *x.shape[:axis], len(low), *x.shape[axis + 1 :]
    return out.reshape(shape).astype(x.dtype, copy=False)
