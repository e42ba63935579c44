"""Equal forms of a product whose operands lose less when they are rounded to few bits.

They take the products that a budget has surveyed, so no other search meets them.
"""

from __future__ import annotations

import numpy as np

from eqsat.egraph.rule import rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.types import F32
from eqsat.ir.value import Value
from eqsat.ops.constants import constant, is_finite, is_float_zero, splat_of
from eqsat.ops.movement import full, transpose
from eqsat.ops.outliers import block_for, hadamard, surveyed
from eqsat.ops.products import matmul
from eqsat.ops.sampling import Source

x, m, s, w = variables("x m s w")
_PRODUCT = matmul(surveyed(x, m, s), w)


def _sample(source: Source) -> Value:
    rng = np.random.default_rng(source.below(99))
    batch, inner = [2] if source.one_in(3) else [], 16 * (1 + source.below(4))
    centre = rng.standard_normal((*batch, 1, inner))
    factors = np.exp(rng.standard_normal(centre.shape)) * np.sign(centre)
    weights = rng.standard_normal((*batch, inner, source.size()))
    rows = source.input([*batch, source.size(), inner], F32)
    known = (constant(each, F32) for each in (centre, factors))
    return matmul(surveyed(rows, *known), constant(weights, F32))


def _turned(matrix: Value) -> Value:
    *batch, rows, columns = range(matrix.rank)
    return transpose(matrix, (*batch, columns, rows))


@sampled_by(_sample)
@rule(_PRODUCT, error=64)
def centre_rows(x: Value, m: Value, s: Value, w: Value) -> Value:
    """`x @ W` is `(x - m) @ W + m @ W`. What all rows share then costs them no bits."""
    # The rounding goes by `m @ W`, even for a row that is far smaller than the mean.
    require(not is_float_zero(m), "the rows are centred")
    require(w.is_constant and is_finite(w), "the weights are no finite constant")
    return matmul(surveyed(x - m, full(m.shape, 0, m.element), s), w) + matmul(m, w)


@sampled_by(_sample)
@rule(_PRODUCT, error=4)
def balance_channels(x: Value, m: Value, s: Value, w: Value) -> Value:
    """`x @ W` is `(x * s) @ (W / s)`. The weights take a share of a channel's size."""
    require(splat_of(s) != 1, "the channels are even")
    require(is_finite(1 / s), "a factor is 0")
    require(w.is_constant and is_finite(w), "the weights are no finite constant")
    return matmul(surveyed(x * s, m * s, full(s.shape, 1, s.element)), w / _turned(s))


@sampled_by(_sample)
@rule(_PRODUCT, error=16)
def rotate_channels(x: Value, w: Value) -> Value:
    """`x @ W` is `(x @ H) @ (H @ W / n)` for Hadamard's H, which spreads an outlier."""
    require(w.is_constant and is_finite(w), "the weights are no finite constant")
    require((n := block_for(int(x.shape[-1]))) > 1, "no rotation divides a row")
    return matmul(hadamard(x, n), _turned(hadamard(_turned(w), n) * (1 / n)))
