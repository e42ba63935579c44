"""The meaning of TOSA's convolutions, pooling, reductions and transforms."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.scope import Scope, lifts, result_element
from eqsat.formats.mlir.tosa.legalize import REDUCTIONS
from eqsat.formats.mlir.tosa.lift_elementwise import (
    apply_scale,
    ignores_nan,
    larger,
    offset,
    saturated,
)
from eqsat.ir.sizes import static
from eqsat.ir.types import F32, I8, I32, I64, Element
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops.constants import constant, scalar, splat_of
from eqsat.ops.reductions import argmax, identity, pool, reduce, window_count


def _window(op: Operation) -> pr.Window:
    """The geometry of the last two spatial axes."""
    *_, top, bottom, left, right = op.attributes.get("pad") or op.attributes["out_pad"]
    dilations = op.attributes.get("dilation", (1, 1))[-2:]
    padding = (top, bottom), (left, right)
    return pr.Window(op.attributes["stride"][-2:], dilations, padding)


def _convolved(
    op: Operation, kind: Op[...], x: Value, w: Value, bias: Value, zero_points: pr.Pair
) -> Value:
    if op.attributes.get("local_bound"):
        return pr.direct(x, w, bias, kind, _window(op), zero_points)
    return kind(x, w, bias, _window(op), zero_points)


def _centered(x: Value, zero_point: Value, to: Element) -> tuple[Value, int]:
    """An operand and its zero point as a number; one known late is subtracted here."""
    if x.element.is_float:
        return x, 0
    if zero_point.is_constant:
        return x, splat_of(zero_point)
    return offset(ew.sub, ew.cast(x, to), zero_point), 0


def _operands(op: Operation, *operands: Value) -> tuple[Value, Value, Value, pr.Pair]:
    x, w, bias, x_zero, w_zero = operands
    to = result_element(op)
    (x, first), (w, second) = _centered(x, x_zero, to), _centered(w, w_zero, to)
    return x, w, mv.along(ew.cast(bias, to), 3, 4), (first, second)


@lifts(
    "tosa.conv2d", "tosa.transpose_conv2d", knows="acc_type dilation pad stride out_pad"
)
def _conv(_: Scope, op: Operation, *operands: Value) -> Value:
    x, w, bias, zero_points = _operands(op, *operands)
    kind = pr.conv if op.name == "tosa.conv2d" else pr.conv_transpose
    x = mv.assume(x, (*x.shape[:3], w.shape[3]))
    return _convolved(op, kind, x, w, bias, zero_points)


@lifts("tosa.depthwise_conv2d", knows="acc_type dilation pad stride")
def _depthwise(_: Scope, op: Operation, *operands: Value) -> Value:
    x, w, bias, zero_points = _operands(op, *operands)
    kh, kw, c, m = w.shape
    x, w = mv.assume(x, (*x.shape[:3], c)), mv.reshape(w, (kh, kw, c * m))
    if m == 1:
        return _convolved(op, pr.depthwise_conv, x, w, bias, zero_points)
    w = mv.reshape(mv.transpose(w, (2, 0, 1)), (c * m, kh, kw, 1))
    return _convolved(op, pr.grouped_conv, x, w, bias, zero_points)


@lifts("tosa.conv3d", knows="acc_type dilation pad stride")
def _conv3d(_: Scope, op: Operation, *operands: Value) -> Value:
    # The depth of the result joins the batch, and the filter's depth the channels.
    x, w, bias, zero_points = _operands(op, *operands)
    step, gap = op.attributes["stride"][0], op.attributes["dilation"][0]
    low, high = ((0, side, 0, 0, 0) for side in op.attributes["pad"][:2])
    x = mv.pad_or_crop(x, zero_points[0], low, high)
    (n, d, h, v, c), (f, kd, kh, kw, _) = x.shape, w.shape  # type: ignore[assignment]
    depth = window_count(d, kd, step, gap)
    planes = [mv.slice_axis(x, 1, i * gap, depth, step) for i in range(int(kd))]
    x = mv.reshape(mv.concat(planes, 4), (n * depth, h, v, kd * c))
    w = mv.reshape(mv.transpose(w, (0, 2, 3, 1, 4)), (f, kh, kw, kd * c))
    total = _convolved(op, pr.conv, x, w, bias, zero_points)
    return mv.reshape(total, (n, depth, *total.shape[1:]))


@lifts("tosa.matmul")
def _matmul(_: Scope, op: Operation, a: Value, b: Value, *zeros: Value) -> Value:
    to = result_element(op)
    (a, first), (b, second) = _centered(a, zeros[0], to), _centered(b, zeros[1], to)
    if first or second:
        a, b = pr.widened(a, first, to), pr.widened(b, second, to)
    b = mv.broadcast(b, (a.shape[0], *b.shape[1:])) if b.shape[0] == 1 else b
    return pr.matmul(a, mv.assume(b, (a.shape[0], a.shape[2], b.shape[2])), to)


def _pooled(op: Operation, x: Value, combine: Op[...]) -> Value:
    window = _window(op)
    x = pr.pad_image(x, window.padding, identity(combine, x.element))
    size = (1, *op.attributes["kernel"], 1)
    return pool(x, combine, size, (1, *window.strides, 1), (1, 1, 1, 1))


@lifts("tosa.max_pool2d", knows="kernel nan_mode pad stride")
def _max_pool(_: Scope, op: Operation, x: Value) -> Value:
    return _pooled(op, x, larger(op, x))


def _summed_in(x: Value) -> Value:
    """x in a type whose sums are not rounded or wrapped too early."""
    return x if x.element.bits >= 32 else ew.cast(x, F32 if x.element.is_float else I32)


@lifts("tosa.avg_pool2d", knows="acc_type kernel pad stride")
def _avg_pool(_: Scope, op: Operation, x: Value, before: Value, after: Value) -> Value:
    wide = _summed_in(x)
    # A pool's own padding is not counted.
    if any(op.attributes["pad"]):
        count = _pooled(op, mv.full((1, *x.shape[1:3], 1), 1, wide.element), ew.add)
    else:
        count = scalar(np.prod(op.attributes["kernel"]), wide)
    if x.element.is_float:
        return ew.cast(ew.div(_pooled(op, wide, ew.add), count), x.element)
    total = _pooled(op, offset(ew.sub, wide, before), ew.add)
    count = ew.cast(count, I64)
    below = ew.count_leading_zeros(ew.sub(count, scalar(1, count)))
    k = ew.sub(scalar(64, count), below)
    multiplier = ew.div(ew.shift_left(scalar((1 << 30) + 1, k), k), count)
    mean = apply_scale(total, multiplier, ew.add(k, scalar(30, k)), double=False)
    return saturated(offset(ew.add, mean, after), x.element)


_COMBINERS = {f"tosa.{name}": combine for combine, name in REDUCTIONS.items()}


@lifts(*(name for name in _COMBINERS if " " not in name), knows="axis nan_mode")
def _reduce(_: Scope, op: Operation, x: Value) -> Value:
    combine = _COMBINERS[op.name]
    if ignores_nan(op, x):
        combine = _COMBINERS.get(f"{op.name} IGNORE", combine)
    return reduce(x, combine, [op.attributes["axis"]]) if x.rank else x


@lifts("tosa.argmax", knows="axis nan_mode")
def _argmax(_: Scope, op: Operation, x: Value) -> Value:
    axis = op.attributes["axis"]
    if ignores_nan(op, x):
        x = ew.cast_unsigned(ew.equal(x, reduce(x, ew.max_number, [axis])), I8)
    position = ew.cast(argmax(x, axis), result_element(op))
    return mv.reshape(position, x.shape[:axis] + x.shape[axis + 1 :])


def _fourier(parts: Sequence[Value], count: int, sign: int) -> list[Value]:
    """The first `count` frequencies along the last axis, which moves to the middle."""
    n, rows, size = parts[0].shape
    turns = np.outer(np.arange(int(size)), np.arange(count)) % int(size) / int(size)
    cos, sin = (
        constant(np.round(wave(sign * 2 * np.pi * turns), 15), parts[0].element)
        for wave in (np.cos, np.sin)
    )
    real, *rest = (mv.reshape(x, (n * rows, size)) for x in parts)
    results = [pr.matmul(real, cos), pr.matmul(real, ew.negate(sin))]
    for imaginary in rest:
        waves = zip(results, (sin, cos), strict=True)
        results = [ew.add(total, pr.matmul(imaginary, w)) for total, w in waves]
    return [mv.transpose(mv.reshape(x, (n, rows, count)), (0, 2, 1)) for x in results]


@lifts("tosa.fft2d", "tosa.rfft2d", knows="inverse")
def _fft(_: Scope, op: Operation, *parts: Value) -> list[Value]:
    height, width = static(parts[0].shape[1:])
    sign = -1 if op.attributes.get("inverse") else 1
    parts = tuple(mv.assume(x, parts[0].shape) for x in parts)
    count = width if len(parts) == 2 else width // 2 + 1
    return _fourier(_fourier(parts, count, sign), height, sign)
