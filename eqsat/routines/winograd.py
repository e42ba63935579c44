"""The transforms of Winograd's convolution."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from eqsat.routines.arrays import (
    GEMM_ROWS,
    Array,
    Padding,
    blocks,
    copy_runs,
    widened,
    windows,
)
from eqsat.routines.products import matmul_panels


def transformed(tiles: Array, left: Array, right: Array) -> Array:
    """Apply a matrix to each of the first two axes."""
    wide = widened(tiles)
    wide = np.tensordot(right.astype(wide.dtype), wide, (1, 1))
    wide = np.tensordot(left.astype(wide.dtype), wide, (1, 1))
    return wide.astype(tiles.dtype, copy=False)


def winograd_input(x: Array, bt_h: Array, bt_w: Array, m_h: int, m_w: int) -> Array:
    """Transform an NHWC image of whole tiles to (aH, aW, tilesH, tilesW, N, C)."""
    tiles = windows(x, (len(bt_h), len(bt_w)), (m_h, m_w), (1, 1))
    return transformed(tiles.transpose(3, 4, 1, 2, 0, 5), bt_h, bt_w)


def winograd_output(y: Array, at_h: Array, at_w: Array) -> Array:
    """Transform (aH, aW, tilesH, tilesW, N, F) back to an NHWC image."""
    tiles = transformed(y, at_h, at_w).transpose(4, 2, 0, 3, 1, 5)
    n, rows, m_h, columns, m_w, f = tiles.shape
    return tiles.reshape(n, rows * m_h, columns * m_w, f)


def gather_tile_rows(x: Array, top: int, left: int, step: int, out: Array) -> None:
    """Set out[i, w, t] to x[top + t * step + i, left + w], or to zero outside `x`."""
    columns = x[:, max(left, 0) : max(left + out.shape[1], 0)]
    start = min(max(-left, 0), out.shape[1])
    stop = start + columns.shape[1]
    out[:, :start] = out[:, stop:] = 0
    for row, plane in enumerate(out[:, start:stop], top):
        first = max(-(row // step), 0)
        part = columns[row + first * step :: step][: max(out.shape[2] - first, 0)]
        plane[:, :first] = plane[:, first + len(part) :] = 0
        copy_runs(plane[:, first : first + len(part)], part.swapaxes(0, 1))


def transform_tile_rows(rows: Array, bt_h: Array, bt_w: Array, step: int) -> Array:
    """Transform (aH, W, tilesH, C) to (aH, aW, tilesW * tilesH, C)."""
    a_h, width, _, c = rows.shape
    half = (bt_h @ rows.reshape(a_h, -1)).reshape(a_h, width, -1)
    shape = a_h, (width - len(bt_w)) // step + 1, len(bt_w), half.shape[2]
    tiles = as_strided(
        half, shape, (half.strides[0], half.strides[1] * step, *half.strides[1:])
    )
    out = np.empty((a_h, len(bt_w), shape[1], shape[3]), rows.dtype)
    np.matmul(bt_w, tiles, out.swapaxes(1, 2))
    return out.reshape(a_h, len(bt_w), -1, c)


def scatter_tile_rows(y: Array, at_h: Array, at_w: Array, out: Array) -> None:
    """Transform (aH, aW, tilesW * tilesH, F) into whole tiles of an HWC image."""
    m_h, m_w, (height, width, f) = len(at_h), len(at_w), out.shape
    half = (at_h @ y.reshape(len(y), -1)).reshape(m_h, y.shape[1], -1)
    tiles = (at_w @ half).reshape(m_h, m_w, width // m_w, height // m_h, f)
    places = out.reshape(height // m_h, m_h, width // m_w, m_w, f)
    copy_runs(places, tiles.transpose(3, 0, 2, 1, 4))


def winograd_conv(
    x: Array,
    u: Array,
    bt: Sequence[Array],
    at: Sequence[Array],
    padding: Padding,
) -> Array:
    """Convolve an NHWC image with transformed filters in panels, in f32 or f64.

    This pads, transforms, multiplies and transforms back a few rows of tiles at a time,
    so that they stay in the cache. `bt` and `at` hold a matrix for each axis.
    """
    (a_h, a_w, _, c, _), f = u.shape, u.shape[2] * u.shape[4]
    m_h, m_w = len(at[0]), len(at[1])
    (top, bottom), (left, right) = padding
    height = top + x.shape[1] + bottom - (a_h - m_h)
    width = left + x.shape[2] + right - (a_w - m_w)
    tiles_h, tiles_w = -(-height // m_h), -(-width // m_w)
    out = np.empty((len(x), tiles_h * m_h, tiles_w * m_w, f), x.dtype)
    row_bytes = a_h * a_w * tiles_w * c * x.itemsize
    for image, result in zip(x, out, strict=True):
        for part in blocks(tiles_h, row_bytes, -(-min(GEMM_ROWS, 2 * f) // tiles_w)):
            shape = a_h, (tiles_w - 1) * m_w + a_w, part.stop - part.start, c
            rows = np.empty(shape, x.dtype)
            gather_tile_rows(image, part.start * m_h - top, -left, m_h, rows)
            y = matmul_panels(transform_tile_rows(rows, bt[0], bt[1], m_w), u)
            scatter_tile_rows(
                y, at[0], at[1], result[part.start * m_h : part.stop * m_h]
            )
    return np.ascontiguousarray(out[:, :height, :width])
