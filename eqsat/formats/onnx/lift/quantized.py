"""Quantized tensors, and products of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import helper

from eqsat.errors import require
from eqsat.formats.onnx.lift.call import LIFTS, Call, axis_of, ranked
from eqsat.formats.onnx.lift.images import convolution
from eqsat.formats.onnx.lift.products import multiplied
from eqsat.ir.types import F32, I32
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import constant, is_zero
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


def _centred(n: Call, x: Value, zero: Value | None) -> Value:
    x = ew.cast(x, I32)
    if not zero or is_zero(zero):
        return x
    return x - n.within(x, ranked(ew.cast(zero, I32), x.rank))


def _saturated(x: Value, type_: int) -> Value:
    """On the runtime, a NaN becomes the lowest integer."""
    limits = np.iinfo(helper.tensor_dtype_to_np_dtype(type_))
    raised = ew.select(ew.greater(x, limits.min), x, limits.min)
    return ew.select(ew.greater(limits.max, raised), raised, limits.max)


def _rounded(n: Call, x: Value, zero: Value | None) -> Value:
    found = ew.round_even(x) + ew.cast(zero, F32) if zero else ew.round_even(x)
    return ew.cast(_saturated(found, n.result_type), I32)


@LIFTS.of("QuantizeLinear")
def _quantize(n: Call, x: Value, scale: Value, zero: Value | None = None) -> Value:
    require(x.element is F32, "it is not on floats")
    n.unread -= {"saturate", "output_dtype"}
    return _rounded(n, x / _against(n, x, scale), zero and _against(n, x, zero))


@LIFTS.of("DequantizeLinear")
def _dequantize(n: Call, x: Value, scale: Value, zero: Value | None = None) -> Value:
    n.unread.discard("output_dtype")
    whole = _centred(n, x, zero and _against(n, x, zero))
    return ew.cast(whole, scale.element) * _against(n, x, scale)


@LIFTS.of("DynamicQuantizeLinear")
def _quantize_by_range(n: Call, x: Value) -> list[Value]:
    low, high = (
        op(reduce(x, op, range(x.rank)) if x.rank else x, 0)
        for op in (ew.minimum, ew.maximum)
    )
    scale = ew.select(ew.equal(high, low), 1, (high - low) / 255)
    zero = ew.round_even(_saturated(-low / scale, n.result_type))
    return [_rounded(n, x / scale, zero), mv.reshape(scale, ()), mv.reshape(zero, ())]


@LIFTS.of("MatMulInteger")
def _integer_product(
    n: Call,
    a: Value,
    b: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
) -> Value:
    require(not a_zero or a_zero.type.size == 1, "each row has a zero point")
    return multiplied(n, _centred(n, a, a_zero), _centred(n, b, b_zero))


@LIFTS.of("ConvInteger")
def _integer_convolution(
    n: Call,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    n.stays_if(True)
    require(not x_zero or x_zero.type.size == 1, "each channel has a zero point")
    filters = _centred(n, w, w_zero and mv.along(w_zero, 0, w.rank))
    return convolution(n, _centred(n, x, x_zero), filters, bias)


def _requantized(
    n: Call, sums: Value, scales: Sequence[Value], zero: Value, axis: int
) -> Value:
    """`scales` are of both operands and the result. The weights' lie along an axis."""
    left, right, result = scales
    is_plain = all(x.type.size == 1 for x in (left, result, zero)) and right.rank <= 1
    require(is_plain and right.element is F32, "its scales vary along other axes")
    left, result, zero = (mv.reshape(x, [1] * sums.rank) for x in (left, result, zero))
    factor = left * n.within(sums, mv.along(right, axis, sums.rank)) / result
    return _rounded(n, ew.cast(sums, F32) * factor, zero)


@LIFTS.of("QLinearMatMul")
def _quantized_product(n: Call, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    n.stays_if(True)
    require(min(a.rank, b.rank) > 1, "an operand is a vector")
    sums = _integer_product(n, a, b, a_zero, b_zero)
    return _requantized(n, sums, [a_scale, b_scale, scale], zero, sums.rank - 1)


@LIFTS.of("QLinearConv")
def _quantized_convolution(n: Call, *operands: Value) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    sums = _integer_convolution(n, x, w, x_zero, w_zero, *bias)
    return _requantized(n, sums, [x_scale, w_scale, scale], zero, 1)


def _unpacked(x: Value, bits: int, rows: int) -> Value:
    """The numbers in each row of bytes. The first of a byte has its lowest bits."""
    places = mv.along(constant(range(0, 8, bits), x.element), 2, 3)
    parts = ew.shift_right(mv.reshape(x, (rows, x.type.size // rows, 1)), places)
    return mv.reshape(ew.and_(parts, (1 << bits) - 1), (rows, parts.type.size // rows))


@LIFTS.of("com.microsoft.MatMulNBits")
def _blockwise_product(
    n: Call,
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
) -> Value:
    n.stays_if(True)
    n.unread.discard("accuracy_level")  # it only allows the runtime to round
    inner, columns, bits, block = n("K"), n("N"), n("bits", 4), n("block_size")
    is_known = all(x.is_constant for x in (b, scales, zeros) if x)
    require(is_known and not groups and bits in (2, 4, 8), "its weights are unusual")
    blocks = -(-inner // block)
    whole = mv.reshape(_unpacked(b, bits, columns), (columns, blocks, block))
    if zeros:
        require(zeros.element.is_integer, "its zero points are floats")
        zeros = mv.slice_axis(_unpacked(zeros, bits, columns), 1, 0, blocks)
    whole -= mv.reshape(zeros, (columns, blocks, 1)) if zeros else 1 << bits - 1
    weights = ew.cast(whole, F32) * mv.reshape(scales, (columns, blocks, 1))
    weights = mv.slice_axis(mv.reshape(weights, (columns, blocks * block)), 1, 0, inner)
    found = multiplied(n, a, mv.transpose(weights, (1, 0)))
    return found + n.within(found, bias) if bias else found
