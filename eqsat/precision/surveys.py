"""What samples show of one product: its channels, and what a rounding there would do.

A rounding is taken for noise. Its effect on the results is then its square times that of
the gradient, which a few rows and columns tell for every format and every equal form.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.egraph.rule import Rule
from eqsat.ir.types import Array
from eqsat.ops.outliers import block_for, sylvester
from eqsat.precision.tape import Passage, signs
from eqsat.rules.outliers import balance_channels, centre_rows, rotate_channels
from eqsat.targets.narrowing import Narrow

#: The rows and the columns that are kept of each passage.
_KEPT = 24
#: A channel that the samples left quiet is taken to have this share of the mean square.
_QUIET = 0.03
#: No factor is further than this from 1.
_MOST_FACTOR = 2.0**12


class _Lines(NamedTuple):
    """Some rows of x, or some columns of w."""

    matrix: Array  #: of the batch
    elements: Array
    #: The gradient of each element, scaled so that these lines stand for all.
    gradients: Array
    #: What a line's gradients lose for each 1 that is taken from the rows of x.
    offsets: Array


class _Seen(NamedTuple):
    #: For each matrix and channel: the sums of 1, x and x², as far as each row counts.
    moments: Array
    rows: _Lines
    columns: _Lines


class Channels(NamedTuple):
    """A row for each matrix of the batch."""

    centre: Array
    factors: Array


def _squares(x: Array, axes: str = "bm") -> Array:
    return np.asarray(np.einsum(f"bmk,bmk->{axes}", x, x))


def _picked(shares: Array) -> tuple[Array, Array, Array]:
    """Evenly by these shares: each pick's matrix and line, and its gradient's factor."""
    chances = np.nan_to_num(shares.astype(np.float64), posinf=0).ravel() + 1e-300
    chances /= chances.sum()
    marks = (np.arange(_KEPT) + 0.5) / _KEPT
    picks = np.searchsorted(chances.cumsum(), marks).clip(max=len(chances) - 1)
    picks, counts = np.unique(picks, return_counts=True)
    factors = np.sqrt(counts / _KEPT / chances[picks]).astype(np.float32)
    return *np.divmod(picks, shares.shape[1]), factors[:, None]


def _in_batches(x: Array) -> Array:
    return x if x.ndim == 3 else x[None]


class Survey:
    def __init__(self, w: Array) -> None:
        w = _in_batches(w)
        self._sizes = _squares(w), _squares(w, "bk")
        self._seen: list[_Seen] = []

    def add(self, passage: Passage) -> None:
        x, w, g = map(_in_batches, passage[1:])
        if not np.isfinite(x.sum() + g.sum()):
            x, g = (np.nan_to_num(each, posinf=0, neginf=0) for each in (x, g))
        if not x.size:
            return
        counts = np.sqrt(np.einsum("bmn,bmn,bn->bm", g, g, self._sizes[1]))
        moments = [counts[:, None] @ each for each in (x[..., :1] * 0 + 1, x, x * x)]
        matrices, rows, factors = _picked(counts**2 * np.sqrt(_squares(x)))
        backs = np.empty((len(rows), x.shape[-1]), np.float32)
        for i in set(matrices.tolist()):
            backs[matrices == i] = g[i, rows[matrices == i]] @ w[i].T
        left = _Lines(matrices, x[matrices, rows], backs * factors, 0 * factors)
        matrices, columns, factors = _picked(_squares(g, "bk") * self._sizes[1])
        own = g[matrices, :, columns] * factors
        backs = np.empty((len(columns), x.shape[-1]), np.float32)
        for i in set(matrices.tolist()):
            backs[matrices == i] = own[matrices == i] @ x[i]
        right = _Lines(matrices, w[matrices, :, columns], backs, own.sum(1)[:, None])
        sums = np.stack(np.broadcast_arrays(*moments))[:, :, 0]
        self._seen.append(_Seen(sums.astype(np.float64), left, right))

    def _channels(self, seen: Sequence[_Seen]) -> Channels:
        weights = self._sizes[0]
        count, total, squares = sum((x.moments for x in seen), np.zeros((3, 1, 1)))
        centre, energy = (each / (count + 1e-300) for each in (total, squares))
        spreads = (energy - centre**2).clip(0) + 0.1 * _QUIET * centre**2

        def floored(x: Array) -> Array:
            usual = np.median(x, -1, keepdims=True)
            return np.asarray(x / np.where(usual > 0, usual, 1) + _QUIET)

        # The error goes with the product of both sides' lengths, which this makes least.
        factors = np.nan_to_num((floored(weights) / floored(spreads)) ** 0.25, nan=1)
        factors = factors.clip(1 / _MOST_FACTOR, _MOST_FACTOR)
        # With signs at random, a rotation gathers no common part into one channel.
        factors *= signs(weights.shape[-1:], np.random.default_rng(0))
        centre = np.broadcast_to(
            np.nan_to_num(centre, posinf=0, neginf=0), weights.shape
        )
        return Channels(centre.astype(np.float32), factors.astype(np.float32))

    @functools.cached_property
    def channels(self) -> Channels:
        return self._channels(self._seen)

    def effects(
        self, rules: Collection[Rule], formats: Sequence[Narrow], runs: int
    ) -> list[float]:
        """The square of the error that each format would add, after these rules.

        Each half of the samples is judged by the channels of the other, as new ones are.
        """
        halves, found = (self._seen[::2], self._seen[1::2]), np.zeros(len(formats))
        for own, other in (halves, halves[::-1]):
            if not (own and formats):
                continue
            centre, factors = self._channels(other or own)
            centre = centre * (centre_rows in rules)
            factors = factors if balance_channels in rules else np.ones_like(factors)
            rows, columns = (
                _Lines(*map(np.concatenate, zip(*(x[i] for x in own), strict=True)))
                for i in (1, 2)
            )
            turn = _rotation(rotate_channels in rules)
            m, s = centre[rows.matrix], factors[rows.matrix]
            x, by_x = turn((rows.elements - m) * s), rows.gradients / s
            m, s = centre[columns.matrix], factors[columns.matrix]
            w, by_w = (
                turn(columns.elements / s),
                columns.gradients - columns.offsets * m,
            )
            sizes = [np.square(g, dtype=np.float64).sum(1) for g in (by_x, by_w * s)]
            found += [
                each.row_noise(x) @ sizes[0] + each.column_noise(w) @ sizes[1]
                for each in formats
            ]
        return [*np.nan_to_num(found / runs, nan=np.inf).tolist()]


def _rotation(is_used: bool) -> Callable[[Array], Array]:
    """It keeps lengths, so the gradients need not turn with it."""

    def turn(x: Array) -> Array:
        block = block_for(x.shape[1]) if is_used else 1
        turned = x.reshape(-1, block) @ (sylvester(block) / np.float32(block**0.5))
        return np.asarray(turned.reshape(x.shape))

    return turn
