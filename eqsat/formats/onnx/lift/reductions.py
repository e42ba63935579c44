"""Reductions, scans and norms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from eqsat.errors import require
from eqsat.formats.graph.lookups import number
from eqsat.formats.onnx.lift.call import (
    LIFTS,
    Call,
    axes_of,
    axis_of,
    require_wide,
    size_in,
)
from eqsat.ir.sizes import product
from eqsat.ir.types import F32, I1, I64
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.reductions import argmax, pool, reduce, softmax
from eqsat.ops.scans import scan


def _reduced(x: Value, combine: Op[...], axes: Sequence[int]) -> Value:
    return reduce(x, combine, axes) if axes else x


def _mean(n: Call, x: Value, axes: Sequence[int]) -> Value:
    require_wide(x)
    count = product([x.shape[i] for i in axes])
    n.conditions.at_least(count, 1)  # runtimes differ on a mean of nothing
    return _reduced(x, ew.add, axes) / number(count, x.rank, x.element)


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    top = _reduced(x, ew.maximum, axes)
    top = ew.select(ew.greater(math.inf, ew.absolute(top)), top, 0)
    return ew.log(_reduced(ew.exp(x - top), ew.add, axes)) + top


_REDUCTIONS: dict[str, Callable[[Value, Sequence[int]], Value]] = {
    "ReduceSum": lambda x, axes: _reduced(x, ew.add, axes),
    "ReduceProd": lambda x, axes: _reduced(x, ew.mul, axes),
    "ReduceL1": lambda x, axes: _reduced(ew.absolute(x), ew.add, axes),
    "ReduceL2": lambda x, axes: ew.sqrt(_reduced(x * x, ew.add, axes)),
    "ReduceSumSquare": lambda x, axes: _reduced(x * x, ew.add, axes),
    "ReduceLogSum": lambda x, axes: ew.log(_reduced(x, ew.add, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}
#: What each combines numbers with, and truths.
_EXTREMES = {"ReduceMax": (ew.maximum, ew.or_), "ReduceMin": (ew.minimum, ew.and_)}


def _kept(n: Call, x: Value, axes: Sequence[int]) -> Value:
    rest = [size for i, size in enumerate(x.shape) if i not in axes]
    return x if n("keepdims", 1) else mv.reshape(x, rest)


@LIFTS.of(*_REDUCTIONS, *_EXTREMES, "ReduceMean")
def _reduce(n: Call, x: Value, given: Value | None = None) -> Value:
    default = () if n("noop_with_empty_axes", 0) else range(x.rank)
    axes = sorted(axes_of(n.axes(given) or default, x.rank))
    if n.op_type == "ReduceMean":
        return _kept(n, _mean(n, x, axes), axes)
    n.stays_if(x.element is not F32)
    if n.op_type in _REDUCTIONS:
        return _kept(n, _REDUCTIONS[n.op_type](x, axes), axes)
    if x.element.is_integer:  # the extreme of nothing depends on the type as stored
        n.conditions.at_least(product([x.shape[i] for i in axes]), 1)
    return _kept(n, _reduced(x, _EXTREMES[n.op_type][x.element is I1], axes), axes)


@LIFTS.of("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(n: Call, x: Value) -> Value:
    require(x.rank > 2, "it is no image")
    if n.op_type == "GlobalAveragePool":
        return _mean(n, x, range(2, x.rank))
    n.conditions.at_least(product(x.shape[2:]), 1)
    return reduce(x, ew.maximum, range(2, x.rank))


@LIFTS.of("ArgMax", "ArgMin")
def _position(n: Call, x: Value) -> Value:
    axis = axis_of(n("axis", 0), x.rank)
    n.conditions.at_least(x.shape[axis], 1)
    if n.op_type == "ArgMin":
        x = -x if x.element.is_float else ew.xor(x, -1)
    first = mv.slice_axis(x, axis, 0, 1)
    if x.element.is_float:  # on the runtime, a NaN neither wins nor is beaten
        x = ew.select(ew.equal(x, x), x, -math.inf)
    if n("select_last_index", 0):
        from_end = ew.cast(argmax(mv.reverse(x, axis), axis), I64)
        found = number(x.shape[axis] - 1, x.rank) - from_end
    else:
        found = ew.cast(argmax(x, axis), I64)
    if x.element.is_float:
        found = ew.select(ew.equal(first, first), found, 0)
    return _kept(n, found, [axis])


@LIFTS.of("CumSum")
def _running_sum(n: Call, x: Value, given: Value) -> Value:
    axis, backwards = axis_of(int(size_in(given)), x.rank), n("reverse", 0)
    x = mv.reverse(x, axis) if backwards else x
    if n("exclusive", 0):
        zeros = [0] * x.rank
        later = mv.pad_or_crop(x, 0, mv.replaced(zeros, axis, 1), zeros)
        x = mv.slice_(later, zeros, x.shape)
    x = scan(x, axis, ew.add)
    return mv.reverse(x, axis) if backwards else x


def _log_softmax(x: Value, axis: int) -> Value:
    x -= reduce(x, ew.maximum, [axis])
    return x - ew.log(reduce(ew.exp(x), ew.add, [axis]))


@LIFTS.of("Softmax", "LogSoftmax")
def _softmax(n: Call, x: Value) -> Value:
    require_wide(x)
    function = softmax if n.op_type == "Softmax" else _log_softmax
    axis = axis_of(n("axis", -1 if n.opset >= 13 else 1), x.rank)
    if n.opset >= 13 or axis == x.rank - 1:
        return function(x, axis)
    rows = mv.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))
    return mv.reshape(function(rows, axis), x.shape)


def _normalized(n: Call, x: Value, axes: Sequence[int]) -> list[Value]:
    """x with a mean of 0 and a variance of 1, that mean, and the factor."""
    centred = x - (mean := _mean(n, x, axes))
    factor = ew.rsqrt(_mean(n, centred * centred, axes) + n("epsilon", 1e-5))
    return [centred * factor, mean, factor]


def _last_axes(n: Call, x: Value) -> range:
    require(n("stash_type", 1) == 1, "it changes its precision")
    return range(axis_of(n("axis", -1), x.rank), x.rank)


@LIFTS.of("LayerNormalization")
def _layer_norm(
    n: Call, x: Value, scale: Value, bias: Value | None = None
) -> list[Value]:
    found, *rest = _normalized(n, x, _last_axes(n, x))
    found *= n.within(x, scale)
    return [found + n.within(x, bias) if bias else found, *rest]


@LIFTS.of("RMSNormalization")
def _rms_norm(n: Call, x: Value, scale: Value) -> Value:
    factor = ew.rsqrt(_mean(n, x * x, _last_axes(n, x)) + n("epsilon", 1e-5))
    return x * factor * n.within(x, scale)


def _by_channel(n: Call, x: Value, *vectors: Value) -> list[Value]:
    require(x.rank > 1 and all(v.rank == 1 for v in vectors), "the ranks differ")
    for vector in vectors:
        n.conditions.same(vector.shape[0], x.shape[1])
    return [mv.along(mv.assume(v, x.shape[1:2]), 1, x.rank) for v in vectors]


@LIFTS.of("InstanceNormalization")
def _instance_norm(n: Call, x: Value, *vectors: Value) -> Value:
    require(x.rank > 2, "it is no image")
    scale, bias = _by_channel(n, x, *vectors)
    return _normalized(n, x, range(2, x.rank))[0] * scale + bias


@LIFTS.of("GroupNormalization")
def _group_norm(n: Call, x: Value, *vectors: Value) -> Value:
    require(n.opset >= 21 and n("stash_type", 1) == 1, "it is not the usual one")
    (scale, bias), groups = _by_channel(n, x, *vectors), n("num_groups")
    n.conditions.same(x.shape[1], x.shape[1] // groups * groups)
    width = x.shape[1] // groups * product(x.shape[2:])
    found = _normalized(n, mv.reshape(x, (x.shape[0], groups, width)), [2])[0]
    return mv.reshape(found, x.shape) * scale + bias


@LIFTS.of("BatchNormalization")
def _batch_norm(n: Call, x: Value, *statistics: Value) -> Value:
    require_wide(x)
    trains = n("training_mode", 0) or any(n.node.output[1:])
    require(not trains and n("spatial", 1), "it is training, or for each pixel")
    n.unread.discard("momentum")
    scale, bias, centre, variance = _by_channel(n, x, *statistics)
    return (x - centre) * (scale / ew.sqrt(variance + n("epsilon", 1e-5))) + bias


@LIFTS.of("LpNormalization")
def _lp_norm(n: Call, x: Value) -> Value:
    require(n("p", 2) in (1, 2), "its norm is unknown")
    norm = _REDUCTIONS[f"ReduceL{n('p', 2)}"](x, [axis_of(n("axis", -1), x.rank)])
    return ew.select(ew.equal(norm, 0), 0, x / norm)


@LIFTS.of("LRN")
def _local_response(n: Call, x: Value) -> Value:
    size, ones = n("size"), [1] * x.rank
    require(x.rank > 2 and size % 2 and size > 0, "its window has no middle")
    side, window = mv.replaced([0] * x.rank, 1, size // 2), mv.replaced(ones, 1, size)
    total = pool(mv.pad_or_crop(x * x, 0, side, side), ew.add, window, ones, ones)
    return x * ew.power(
        total * (n("alpha", 1e-4) / size) + n("bias", 1), -n("beta", 0.75)
    )
