"""Attention on IREE: in `compile`'s own loops, or in whole vectors for IREE's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from eqsat.egraph.rule import Rule, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.sizes import Shape, static
from eqsat.ir.types import F32
from eqsat.ir.value import Value
from eqsat.ops.arithmetic import add
from eqsat.ops.constants import constant
from eqsat.ops.movement import along, pad_or_crop, reshape, slice_, transpose
from eqsat.ops.products import Pair, matmul
from eqsat.ops.sampling import Source
from eqsat.rules.attention import attention_rules, divided_last, on_attention
from eqsat.targets.iree.ops import (
    LANES,
    ROWS,
    attend,
    attend_without_nan,
    cleared_softmax,
    dot_rows,
    lengthened,
)

x, y, mask, to, extra = variables("x y mask to extra")


def _zero_padded(x: Value, rows: int, columns: int) -> Value:
    return pad_or_crop(x, 0, [0] * x.rank, [*[0] * (x.rank - 2), rows, columns])


def _grown(shape: Shape, extra: Pair) -> Shape:
    return (*shape[:-2], shape[-2] + extra[0], shape[-1] + extra[1])


def _as_batch(
    x: Value, y: Value, to: Shape, whole: Callable[[Value, Value], Value]
) -> Value:
    require(x.element is F32, "it is not on f32")
    scores, values = (reshape(x, (1, *to)[-3:]), reshape(y, (1, *y.shape)[-3:]))
    return reshape(whole(scores, values), (*to[:-1], y.shape[-1]))


def _attended(x: Value, y: Value, to: Shape, safe: bool) -> Value:
    """A softmax and its product with the values are one op, which stores no scores."""
    return _as_batch(x, y, to, functools.partial(attend, safe=safe))


def _in_whole_rows(x: Value, y: Value, to: Shape, safe: bool) -> Value:
    """Attention is a corner of one whose scores fill whole vectors."""
    # IREE masks every load and store of another softmax, which makes it several times
    # slower. Its matmuls are padded anyway, so a row that ends in -inf costs little more.
    require(x.element is F32 and x.rank > 1, "it is not on matrices of f32")
    require(to[-2:] == x.shape[-2:], "the reshape cuts its matrices")
    rows, columns = static(x.shape[-2:])
    require(rows and columns % LANES, "its rows fill whole vectors")
    extra = -rows % ROWS * (rows > ROWS), -columns % LANES
    values = _zero_padded(y, extra[1], 0)
    whole = divided_last(lengthened(x, extra), values, _grown(to, extra), safe)
    return slice_(whole, [0] * y.rank, (*to[:-1], y.shape[-1]))


MADE = [
    *on_attention("iree-attend", _attended),
    *attention_rules(
        "iree-attend",
        lambda x, axis, _: cleared_softmax(x, axis),
        functools.partial(_as_batch, whole=attend_without_nan),
        _attended,
    ),
    *on_attention("iree-whole-rows", _in_whole_rows),
]


def _scores(x: Value, y: Value, to: Shape, extra: Pair) -> Value:
    require(to[-2:] == matmul(x, y).shape[-2:], "the reshape cuts its matrices")
    product = matmul(_zero_padded(x, extra[0], 0), _zero_padded(y, 0, extra[1]))
    scores = reshape(product, _grown(to, extra))
    for i, more in enumerate(extra, scores.rank - 2):
        if more:
            ends = np.repeat([-0.0, -math.inf], [int(to[i]), more])
            scores = add(scores, along(constant(ends, F32), i, scores.rank))
    return scores


def _sampled(make: Callable[[Source, Value], Value]) -> Callable[[Rule], Rule]:
    def sample(s: Source) -> Value:
        batch, rows, inner, columns = s.shape(4)
        product = matmul(
            s.input([batch, rows, inner], F32), s.operand([batch, inner, columns], F32)
        )
        return lengthened(make(s, product), (s.below(3), 1 + s.below(3)))

    return sampled_by(sample)


@_sampled(lambda _, product: product)
@rule(lengthened(matmul(x, y), extra), name="iree-whole-rows", error=2)
def lengthen_product(x: Value, y: Value, extra: Pair) -> Value:
    return _scores(x, y, matmul(x, y).shape, extra)


@_sampled(lambda _, product: reshape(product, (1, *product.shape)))
@rule(lengthened(reshape(matmul(x, y), to), extra), name="iree-whole-rows", error=2)
def lengthen_heads(x: Value, y: Value, to: Shape, extra: Pair) -> Value:
    return _scores(x, y, to, extra)


@_sampled(lambda s, product: add(product, s.operand(s.against(product.shape), F32)))
@rule(lengthened(add(x, mask), extra), name="iree-whole-rows", error=0)
def lengthen_masked(x: Value, mask: Value, extra: Pair) -> Value:
    require(add(x, mask).shape == x.shape, "the scores are broadcast")
    more = (
        n * (a == b)
        for n, a, b in zip(extra, mask.shape[-2:], x.shape[-2:], strict=True)
    )
    return add(lengthened(x, extra), _zero_padded(mask, *more))


def _with_keys(s: Source) -> Value:
    batch, rows, inner, keys = (1 + n for n in s.shape(4))
    turned = transpose(s.input([batch, keys, inner], F32), (0, 2, 1))
    return matmul(s.input([batch, rows, inner], F32), turned)


@sampled_by(_with_keys)
@rule(matmul(x, transpose(y, (0, 2, 1))), error=2)
def iree_dot_rows(x: Value, y: Value) -> Value:
    """A product with a transpose reads its operand row by row, where that lies."""
    require(x.element is F32 and not y.is_constant, "it is not on keys of f32")
    return dot_rows(x, y)
