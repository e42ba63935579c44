"""Matrix products and convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from eqsat.routines.arrays import (
    GEMM_ROWS,
    SMALL_GEMM,
    Array,
    Padding,
    blocks,
    converted,
    copy_runs,
    factors,
    narrowed,
    pad_image,
    widened,
    windows,
)
from eqsat.routines.elementwise import by_rows


def matmul(a: Array, b: Array, dtype: DTypeLike) -> Array:
    """Multiply matrices, or batches of them, in `dtype`."""
    a, b = factors(converted(a, dtype), converted(b, dtype), a.shape[-1])
    return narrowed(a @ b, dtype)


def multiply_small(a: Array, b: Array, out: Array) -> None:
    """Multiply into `out`, a few rows at a time where that spares BLAS its packing."""
    rows, most = a.shape[-2], SMALL_GEMM // max(b.shape[-2] * b.shape[-1], 1)
    count = -(-rows // most) if most >= 48 and rows <= 8 * most else 1
    # Those kernels take six rows at a time.
    step = min(-(-rows // (6 * count)) * 6, most) if count > 1 else max(rows, 1)
    for start in range(0, rows, step):
        part = slice(start, start + step)
        np.matmul(a[..., part, :], b, out[..., part, :])


def matmul_panels(a: Array, panels: Array) -> Array:
    """Multiply (..., M, K) by a matrix that is stored as (..., panels, K, width)."""
    count, _, width = panels.shape[-3:]
    out = np.empty((*a.shape[:-1], count, width), a.dtype)
    multiply_small(a[..., None, :, :], panels, out.swapaxes(-2, -3))
    return out.reshape(*a.shape[:-1], count * width)


def centered(
    pair: Sequence[Array], zero_points: Sequence[Any], dtype: DTypeLike, terms: int
) -> tuple[Array, Array]:
    """Convert two operands to `dtype`, subtract their zero points, and give `factors`."""
    wide = (converted(x, dtype) for x in pair)
    a, b = (
        x - np.asarray(zero).astype(dtype) if zero else x
        for x, zero in zip(wide, zero_points, strict=True)
    )
    return factors(a, b, terms)


def biased(total: Array, bias: Array) -> Array:
    """Add the bias to a sum of `factors`, in the bias's type."""
    if bias.dtype.kind in "biu":
        total = narrowed(total, bias.dtype)
    by_rows(np.add, total, widened(bias), out=total)
    return total.astype(bias.dtype, copy=False)


def copy_patches(out: Array, patches: Array) -> None:
    """Copy (..., KW, C) patches, a whole row of each at once if it is contiguous."""
    kw, c = patches.shape[-2:]
    if patches.strides[-2] == c * patches.strides[-1]:
        shape = *patches.shape[:-2], kw * c
        out, patches = out.reshape(shape), patches.reshape(shape)
    copy_runs(out, patches)


def multiply_patches(patches: Array, filters: Array, out: Array) -> None:
    """Convolve by im2col, a block of images or of rows at a time."""
    n, height, width = out.shape[:3]
    row_bytes = width * len(filters) * out.itemsize
    for images in blocks(n, height * row_bytes, -(-GEMM_ROWS // (height * width))):
        whole = images.stop - images.start > 1
        for rows in blocks(
            height, row_bytes, height if whole else -(-GEMM_ROWS // width)
        ):
            part = patches[images, rows]
            columns: Array = np.empty(part.shape, out.dtype)
            copy_patches(columns, part)
            columns = columns.reshape(-1, len(filters))
            np.matmul(columns, filters, out[images, rows].reshape(len(columns), -1))


def multiply_strips(patches: Array, filters: Array, stride: int, out: Array) -> None:
    """Convolve a wide image, copying KH / stride times less than im2col does.

    The patches of an output column overlap in a strip that is KW pixels wide. With the
    strips copied out, those of an output row are a strided matrix that BLAS can read.
    """
    n, height, width, kh, kw, c = patches.shape
    for image in range(n):
        for rows in blocks(height, width * stride * kw * c * out.itemsize, kh):
            part, count = patches[image, rows], rows.stop - rows.start
            strips = np.empty((width, (count - 1) * stride + kh, kw, c), out.dtype)
            copy_patches(strips, as_strided(part, strips.shape, part.strides[1:]))
            steps = strips.strides[1] * stride, strips.strides[0], out.itemsize
            matrices = as_strided(strips, (count, width, len(filters)), steps)
            multiply_small(matrices, filters, out[image, rows])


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
    x, w = centered((x, w), zero_points, bias.dtype, depth)
    patches = windows(pad_image(x, padding), w.shape[1:3], strides, dilations)
    out = np.empty((*patches.shape[:3], len(w)), x.dtype)
    filters = w.reshape(len(w), depth).T
    if len(w) * 16 <= math.prod(out.shape[:3]):
        filters = np.ascontiguousarray(filters)  # which BLAS reads faster
    width, kh, kw = patches.shape[2:5]
    if kh == kw == 1 or not patches.size:
        pixels = math.prod(out.shape[:3])
        np.matmul(patches.reshape(pixels, depth), filters, out.reshape(pixels, len(w)))
    elif strides[0] < kh and dilations[0] == 1 and width >= min(4 * len(w), 96):
        multiply_strips(patches, filters, strides[0], out)
    else:
        multiply_patches(patches, filters, out)
    return biased(out, bias)


def grouped_conv(
    x: Array,
    w: Array,
    bias: Array,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    zero_points: Sequence[Any] = (0, 0),
) -> Array:
    """Convolve each run of an NHWC image's channels with its share of FHWC filters."""
    depth, groups = math.prod(w.shape[1:]), x.shape[3] // w.shape[3]
    x, w = centered((x, w), zero_points, bias.dtype, depth)
    patches = windows(pad_image(x, padding), w.shape[1:3], strides, dilations)
    pixels, share = math.prod(patches.shape[:3]), len(w) // groups
    out = np.empty((pixels, len(w)), x.dtype)
    columns = np.empty((*patches.shape[:5], w.shape[3]), x.dtype)
    for group in range(groups):
        copy_runs(columns, patches[..., group * w.shape[3] :][..., : w.shape[3]])
        own = slice(group * share, (group + 1) * share)
        filters = w[own].reshape(share, depth).T
        np.matmul(columns.reshape(pixels, depth), filters, out[:, own])
    return biased(out.reshape(*patches.shape[:3], len(w)), bias)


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
    x, w = centered((x, w), zero_points, bias.dtype, math.prod(w.shape[:2]))
    patches = windows(pad_image(x, padding), w.shape[:2], strides, dilations)
    n, height, width, kh, kw, c = patches.shape
    if patches.strides[2] == c * patches.strides[5]:
        # A whole output row is one run of the input, which makes the inner loop long.
        rows = patches.transpose(0, 1, 3, 4, 2, 5).reshape(n, height, kh, kw, width * c)
        total = np.einsum("nhijr,ijr->nhr", rows, np.tile(w, width))
    else:
        total = np.einsum("nhwijc,ijc->nhwc", patches, w)
    return biased(total.reshape(n, height, width, c), bias)
