"""Matrix products."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence

from eqsat.errors import require
from eqsat.formats.onnx.lift.call import LIFTS, Call, of_one_rank, require_wide
from eqsat.formats.onnx.lift.whole import on_integers
from eqsat.ir.sizes import Dim, product
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.products import matmul
from eqsat.ops.reductions import reduce


def _by_column(scales: Value, rank: int) -> Value:
    return mv.along(scales, rank - 1, rank)


@LIFTS.of("MatMul")
def multiplied(n: Call, a: Value, b: Value) -> Value:
    require(a.rank and b.rank, "an operand is a scalar")
    n.stays_if(1 in (a.rank, b.rank))
    if b.rank == 1:
        column = multiplied(n, a, mv.reshape(b, (*b.shape, 1)))
        return mv.reshape(column, column.shape[:-1])
    k, columns = n.conditions.same(a.shape[-1], b.shape[-2]), b.shape[-1]
    if b.rank == 2:
        bare = functools.partial(multiplied, n)
        if n.is_compiled and (found := on_integers(bare, a, b, [0], _by_column)):
            return found
        rows = mv.reshape(a, (product(a.shape[:-1]), k))
        found = matmul(rows, mv.assume(b, (k, columns)))
        return mv.reshape(found, (*a.shape[:-1], columns))
    m, (a, b) = a.shape[-2:-1], of_one_rank(a, b)
    batch = n.conditions.common([a.shape[:-2], b.shape[:-2]])

    def stacked(x: Value, *sizes: Dim) -> Value:
        x = mv.assume(x, (*x.shape[:-2], *sizes))
        x = mv.broadcast(n.conditions.stretched(x, (*batch, *sizes)), (*batch, *sizes))
        return mv.reshape(x, (product(batch), *sizes))

    found = matmul(stacked(a, a.shape[-2], k), stacked(b, k, columns))
    return mv.reshape(found, (*batch, *m, columns))


@LIFTS.of("Gemm")
def _gemm(n: Call, a: Value, b: Value, c: Value | None = None) -> Value:
    require_wide(a)
    a, b = (
        mv.transpose(x, (1, 0) if n(flag, 0) else (0, 1))
        for x, flag in ((a, "transA"), (b, "transB"))
    )
    found, alpha, beta = multiplied(n, a, b), n("alpha", 1), n("beta", 1)
    found = found if alpha == 1 else ew.mul(found, alpha)
    if c is None or beta == 0:
        return found
    return ew.add(found, n.within(found, c if beta == 1 else ew.mul(c, beta)))


def _labels(equation: str, xs: Sequence[Value]) -> tuple[list[str], str]:
    """Of each operand's axes and of the result's. Digits stand for an ellipsis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    pairs = list(zip(left.split(","), xs, strict=True))
    extra = [x.rank + 3 - len(own) if "..." in own else 0 for own, x in pairs]
    rest = string.digits[: max(extra)]
    labels = [
        own.replace("...", rest[len(rest) - count :])
        for (own, _), count in zip(pairs, extra, strict=True)
    ]
    once = sorted(c for c in left if c.isalpha() and left.count(c) == 1)
    result = result.replace("...", rest) if arrow else rest + "".join(once)
    for own, x in zip(labels, xs, strict=True):
        require(len(own) == len(set(own)) == x.rank, "it takes a diagonal")
    return labels, result


def _arranged(x: Value, own: str, wanted: Sequence[str]) -> Value:
    """With an axis for each wanted label, and summed over those that are not."""
    if summed := [i for i, label in enumerate(own) if label not in wanted]:
        x = reduce(x, ew.add, summed)
    order = [own.index(label) for label in wanted if label in own]
    shape = [x.shape[own.index(label)] if label in own else 1 for label in wanted]
    return mv.reshape(mv.transpose(x, [*order, *summed]), shape)


@LIFTS.of("Einsum")
def _einsum(n: Call, *xs: Value) -> Value:
    labels, result = _labels(n("equation"), xs)
    a, own = xs[0], labels[0]
    for i, (b, other) in enumerate(zip(xs[1:], labels[1:], strict=True), 2):
        later = result + "".join(labels[i:])
        batch, inner = (
            [c for c in own if c in other and (c in later) == stays]
            for stays in (True, False)
        )
        rows = [c for c in own if c in later and c not in other]
        columns = [c for c in other if c in later and c not in own]
        order = "".join([*batch, *rows, *inner, *columns])
        a, b = n.together(_arranged(a, own, order), _arranged(b, other, order))
        sizes = dict(zip(order, mv.broadcast_shape([a.shape, b.shape]), strict=True))
        matrices = []
        for x, parts in ((a, (batch, rows, inner)), (b, (batch, inner, columns))):
            whole = [sizes[c] if any(c in p for p in parts) else 1 for c in order]
            shape = [product([sizes[c] for c in part]) for part in parts]
            matrices.append(mv.reshape(mv.broadcast(x, whole), shape))
        own = "".join([*batch, *rows, *columns])
        a = mv.reshape(matmul(matrices[0], matrices[1]), [sizes[c] for c in own])
    require(len(set(result) & set(own)) == len(result), "a label is unknown")
    return _arranged(a, own, result)
