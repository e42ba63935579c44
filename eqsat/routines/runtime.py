"""Assertions, results and memrefs: what statements need."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.routines.arrays import Array


def check(condition: Any, message: str) -> None:
    """Fail unless `condition` holds in every element."""
    if not np.all(condition):
        raise AssertionError(message)


def fresh(x: Any) -> Array:
    """A writable copy, in row-major order."""
    return np.array(x, order="C")


def aligned(x: Array) -> Array:
    """A copy that starts at a cache line, which BLAS reads up to a fifth faster."""
    room = np.empty(x.nbytes + 64, np.uint8)
    made = np.ndarray(x.shape, x.dtype, room.data, -room.ctypes.data % 64)
    made[...] = x
    return made


def position(*indices: Any) -> tuple[int, ...]:
    """An index into a memref, where a negative one does not count from the end."""
    if any(index < 0 for index in indices):
        raise IndexError("an index is negative")
    return indices


def subview(
    x: Array, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int]
) -> Array:
    """The view of a slice, which must lie inside `x`."""
    for axis, (start, size, step) in enumerate(zip(starts, sizes, steps, strict=True)):
        ends = start, start + (size - 1) * step
        if size < 0 or (size and not 0 <= min(ends) <= max(ends) < x.shape[axis]):
            raise IndexError(f"a slice leaves axis {axis} of its operand")
        x = x[(slice(None),) * axis + (slice(start, None, step),)]
        x = x[(slice(None),) * axis + (slice(size),)]
    return x


def with_subview(
    x: Array, part: Array, starts: Sequence[int], steps: Sequence[int]
) -> Array:
    """A copy of `x` with `part` in place of a slice, which must lie inside it."""
    out = fresh(x)
    subview(out, starts, part.shape, steps)[...] = part
    return out
