"""Products with constant weights, in the formats that lose nothing of their operands."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eqsat.egraph.rule import Rule, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.types import BF16, F32, Element
from eqsat.ir.value import Value
from eqsat.ops.constants import constant
from eqsat.ops.products import matmul
from eqsat.ops.sampling import Source
from eqsat.targets.cpu.halves import half_for
from eqsat.targets.cpu.kernels.exact import HALVES, PAIRED
from eqsat.targets.cpu.ops import matmul_in

x, w = variables("x w")
#: With more rows than this, the time of a product is not that of reading its weights.
_FEW_ROWS = 32


def _weights_of(element: Element) -> Callable[[Rule], Rule]:
    def sample(s: Source) -> Value:
        inner, columns = 64 + 2 * s.below(9), 16 + s.below(9)
        drawn = np.random.default_rng(s.below(99)).standard_normal((inner, columns))
        weights = constant(drawn.astype(element.dtype), F32)
        return matmul(s.input([s.size(), inner], F32), weights)

    return sampled_by(sample)


@_weights_of(F32)
@rule(matmul(x, w), error=16, late=True)
def cpu_paired(x: Value, w: Value) -> Value:
    """`a * b + c * d` is `(a + d) * (c + b)`, less `a * c` and `b * d`.

    Those two are summed once for each row and each column. So a CPU's adders do some of
    the work of its multipliers.
    """
    require(w.is_constant and x.element is F32, "the weights are no constant of f32")
    require(int(w.shape[-2]) >= 64, "its sums are too short")
    return matmul_in(x, w, PAIRED)


@_weights_of(BF16)
@rule(matmul(x, w))
def cpu_half_weights(x: Value, w: Value) -> Value:
    """Weights that are exact in bf16 or f16 are held so, and arrive in half the time."""
    require(w.is_constant and x.element is F32, "the weights are no constant of f32")
    rows = x.shape[-2]
    require(not isinstance(rows, int) or rows <= _FEW_ROWS, "it has many rows")
    require(int(w.shape[-2]) >= 64 and not w.shape[-2] % 2, "its sums are short or odd")
    half = half_for(w)
    require(half, "the weights need more than 16 bits")
    assert half
    return matmul_in(x, w, HALVES[half])
