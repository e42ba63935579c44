"""Inputs like an example. What is not known of their meaning, the example has to show.

So what an example has that chance would not give is kept: an order, as of offsets,
lengths or a padding mask, and that no integer comes twice.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from eqsat.ir.types import Array, ml_dtypes

#: A float this large is a mask's way to say "never", and no measurement.
_HUGE = 1e4


def _direction(x: Array) -> int:
    """1 if every row rises, -1 if every row falls, and else 0."""
    if not x.ndim or x.dtype.kind == "c":
        return 0
    rises, falls = x[..., 1:] > x[..., :-1], x[..., 1:] < x[..., :-1]
    return int(rises.any()) - int(falls.any())


def _ordered_like(x: Array, drawn: Array) -> Array:
    if not (direction := _direction(x)) or not drawn.size:
        return drawn
    rows = np.sort(drawn, axis=-1)[..., ::direction].copy()
    if x.dtype.kind in "biu" and x.min() == x[..., 0 if direction > 0 else -1].max():
        rows[..., -1 if direction < 0 else 0] = x.min()
    if x.dtype.kind in "biu" and x.max() == x[..., -1 if direction > 0 else 0].min():
        ends = rows.shape[-1] > 1 or direction < 0
        rows[..., -1 if direction > 0 else 0] = x.max() if ends else x.min()
    return rows


def shuffled(x: Array, rng: np.random.Generator) -> Array:
    """The same elements in another order, so that token ids and masks stay valid."""
    return _ordered_like(x, rng.permutation(x.ravel()).reshape(x.shape))


def redrawn(x: Array, shape: Sequence[int], rng: np.random.Generator) -> Array:
    """New elements of the same range. An example of one value gets a range of its own."""
    return _ordered_like(x, np.asarray(_drawn(x, shape, rng)).astype(x.dtype))


def like(
    example: Sequence[Array], other_shapes: Iterable[Sequence[Sequence[int]]] = ()
) -> Iterator[tuple[str, list[Array]]]:
    """The example in another order, and new inputs of each shape, as messages call them."""
    rng = np.random.default_rng(0)
    yield "the example, shuffled", [shuffled(x, rng) for x in example]
    for shapes in ([x.shape for x in example], *other_shapes):
        yield label_of(shapes), all_redrawn(example, shapes, rng)


def label_of(shapes: Iterable[Sequence[int]]) -> str:
    return f"random inputs of shape {', '.join(str(list(shape)) for shape in shapes)}"


def all_redrawn(
    example: Sequence[Array], shapes: Sequence[Sequence[int]], rng: np.random.Generator
) -> list[Array]:
    return [redrawn(x, shape, rng) for x, shape in zip(example, shapes, strict=True)]


def _drawn(x: Array, shape: Sequence[int], rng: np.random.Generator) -> Any:
    if x.dtype.kind == "b":
        return rng.random(shape) < np.clip(x.sum() / max(x.size, 1), 0.3, 0.7)
    if x.dtype.kind in "iu":
        low, high = (int(x.min()), int(x.max())) if x.size else (0, 0)
        low, high = (min(low, 0), max(high, 1)) if low == high else (low, high)
        if len(np.unique(x)) == x.size and math.prod(shape) <= high - low + 1 < 1 << 31:
            return (
                rng.choice(high - low + 1, shape, replace=False).astype(x.dtype) + low
            )
        return rng.integers(low, high, shape, x.dtype, endpoint=True)
    values = x.ravel().astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    kinds = np.unique(values[:1024])
    if len(kinds) == 2 and not np.all(np.abs(kinds) < _HUGE):
        return rng.choice(x.ravel(), shape)
    finite = values[np.isfinite(values)]
    centre, spread = (finite.mean(), finite.std() or 1) if finite.size else (0, 1)
    drawn: Array = centre + spread * rng.standard_normal(shape)
    if finite.size and x.dtype.kind != "c" and finite.min() >= 0 < finite.max():
        return abs(drawn)
    return drawn


def nudged(x: Array, rng: np.random.Generator) -> Array:
    """Floats, each moved by a few of its last bits."""
    if x.dtype.kind in "biu":
        return x
    epsilon = float(ml_dtypes.finfo(x.dtype).eps)
    return np.asarray(x * (1 + epsilon * rng.integers(-2, 3, x.shape))).astype(x.dtype)
