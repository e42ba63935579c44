"""Matrix products and convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eqsat.kernels.arrays import (
    Array,
    Padding,
    converted,
    factors,
    narrowed,
    pad_image,
    widened,
    windows,
)


def matmul(a: Array, b: Array, dtype: DTypeLike) -> Array:
    """Multiply matrices, or batches of them, in `dtype`."""
    a, b = factors(converted(a, dtype), converted(b, dtype), a.shape[-1])
    return narrowed(a @ b, dtype)


def centered(x: Array, zero_point: Any, dtype: DTypeLike) -> Array:
    """Convert to `dtype`, and then subtract the zero point."""
    x = converted(x, dtype)
    return x - np.asarray(zero_point).astype(dtype) if zero_point else x


def biased(total: Array, bias: Array) -> Array:
    """Add the bias to a sum of `factors`, in the bias's type."""
    if bias.dtype.kind in "biu":
        total = narrowed(total, bias.dtype)
    total += widened(bias)
    return total.astype(bias.dtype, copy=False)


def conv(
    x: Array,
    w: Array,
    bias: Array,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    zero_points: Sequence[Any] = (0, 0),
) -> Array:
    """Convolve an NHWC image with FHWC filters."""
    depth = math.prod(w.shape[1:])
    x, w = factors(
        centered(x, zero_points[0], bias.dtype),
        centered(w, zero_points[1], bias.dtype),
        depth,
    )
    patches = windows(pad_image(x, padding), w.shape[1:3], strides, dilations)
    pixels = patches.shape[:3]
    total = patches.reshape(math.prod(pixels), depth) @ w.reshape(len(w), depth).T
    return biased(total.reshape(*pixels, len(w)), bias)


def depthwise_conv(
    x: Array,
    w: Array,
    bias: Array,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    zero_points: Sequence[Any] = (0, 0),
) -> Array:
    """Convolve each channel of an NHWC image with its own plane of HWC filters."""
    x, w = factors(
        centered(x, zero_points[0], bias.dtype),
        centered(w, zero_points[1], bias.dtype),
        math.prod(w.shape[:2]),
    )
    patches = windows(pad_image(x, padding), w.shape[:2], strides, dilations)
    return biased(np.einsum("nhwijc,ijc->nhwc", patches, w), bias)
