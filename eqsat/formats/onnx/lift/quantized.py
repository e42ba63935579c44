"""Quantized tensors, and products of them."""

from __future__ import annotations

import numpy as np
from onnx import helper

from eqsat.errors import require
from eqsat.formats.onnx.lift.call import LIFTS, Call, axis_of, ranked
from eqsat.formats.onnx.lift.products import multiplied
from eqsat.ir.types import F32, I32
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.reductions import reduce


def _against(n: Call, x: Value, parameter: Value) -> Value:
    """A scale or a zero point, for the whole tensor or along an axis."""
    axis = n("axis", 1)
    require(not n("block_size", 0) and parameter.rank <= 1, "it has blocks")
    if parameter.type.size == 1:
        return mv.reshape(parameter, [1] * x.rank)
    axis = axis_of(axis, x.rank)
    n.conditions.same(parameter.shape[0], x.shape[axis])
    return mv.along(mv.assume(parameter, [x.shape[axis]]), axis, x.rank)


def _saturated(x: Value, type_: int) -> Value:
    """On the runtime, a NaN becomes the lowest integer."""
    limits = np.iinfo(helper.tensor_dtype_to_np_dtype(type_))
    return ew.select(ew.greater(x, limits.min), ew.minimum(x, limits.max), limits.min)


@LIFTS.of("QuantizeLinear")
def _quantize(n: Call, x: Value, scale: Value, zero: Value | None = None) -> Value:
    require(x.element is F32, "it is not on floats")
    n.unread -= {"saturate", "output_dtype"}
    found = ew.round_even(x / _against(n, x, scale))
    found = found + ew.cast(_against(n, x, zero), F32) if zero else found
    return _saturated(found, n.result_type)


@LIFTS.of("DequantizeLinear")
def _dequantize(n: Call, x: Value, scale: Value, zero: Value | None = None) -> Value:
    n.unread.discard("output_dtype")
    x = ew.cast(x, I32)
    x = x - ew.cast(_against(n, x, zero), I32) if zero else x
    return ew.cast(x, scale.element) * _against(n, x, scale)


@LIFTS.of("DynamicQuantizeLinear")
def _quantize_by_range(n: Call, x: Value) -> list[Value]:
    low, high = (
        op(reduce(x, op, range(x.rank)) if x.rank else x, 0)
        for op in (ew.minimum, ew.maximum)
    )
    scale = ew.select(ew.equal(high, low), 1, (high - low) / 255)
    zero = ew.round_even(_saturated(-low / scale, n.result_type))
    found = _saturated(ew.round_even(x / scale) + zero, n.result_type)
    return [found, mv.reshape(scale, ()), mv.reshape(zero, ())]


@LIFTS.of("MatMulInteger")
def _integer_product(
    n: Call,
    a: Value,
    b: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
) -> Value:
    require(not a_zero or a_zero.type.size == 1, "each row has a zero point")

    def centred(x: Value, zero: Value | None) -> Value:
        x = ew.cast(x, I32)
        return x - n.within(x, ranked(ew.cast(zero, I32), x.rank)) if zero else x

    return multiplied(n, centred(a, a_zero), centred(b, b_zero))
