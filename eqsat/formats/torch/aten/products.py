"""Matrix products and attention. Narrow floats are multiplied in f32."""

from __future__ import annotations

import math
from typing import Any

from eqsat.errors import require
from eqsat.formats.graph.lookups import counting
from eqsat.formats.torch.aten.call import Call, Operand, count, lifts
from eqsat.ir.sizes import Shape, product
from eqsat.ir.types import I1
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.products import matmul
from eqsat.ops.reductions import safe_softmax


@lifts("mm bmm")
def _product(n: Call, a: Value, b: Value) -> Value:
    pairs = zip((*a.shape[:-2], a.shape[-1]), b.shape[:-1], strict=True)
    *batch, inner = (n.conditions.same(*pair) for pair in pairs)
    left = mv.assume(n.wide(a), (*batch, a.shape[-2], inner))
    return matmul(left, mv.assume(n.wide(b), (*batch, inner, b.shape[-1])))


@lifts("addmm baddbmm")
def _product_and_sum(
    n: Call, c: Value, a: Value, b: Value, beta: Operand, alpha: Operand
) -> Value:
    found = _product(n, a, b)
    found = found if alpha == 1 else ew.mul(*n.together(found, n.wide(alpha)))
    if beta == 0:  # even a NaN in c is then left out
        return found
    c = n.wide(c) if beta == 1 else ew.mul(*n.operands(c, beta))
    return ew.add(*n.together(found, c))


def _stacked(n: Call, x: Value, batch: Shape, shares: bool = False) -> Value:
    """One matrix for each head. Where heads share one, it is repeated."""
    if shares and x.shape[-3] != batch[-1]:
        *before, heads, rows, columns = x.shape
        times = batch[-1] // heads
        x = mv.reshape(x, (*before, heads, 1, rows, columns))
        x = mv.broadcast(x, (*before, heads, times, rows, columns))
        x = mv.reshape(x, (*before, heads * times, rows, columns))
    whole = n.expanded(n.wide(x), (*batch, *x.shape[-2:]))
    return mv.reshape(whole, (product(batch), *x.shape[-2:]))


@lifts("scaled_dot_product_attention")
def _attention(
    n: Call, queries: Value, keys: Value, values: Value, mask: Value | None, *rest: Any
) -> Value:
    (dropout, is_causal, scale, shares), (*listed, rows, width) = rest, n.shape
    require(not dropout, "it is random")
    batch, length = tuple(listed), n.conditions.same(keys.shape[-2], values.shape[-2])
    q = n.wide(queries)
    if scale is None and not isinstance(q.shape[-1], int):
        q *= ew.rsqrt(count(q.shape[-1], q))
    else:
        q *= 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    turned = mv.transpose(_stacked(n, keys, batch, shares), (0, 2, 1))
    inner = n.conditions.same(q.shape[-1], keys.shape[-1])
    products = matmul(
        mv.assume(_stacked(n, q, batch), (product(batch), rows, inner)),
        mv.assume(turned, (product(batch), inner, length)),
    )
    scores = mv.reshape(products, (*batch, rows, length))
    causal = ew.greater_equal(counting(rows, 0, 2), counting(length, 1, 2))
    for each in filter(None, (causal if is_causal else None, mask)):
        if each.element is I1:
            zero = mv.full([1] * each.rank, 0, scores.element)
            each = ew.select(each, zero, -math.inf)
        scores = ew.add(*n.together(scores, ew.cast(each, scores.element)))
    weights = mv.reshape(safe_softmax(scores, scores.rank - 1), products.shape)
    values = mv.assume(
        _stacked(n, values, batch, shares), (product(batch), length, width)
    )
    return mv.reshape(matmul(weights, values), n.shape)
