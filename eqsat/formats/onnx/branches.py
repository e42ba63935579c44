"""A choice at run time between two forms of a value, as `If`."""

from __future__ import annotations

import numpy as np

from eqsat.formats.onnx.emitter import SPELLINGS, Emitter
from eqsat.ir.value import Value
from eqsat.ops.containment import if_finite, sum_all, sum_squares


@SPELLINGS.of(sum_all)
def _sum_all(e: Emitter, v: Value) -> str:
    return e("ReduceSum", *v.args, keepdims=0)


@SPELLINGS.of(sum_squares)
def _sum_squares(e: Emitter, v: Value) -> str:
    if e.opset >= 18:
        return e("ReduceSumSquare", *v.args, [v.rank - 1])
    return e("ReduceSumSquare", *v.args, axes=[v.rank - 1])


@SPELLINGS.of(if_finite)
def _if_finite(e: Emitter, v: Value) -> str:
    probe, fast, x, w, bias = v.args
    return e(
        "If",
        e("Less", e("Abs", probe), np.array(np.inf, np.float32)),
        then_branch=e.branch(fast, [fast]),
        else_branch=e.branch(v.kind(x, w, bias, v.window), [x, w, bias]),
    )
