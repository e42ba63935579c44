"""The transforms of Winograd's convolution."""

import numpy as np

from eqsat.kernels.arrays import Array, widened, windows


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
