"""The ops of attention that `compile` has loops of its own for."""

from __future__ import annotations

import functools

from eqsat.egraph.rule import matching, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.sizes import Shape
from eqsat.ir.types import F32
from eqsat.ir.value import Value
from eqsat.ops.movement import reshape, transpose
from eqsat.ops.products import matmul
from eqsat.ops.sampling import Source
from eqsat.rules import attention
from eqsat.targets.iree.ops import attend, dot_rows

x, y = variables("x y")


def _attended(x: Value, y: Value, axis: int, to: Shape, safe: bool) -> Value:
    require(x.element is F32, "it is not on f32")
    require(
        axis == x.rank - 1 and to[-1] == x.shape[-1],
        "the softmax is not along the rows of the matrix",
    )
    scores, values = (reshape(x, (1, *to)[-3:]), reshape(y, (1, *y.shape)[-3:]))
    return reshape(attend(scores, values, safe), (*to[:-1], y.shape[-1]))


_matching = functools.partial(matching, name="iree-attend", error=4)


@_matching(attention.divide_last)
def attend_rows(x: Value, y: Value, axis: int) -> Value:
    """A softmax and its product with the values are one op, which stores no scores."""
    return _attended(x, y, axis, x.shape, safe=False)


@_matching(attention.divide_heads_last)
def attend_heads(x: Value, y: Value, axis: int, to: Shape) -> Value:
    return _attended(x, y, axis, to, safe=False)


@_matching(attention.divide_safely_last)
def attend_safe_rows(x: Value, y: Value, axis: int, axes: Shape) -> Value:
    require(axes == (axis,), "the check is along another axis")
    return _attended(x, y, axis, x.shape, safe=True)


@_matching(attention.divide_heads_safely_last)
def attend_safe_heads(x: Value, y: Value, axis: int, axes: Shape, to: Shape) -> Value:
    require(axes == (axis,), "the check is along another axis")
    return _attended(x, y, axis, to, safe=True)


def _scores(s: Source) -> Value:
    batch, rows, inner, keys = (1 + n for n in s.shape(4))
    turned = transpose(s.input([batch, keys, inner], F32), (0, 2, 1))
    return matmul(s.input([batch, rows, inner], F32), turned)


@sampled_by(_scores)
@rule(matmul(x, transpose(y, (0, 2, 1))), error=2)
def iree_dot_rows(x: Value, y: Value) -> Value:
    """A product with a transpose reads its operand row by row, where that lies."""
    require(x.element is F32 and not y.is_constant, "it is not on keys of f32")
    return dot_rows(x, y)
