"""Reductions, scans and norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from eqsat.errors import require
from eqsat.formats.torch.aten.call import Call, along, count, lifts
from eqsat.formats.torch.elements import widened
from eqsat.ir.sizes import product
from eqsat.ir.types import I64
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.reductions import argmax, reduce, safe_softmax, softmax
from eqsat.ops.scans import scan

Axes = Sequence[int] | int | None


def _axes(x: Value, given: Axes) -> list[int]:
    """None and an empty list both stand for all."""
    listed = [given] if isinstance(given, int) else given or range(x.rank)
    return sorted({axis % x.rank for axis in listed}) if x.rank else []


def _reduced(x: Value, combine: Op[...], axes: Sequence[int]) -> Value:
    axes = [axis for axis in axes if x.shape[axis] != 1]
    return reduce(x, combine, axes) if axes else x


def _mean(x: Value, axes: Sequence[int]) -> Value:
    return _reduced(x, ew.add, axes) / count(product([x.shape[i] for i in axes]), x)


def _require_some(n: Call, x: Value, axes: Sequence[int]) -> None:
    for axis in axes:
        n.conditions.at_least(x.shape[axis], 1, f"{n.name} is taken of no elements")


@lifts("sum sum.dim_IntList prod prod.dim_int")
def _sum(n: Call, x: Value, axes: Axes = None, *_: Any) -> Value:
    return _reduced(n.wide(x), ew.add if n.name == "sum" else ew.mul, _axes(x, axes))


@lifts("mean mean.dim")
def _average(n: Call, x: Value, axes: Axes = None, *_: Any) -> Value:
    return _mean(n.floats(n.tensor(x)), _axes(x, axes))


@lifts("any any.dim any.dims all all.dim all.dims")
def _any(n: Call, x: Value, axes: Axes = None, *_: Any) -> Value:
    truths = n.tensor(x, torch.bool)
    chosen = [] if isinstance(axes, list) and not axes else _axes(x, axes)
    return _reduced(truths, ew.or_ if n.name == "any" else ew.and_, chosen)


@lifts("amax amin max min")
def _extreme(n: Call, x: Value, axes: Axes = None, *_: Any) -> Value:
    _require_some(n, x, chosen := _axes(x, axes))
    return _reduced(widened(x), ew.maximum if "max" in n.name else ew.minimum, chosen)


@lifts("argmax argmin")
def _position(n: Call, x: Value, axis: int | None, *_: Any) -> Value:
    x, axis = along(mv.reshape(x, [x.type.size]) if axis is None else x, axis or 0)
    _require_some(n, x := widened(x), [axis])
    if "min" in n.name:
        x = -x if x.element.is_float else ew.xor(x, -1)
    return ew.cast(argmax(x, axis), I64)


@lifts("max.dim min.dim")
def _extreme_and_position(n: Call, x: Value, axis: int, _: bool) -> list[Value]:
    return [_extreme(n, x, axis), _position(n, x, axis)]


@lifts("var.correction var.dim")
def _variance(
    n: Call, x: Value, given: Axes, correction: float | None, _: bool
) -> Value:
    x, axes = n.floats(x), _axes(x, given)
    # Far from zero, the mean is off by a good part of the spread. What is left of it
    # after the first step is small, and so is found to full precision.
    for _step in range(2):
        x -= _mean(x, axes)
    size = count(product([x.shape[axis] for axis in axes]), x)
    free = ew.maximum(size - (1 if correction is None else float(correction)), 0)
    return _reduced(x * x, ew.add, axes) / free


@lifts("var_mean.correction std_mean.correction")
def _spread_and_mean(n: Call, x: Value, axes: Axes, *rest: Any) -> list[Value]:
    variance = _variance(n, x, axes, *rest)
    return [ew.sqrt(variance) if "std" in n.name else variance, _average(n, x, axes)]


@lifts("linalg_vector_norm")
def _norm(n: Call, x: Value, order: float, given: Axes, _: bool) -> Value:
    require(isinstance(order, int | float), "its order is computed")
    x, axes = n.floats(n.tensor(x)), _axes(x, given)
    sizes = ew.absolute(x)
    if math.isinf(order):
        _require_some(n, x, axes)
        return _reduced(sizes, ew.maximum if order > 0 else ew.minimum, axes)
    if order == 0:
        counted = ew.cast_unsigned(ew.not_equal(sizes, 0), sizes.element)
        return _reduced(counted, ew.add, axes)
    if order == 1 or all(x.shape[axis] == 1 for axis in axes):
        return _reduced(sizes, ew.add, axes)
    if order == 2:
        return ew.sqrt(_reduced(x * x, ew.add, axes))
    return ew.power(_reduced(ew.power(sizes, order), ew.add, axes), 1 / order)


@lifts("cumsum cumprod")
def _running(n: Call, x: Value, axis: int) -> Value:
    return scan(*along(n.wide(x), axis), ew.add if n.name == "cumsum" else ew.mul)


@lifts("_softmax _safe_softmax")
def _softmax(n: Call, x: Value, axis: int, *_: Any) -> Value:
    function = softmax if n.name == "_softmax" else safe_softmax
    return function(*along(n.floats(n.tensor(x)), axis))


@lifts("_log_softmax")
def _log_softmax(n: Call, x: Value, axis: int, _: bool) -> Value:
    x, axis = along(n.floats(x), axis)
    x -= reduce(x, ew.maximum, [axis])
    return x - ew.log(reduce(ew.exp(x), ew.add, [axis]))


def _normalized(x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """x with a mean of 0 and a variance of 1, that mean, and the factor."""
    centred = x - (mean := _mean(x, axes))
    factor = ew.rsqrt(_mean(centred * centred, axes) + epsilon)
    return [centred * factor, mean, factor]


def _affine(n: Call, x: Value, scale: Value | None, shift: Value | None) -> Value:
    for other, op in ((scale, ew.mul), (shift, ew.add)):
        x = op(*n.together(x, ew.cast(other, x.element))) if other else x
    return x


def _by_channel(x: Value, *vectors: Value | None) -> list[Value | None]:
    return [v and mv.along(ew.cast(v, x.element), 1, x.rank) for v in vectors]


@lifts("native_layer_norm")
def _layer_norm(
    n: Call,
    x: Value,
    shape: Sequence[Any],
    scale: Value | None,
    shift: Value | None,
    epsilon: float,
) -> list[Value]:
    found, *rest = _normalized(n.floats(x), range(x.rank - len(shape), x.rank), epsilon)
    return [_affine(n, found, scale, shift), *rest]


@lifts("native_group_norm")
def _group_norm(
    n: Call, x: Value, scale: Value | None, shift: Value | None, *rest: Any
) -> list[Value]:
    (batch, channels, pixels, groups, epsilon), x = rest, n.floats(x)
    rows = mv.reshape(x, (batch, groups, channels // groups * pixels))
    found, *others = _normalized(rows, [2], epsilon)
    return [
        _affine(n, mv.reshape(found, x.shape), *_by_channel(x, scale, shift)),
        *others,
    ]


@lifts("_native_batch_norm_legit_no_training")
def _batch_norm(n: Call, x: Value, *given: Any) -> list[Value | None]:
    x, epsilon = n.floats(x), given[-1]
    scale, shift, mean, variance = _by_channel(x, *given[:4])
    assert mean and variance
    factor = _affine(n, ew.rsqrt(variance + epsilon), scale, None)
    return [_affine(n, ew.sub(*n.together(x, mean)), factor, shift), None, None]


@lifts("_native_batch_norm_legit.no_stats")
def _instance_norm(
    n: Call, x: Value, scale: Value | None, shift: Value | None, *given: Any
) -> list[Value]:
    (training, _, epsilon), x = given, n.floats(x)
    require(training, "it has no statistics")
    found, *rest = _normalized(x, [0, *range(2, x.rank)], epsilon)
    return [_affine(n, found, *_by_channel(x, scale, shift)), *rest]
