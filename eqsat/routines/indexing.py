"""Reading, replacing and reducing parts of an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from eqsat.routines.arrays import Array, widened


def insert(x: Array, where: Any, part: Any) -> Array:
    """A copy of `x` with `part` at `where`."""
    out = np.array(x, order="C")
    out[where] = part
    return out


def view(
    x: Array,
    shape: Sequence[int],
    start: Sequence[int],
    steps: Sequence[Sequence[int]],
) -> Array:
    """View `x` from index `start`, moving by `steps[i]` along the view's axis i."""
    if 0 in shape:
        return np.empty(shape, x.dtype)
    for axis, first in enumerate(start):
        spans = [(n - 1) * step[axis] for n, step in zip(shape, steps, strict=True)]
        low, high = (sum(pick(span, 0) for span in spans) for pick in (min, max))
        if first + low < 0 or first + high >= x.shape[axis]:
            raise IndexError(f"an access leaves axis {axis} of its operand")
    strides = [int(np.dot(step, x.strides)) for step in steps]
    ranges: list[Any] = [slice(first, None) for first in start]
    corner = x[(*ranges, ...)]
    # `as_strided` cannot describe the types of ml_dtypes, so it moves plain bytes.
    raw = as_strided(corner.view(f"V{x.itemsize}"), shape, strides, writeable=False)
    return raw.view(x.dtype)


def gather(x: Array, *indices: Any) -> Any:
    """Index each axis of `x` with an array. An index out of range is clipped."""
    if not x.size:
        return np.zeros(np.broadcast_shapes(*map(np.shape, indices)), x.dtype)
    axes = zip(indices, x.shape, strict=True)
    return x[tuple(np.clip(index, 0, n - 1) for index, n in axes)]


def scatter_rows(x: Array, at: Array, rows: Array, kind: np.ufunc | None) -> Array:
    """A copy of `x` with each of `rows` combined into its place, or else put there."""
    out = np.array(x, order="C")
    if len(out) and kind is None:
        out[np.clip(at, 0, len(out) - 1)] = rows
    elif len(out) and kind:
        kind.at(out, np.clip(at, 0, len(out) - 1), rows)
    return out


def reduce(kind: np.ufunc, x: Array, axes: tuple[int, ...], start: Any) -> Array:
    """Combine the elements along `axes`, which stay. Narrow floats go through f32."""
    wide = widened(np.asarray(x))
    first = np.asarray(start).astype(wide.dtype)
    total = np.asarray(
        kind.reduce(wide, axes, wide.dtype, keepdims=True, initial=first)
    )
    if kind in (np.maximum, np.minimum) and wide.dtype.kind == "f" and not total.all():
        # NumPy returns either zero, where +0 is the larger.
        combine = np.all if kind is np.maximum else np.any
        negative = combine(np.signbit(wide), axes, keepdims=True)
        total = np.where(total == 0, np.where(negative, -0.0, 0.0), total)
    return total.astype(x.dtype, copy=False)
