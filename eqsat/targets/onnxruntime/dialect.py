"""The spellings that suit ONNX Runtime."""

from __future__ import annotations

from dataclasses import replace

from eqsat.extract.work import sizes
from eqsat.formats.onnx.dialect import ONNX
from eqsat.ir.value import Value
from eqsat.ops.movement import concat, reshape, slice_axis
from eqsat.ops.products import matmul

#: More products than this stay one node, which keeps the graph small.
_MOST_PRODUCTS = 64


def _lower(v: Value) -> Value:
    if ONNX.lower(v) is not v or v.op is not matmul:
        return ONNX.lower(v)
    a, b = v.args
    if b.rank == 3 and b.is_constant and 0 < int(b.shape[0]) <= _MOST_PRODUCTS:
        # The runtime packs one matrix of weights when it loads, but a batch in each run.
        # That takes longer than splitting the rows, where the weights far outnumber them.
        rows, inner, columns = sizes([a.shape[1], *b.shape[1:]])
        if inner * columns > 2 * rows * (inner + columns):
            return concat([_product(a, b, i) for i in range(int(b.shape[0]))], 0)
    return v


def _product(a: Value, b: Value, i: int) -> Value:
    left, right = (reshape(slice_axis(x, 0, i, 1), x.shape[1:]) for x in (a, b))
    product = matmul(left, right)
    return reshape(product, (1, *product.shape))


DIALECT = replace(ONNX, lower=_lower)
