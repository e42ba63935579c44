"""Inputs like an example. What is not known of their meaning, the example has to show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eqsat.ir.types import Array

#: A float this large is a mask's way to say "never", and no measurement.
_HUGE = 1e4


def shuffled(x: Array, rng: np.random.Generator) -> Array:
    """The same elements in another order, so that token ids and masks stay valid."""
    return rng.permutation(x.ravel()).reshape(x.shape)


def redrawn(x: Array, shape: Sequence[int], rng: np.random.Generator) -> Array:
    """New elements of the same range. An example of one value gets a range of its own."""
    if x.dtype.kind == "b":
        return np.asarray(
            rng.random(shape) < np.clip(x.sum() / max(x.size, 1), 0.3, 0.7)
        )
    if x.dtype.kind in "iu":
        low, high = (int(x.min()), int(x.max())) if x.size else (0, 0)
        low, high = (min(low, 0), max(high, 1)) if low == high else (low, high)
        return np.asarray(rng.integers(low, high, shape, x.dtype, endpoint=True))
    values = x.ravel().astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    kinds = np.unique(values[:1024])
    if len(kinds) == 2 and not np.all(np.abs(kinds) < _HUGE):
        return np.asarray(rng.choice(x.ravel(), shape))
    finite = values[np.isfinite(values)]
    centre, spread = (finite.mean(), finite.std() or 1) if finite.size else (0, 1)
    drawn = centre + spread * rng.standard_normal(shape)
    if finite.size and x.dtype.kind != "c" and finite.min() >= 0 < finite.max():
        drawn = abs(drawn)
    return np.asarray(drawn).astype(x.dtype)
