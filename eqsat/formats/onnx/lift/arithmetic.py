"""Elementwise ops and conversions."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.errors import Declined, require
from eqsat.formats.graph import elements
from eqsat.formats.graph.lookups import BY_ZERO, divisor, floored_rest
from eqsat.formats.onnx.dialect import PLAIN
from eqsat.formats.onnx.elements import ELEMENTS, STORED, converted
from eqsat.formats.onnx.lift.call import LIFTS, Call, require_wide, size_in
from eqsat.formats.onnx.ops import prelu
from eqsat.formats.onnx.sizes import holding, sizes_in
from eqsat.ir.sizes import bounds
from eqsat.ir.types import F64
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import scalar, splat_of


def _softplus(x: Value) -> Value:
    return ew.maximum(x, 0) + ew.log1p(ew.exp(-ew.absolute(x)))


_SAME_NAME = "Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh"
_OF_ONE: dict[str, Callable[[Value], Value]] = {
    **{name: op for op, name in PLAIN.items() if op in ew.KINDS and op.arity == 1},
    **{name: ew.OPS[name.lower()] for name in _SAME_NAME.split()},
    "Identity": lambda x: x,
    "Neg": lambda x: -x,
    "Not": lambda x: ew.xor(x, True),
    "BitwiseNot": lambda x: ew.xor(x, -1),
    "IsNaN": lambda x: ew.not_equal(x, x),
    "Reciprocal": lambda x: 1 / x,
    "Sign": lambda x: ew.select(
        ew.greater(x, 0), 1, ew.select(ew.greater(0, x), -1, x)
    ),
    "Relu": lambda x: ew.maximum(x, 0),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (ew.absolute(x) + 1),
    "Mish": lambda x: x * ew.tanh(_softplus(x)),
    "HardSwish": lambda x: x * ew.clamp(x * (1 / 6) + 0.5, 0, 1),
}
_OF_SEVERAL: dict[str, Callable[[Value, Value], Value]] = {
    **{name: op for op, name in PLAIN.items() if op in ew.KINDS and op.arity == 2},
    **dict.fromkeys(["And", "BitwiseAnd"], ew.and_),
    **dict.fromkeys(["Or", "BitwiseOr"], ew.or_),
    **dict.fromkeys(["Xor", "BitwiseXor"], ew.xor),
    "Sum": ew.add,
    "Equal": ew.equal,
    "Greater": ew.greater,
    "GreaterOrEqual": ew.greater_equal,
    "Less": lambda x, y: ew.greater(y, x),
    "LessOrEqual": lambda x, y: ew.greater_equal(y, x),
}


@LIFTS.of(*_OF_ONE)
def _of_one(n: Call, x: Value) -> Value:
    return _OF_ONE[n.op_type](x)


@LIFTS.of(*_OF_SEVERAL.keys() - {"Div"})
def _of_several(n: Call, *xs: Value) -> Value:
    return functools.reduce(_OF_SEVERAL[n.op_type], n.together(*xs))


@LIFTS.of("Mean")
def _mean(n: Call, *xs: Value) -> Value:
    return functools.reduce(ew.add, n.together(*xs)) / len(xs)


@LIFTS.of("Where")
def _where(n: Call, *xs: Value) -> Value:
    return ew.select(*n.together(*xs))


def _divisor(n: Call, y: Value) -> Value:
    if y.element.is_float:
        return y
    with contextlib.suppress(Declined):
        # Sizes are checked before any work, so these stay what they are.
        if not y.is_constant and all(bounds(size)[0] >= 0 for size in sizes_in(y)):
            for size in sizes_in(y):
                n.conditions.at_least(size, 1, n.fault(BY_ZERO))
            return y
    return divisor(n.conditions, y, n.fault(BY_ZERO))


@LIFTS.of("Div")
def _divide(n: Call, x: Value, y: Value) -> Value:
    x, y = n.together(x, y)
    return x / _divisor(n, y)


@LIFTS.of("Mod")
def _rest(n: Call, x: Value, y: Value) -> Value:
    x, y = n.together(x, y)
    y = _divisor(n, y)
    if n("fmod", 0):
        return ew.rem(x, y)
    require(x.element.is_integer, "runtimes differ on floats")
    with contextlib.suppress(Declined):
        by = size_in(y)
        require(bounds(by)[0] >= 0 and not x.is_constant, "these are no sizes")
        return mv.reshape(holding([size % by for size in sizes_in(x)]), x.shape)
    return floored_rest(x, y)


@LIFTS.of("BitShift")
def _shift(n: Call, x: Value, places: Value) -> Value:
    require(STORED[n.result_type] is not x.element, "it is on signed integers")
    x, places = n.together(x, places)
    inside = ew.greater(STORED[n.result_type].bits, places)
    op = ew.shift_left if n("direction") == "LEFT" else ew.shift_right
    return ew.select(inside, op(x, ew.select(inside, places, 0)), 0)


@LIFTS.of("Pow")
def _power(n: Call, x: Value, y: Value) -> Value:
    x, y = n.together(x, y)
    if x.element.is_integer:
        require(y.type.size == 1 and splat_of(y) in (2, 3), "it goes through floats")
        return x * x if splat_of(y) == 2 else x * x * x
    if x.element is y.element or splat_of(y) in (2, 3):
        return ew.power(x, ew.cast(y, x.element))
    return ew.cast(ew.power(ew.cast(x, F64), ew.cast(y, F64)), x.element)


@LIFTS.of("IsInf")
def _is_infinite(n: Call, x: Value) -> Value:
    above = ew.and_(ew.equal(x, math.inf), n("detect_positive", 1) != 0)
    return ew.or_(above, ew.and_(ew.equal(x, -math.inf), n("detect_negative", 1) != 0))


@LIFTS.of("LeakyRelu", "PRelu")
def _leaky(n: Call, x: Value, slope: Value | None = None) -> Value:
    return prelu(x, n.within(x, slope or scalar(n("alpha", np.float32(0.01)), x)))


@LIFTS.of("Elu")
def _elu(n: Call, x: Value) -> Value:
    return ew.select(ew.greater(0, x), ew.expm1(x) * n("alpha", 1), x)


@LIFTS.of("Selu")
def _selu(n: Call, x: Value) -> Value:
    below = ew.expm1(x) * n("alpha", 1.6732631921768188)
    return ew.mul(ew.select(ew.greater(x, 0), x, below), n("gamma", 1.0507010221481323))


@LIFTS.of("Celu")
def _celu(n: Call, x: Value) -> Value:
    alpha = n("alpha", 1)
    return ew.maximum(x, 0) + ew.minimum(ew.expm1(x / alpha) * alpha, 0)


@LIFTS.of("HardSigmoid")
def _hard_sigmoid(n: Call, x: Value) -> Value:
    return ew.clamp(x * n("alpha", np.float32(0.2)) + n("beta", 0.5), 0, 1)


@LIFTS.of("Swish")
def _swish(n: Call, x: Value) -> Value:
    return x * ew.sigmoid(x if n("alpha", 1) == 1 else x * n("alpha"))


@LIFTS.of("ThresholdedRelu")
def _thresholded(n: Call, x: Value) -> Value:
    return ew.select(ew.greater(x, n("alpha", 1)), x, 0)


@LIFTS.of("Shrink")
def _shrink(n: Call, x: Value) -> Value:
    require_wide(x)
    edge, bias = n("lambd", 0.5), n("bias", 0)
    above = ew.select(ew.greater(x, edge), x - bias, 0)
    return ew.select(ew.greater(-edge, x), x + bias, above)


@LIFTS.of("Clip")
def _clip(
    n: Call, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    # A bound that is left out is the largest finite number, which an infinity exceeds.
    limits: Any = x.element.limits if x.element.is_float else np.iinfo(x.element.dtype)
    low = low or scalar(n("min", limits.min), x)
    high = high or scalar(n("max", limits.max), x)
    return ew.clamp(x, *(mv.reshape(bound, [1] * x.rank) for bound in (low, high)))


@LIFTS.of("Gelu")
def _gelu(n: Call, x: Value) -> Value:
    require_wide(x)
    require(n("approximate", "none") in ("none", "tanh"), "its curve is unknown")
    return ew.gelu(x, n("approximate") == "tanh")


@LIFTS.of("Dropout")
def _dropout(
    n: Call, x: Value, ratio: Value | None = None, trains: Value | None = None
) -> Value:
    require(not trains or splat_of(trains) == 0, "it may be training")
    n.unread -= {"ratio", "seed"}
    return x


@LIFTS.of("Cast", "CastLike")
def _cast(n: Call, x: Value, like: Value | None = None) -> Value:
    n.unread -= {"saturate", "round_mode"}  # these are for floats of 8 bits
    to = n("to", n.result_type)
    if n.is_compiled:
        return converted(x, to)
    require(to in ELEMENTS, "the type is not read")
    return elements.converted(x, ELEMENTS[to], ELEMENTS[to])
