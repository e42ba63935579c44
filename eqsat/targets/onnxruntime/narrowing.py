"""Products in int8, from standard ops that ONNX Runtime joins into its own kernel.

Each row is scaled by itself. All is spelled alike for operands of any rank.
"""

from __future__ import annotations

import numpy as np

from eqsat.errors import require
from eqsat.extract.work import Work, count, multiplications, nbytes
from eqsat.formats.onnx.emitter import SPELLINGS, Emitter
from eqsat.ir.types import F32, Array, Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import array_of
from eqsat.ops.outliers import hadamard, sylvester
from eqsat.ops.products import matmul
from eqsat.ops.reductions import reduce
from eqsat.targets.narrowing import Narrow, Narrowing
from eqsat.targets.onnxruntime.costs import ONNXRUNTIME

_MOST = 127
#: So many products of two bytes have a sum that fits in 32 bits.
_LONGEST = (1 << 31) // (255 * _MOST)
#: The time of a product in bytes over one in f32, on a CPU with no instruction for it.
_SHARE = 0.55
_REDUCTIONS = {"ReduceMax": ew.maximum, "ReduceMin": ew.minimum, "ReduceSum": ew.add}


@op
def along_rows(x: Value, op_type: str) -> Type:
    return x.type.with_shape((*x.shape[:-1], 1))


@along_rows.define
def _(x: Value, op_type: str) -> Value:
    return reduce(x, _REDUCTIONS[op_type], [x.rank - 1])


@op
def in_bytes(x: Value, w: Value) -> Type:
    """A product with both operands rounded. The elements of x lie within 127."""
    return matmul(x, w).type


in_bytes.declare(Trait.SUMS | Trait.PRODUCT)


@in_bytes.define
def _(x: Value, w: Value) -> Value:
    return matmul(x, w)


def _steps(columns: Array) -> Array:
    """Without VNNI, two neighbours' products meet in 16 bits, and must not saturate."""
    pairs = columns[:, :-1:2] + columns[:, 1::2]
    return np.maximum(*(np.abs(x).max(-1, initial=0) for x in (columns, pairs))) / _MOST  # type: ignore[no-any-return]


@SPELLINGS.of(along_rows)
def _along_rows(e: Emitter, v: Value) -> str:
    if e.opset >= (13 if v.op_type == "ReduceSum" else 18):
        return e(v.op_type, *v.args, [-1])
    return e(v.op_type, *v.args, axes=[-1])


@SPELLINGS.of(hadamard)
def _rotated(e: Emitter, v: Value) -> str:
    runs = e("Reshape", *v.args, [-1, v.block])
    return e("Reshape", e("MatMul", runs, sylvester(v.block)), e("Shape", *v.args))


@SPELLINGS.of(in_bytes)
def _in_bytes(e: Emitter, v: Value) -> str:
    if e.is_trial:
        return ""
    x, w = v.args[0], array_of(v.args[1])
    steps = _steps(w.T).astype(np.float32)
    steps = np.where(steps > 0, steps, np.float32(1))
    whole, unit = np.rint(w / steps).astype(np.int8), np.ones((), np.float32)
    middle = np.array(128, np.uint8)
    rows = e("DequantizeLinear", e("QuantizeLinear", x, unit, middle), unit, middle)
    if e.opset >= 13:
        zeros = np.zeros(steps.shape, np.int8)
        return e("MatMul", rows, e("DequantizeLinear", whole, steps, zeros, axis=1))
    columns = e("DequantizeLinear", whole, unit, np.zeros((), np.int8))
    return e("Mul", e("MatMul", rows, columns), steps)


@ONNXRUNTIME.of(along_rows)
def _reading(v: Value) -> Work:
    return {"op": 2, "byte": nbytes(v.args[0])}


@ONNXRUNTIME.of(hadamard)
def _rotating(v: Value) -> Work:
    return {"op": 3, "byte": 2 * nbytes(v), "multiply": count(v) * v.block}


@ONNXRUNTIME.of(in_bytes)
def _multiplying(v: Value) -> Work:
    x, w = v.args
    return {
        "op": 4,
        "byte": 2 * nbytes(x) + nbytes(v),
        "multiply": _SHARE * multiplications(matmul(x, w)),
        "weight byte": count(w),
    }


def _product(x: Value, w: Value) -> Value:
    require(w.rank == 2 and int(w.shape[0]) <= _LONGEST, "its sums could overflow")
    high, low = along_rows(x, "ReduceMax"), along_rows(x, "ReduceMin")
    step = ew.maximum(ew.maximum(high, -low) / _MOST, float(F32.limits.tiny))
    scaled = x / step
    # The runtime's maximum and its rounding pass over a NaN, and its sum does not.
    return in_bytes(scaled, w) * (step + along_rows(scaled, "ReduceSum") * 0)


def _noise(steps: Array) -> Array:
    return np.asarray(np.square(steps, dtype=np.float64) / 12)


_INT8 = Narrow(
    "int8",
    _product,
    lambda x: _noise(np.abs(x).max(-1) / _MOST),
    lambda w: _noise(_steps(w)),
)
NARROWING = Narrowing(lambda: [_INT8])
