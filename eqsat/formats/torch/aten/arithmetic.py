"""Elementwise ops, conversions and assertions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from eqsat.errors import require
from eqsat.formats.graph.lookups import (
    differ_in_sign,
    divisor,
    floored_rest,
    throughout,
)
from eqsat.formats.torch.aten.call import LIFTS, Call, Operand, as_term, lifts
from eqsat.formats.torch.elements import converted, widened
from eqsat.ir.types import I1
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import splat_of


def _overloads(names: str, kinds: str = "Tensor Scalar") -> str:
    return " ".join(f"{n}.{kind}" for n in names.split() for kind in kinds.split())


def _sign(x: Value) -> Value:
    above, below = ew.greater(x, 0), ew.greater(0, x)
    return ew.cast_unsigned(above, x.element) - ew.cast_unsigned(below, x.element)


def _rounding(op: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: op(x) if x.element.is_float else x


_SAME_NAME = (
    "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p erf erfc sigmoid sin cos tan"
    " sinh cosh tanh asin acos atan asinh acosh atanh"
)
#: Those that are one function of their operands, once these have the result's type.
_PLAIN: dict[str, Callable[..., Value]] = {
    **{name: ew.OPS[name] for name in _SAME_NAME.split()},
    **{name: _rounding(ew.OPS[name]) for name in ("floor", "ceil", "trunc")},
    "round": _rounding(ew.round_even),
    "abs": ew.absolute,
    "neg": lambda x: -x,
    "sign sgn": _sign,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: ew.maximum(x, 0),
    "silu": lambda x: x * ew.sigmoid(x),
    "maximum max.other": ew.maximum,
    "minimum min.other": ew.minimum,
    "fmax": lambda x, y: (ew.max_number if x.element.is_float else ew.maximum)(x, y),
    "fmin": lambda x, y: (ew.min_number if x.element.is_float else ew.minimum)(x, y),
    "atan2": ew.atan2,
    _overloads("copysign"): ew.copysign,
    _overloads("mul"): ew.mul,
    _overloads("div true_divide"): ew.div,
}


def _plain(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda n, *xs: function(*n.operands(*xs))


for _names, _function in _PLAIN.items():
    lifts(_names)(_plain(_function))


@lifts(_overloads("add sub rsub"))
def _add(n: Call, x: Operand, y: Operand, alpha: Operand) -> Value:
    a, b, factor = n.operands(*((y, x) if n.name == "rsub" else (x, y)), alpha)
    b = b if splat_of(factor) == 1 else b * factor
    return a + b if n.name == "add" else a - b


def _dividing(n: Call, x: Operand, y: Operand) -> tuple[Value, Value]:
    a, b = n.operands(x, y)
    return a, b if b.element.is_float else divisor(n.conditions, b)


@lifts(_overloads("fmod"))
def _fmod(n: Call, x: Operand, y: Operand) -> Value:
    return ew.rem(*_dividing(n, x, y))


@lifts(_overloads("remainder", "Tensor Scalar Scalar_Tensor"))
def _remainder(n: Call, x: Operand, y: Operand) -> Value:
    return floored_rest(*_dividing(n, x, y))


@lifts("div.Tensor_mode div.Scalar_mode floor_divide floor_divide.Scalar")
def _divide(n: Call, x: Operand, y: Operand, mode: str | None = "floor") -> Value:
    a, b = _dividing(n, x, y)
    if a.element.is_integer:
        return ew.floor_div(a, b) if mode == "floor" else a / b
    if mode is None:
        return a / b
    require(n.dtype.itemsize > 2, "its steps are rounded to a narrow type")
    if mode == "trunc":
        return ew.trunc(a / b)
    # As Python does it: `floor(a / b)` is one too many where the quotient rounds up.
    rest = ew.rem(a, b)
    whole = (a - rest) / b
    whole = ew.select(differ_in_sign(rest, b), whole - 1, whole)
    near = ew.floor(whole)
    near = ew.select(ew.greater(whole - near, 0.5), near + 1, near)
    signed = ew.select(ew.equal(whole, 0), ew.copysign(whole, a / b), near)
    return ew.select(ew.equal(b, 0), a / b, signed)


#: The powers for which PyTorch has formulas of their own.
_POWERS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: ew.sqrt,
    -0.5: ew.rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lifts("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(n: Call, x: Operand, y: Operand) -> Value:
    base, exponent = n.operands(x, y)
    fixed = splat_of(exponent)
    if base.element.is_integer:
        require(fixed is not None and fixed >= 0, "the exponent may be negative")
    if isinstance(y, int | float) and y in _POWERS:
        return _POWERS[y](base)
    return ew.power(base, exponent)


_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": ew.equal,
    "ne": ew.not_equal,
    "gt": ew.greater,
    "ge": ew.greater_equal,
    "lt": lambda a, b: ew.greater(b, a),
    "le": lambda a, b: ew.greater_equal(b, a),
}


@lifts(_overloads(" ".join(_COMPARISONS)))
def _compare(n: Call, x: Operand, y: Operand) -> Value:
    other = n.argument(1)
    stand_in = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
    dtype = torch.result_type(n.argument(0), stand_in.get(type(other), other))
    return _COMPARISONS[n.name](
        *n.together(*(widened(n.tensor(z, dtype)) for z in (x, y)))
    )


@lifts("isnan")
def _is_nan(n: Call, x: Value) -> Value:
    return ew.not_equal(widened(x), widened(x))


@lifts("isinf")
def _is_infinite(n: Call, x: Value) -> Value:
    if x.element.is_integer:
        return mv.full(x.shape, False, I1)
    return ew.equal(ew.absolute(widened(x)), math.inf)


@lifts("logical_and logical_or logical_xor")
@lifts(_overloads("bitwise_and bitwise_or bitwise_xor", "Tensor Scalar Scalar_Tensor"))
def _logic(n: Call, x: Operand, y: Operand) -> Value:
    return ew.OPS[n.name.partition("_")[2]](*n.together(n.tensor(x), n.tensor(y)))


@lifts("logical_not bitwise_not")
def _not(n: Call, x: Value) -> Value:
    return ew.xor(n.tensor(x), -1)


@lifts(_overloads("bitwise_left_shift bitwise_right_shift", "Tensor Tensor_Scalar"))
@lifts(_overloads("__lshift__ __rshift__"))
def _shift(n: Call, x: Operand, y: Operand) -> Value:
    a, places = n.operands(x, y)
    most = a.element.bits - 1
    inside = ew.equal(ew.clamp(places, 0, most), places)
    places = ew.select(inside, places, most)
    if "left" in n.name or "lshift" in n.name:
        return ew.select(inside, ew.shift_left(a, places), 0)
    return ew.shift_right(a, places)


@lifts("where.self")
def _where(n: Call, condition: Value, x: Operand, y: Operand) -> Value:
    truths = converted(condition, torch.bool)
    return ew.select(*n.together(truths, n.tensor(x), n.tensor(y)))


@lifts("clamp clamp.Tensor hardtanh")
def _clamp(n: Call, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = n.wide(x)
    for bound, op in ((low, ew.maximum), (high, ew.minimum)):
        x = x if bound is None else op(*n.together(x, n.wide(bound)))
    return x


@lifts("leaky_relu")
def _leaky_relu(n: Call, x: Value, slope: Operand) -> Value:
    x, factor = n.operands(x, slope)
    return ew.maximum(x, 0) + ew.minimum(x, 0) * factor


@lifts("elu")
def _elu(n: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    x = n.floats(x)
    below = ew.expm1(x * input_scale) * (alpha * scale)
    return ew.select(ew.greater(x, 0), x * scale, below)


@lifts("gelu")
def _gelu(n: Call, x: Value, approximate: str) -> Value:
    return ew.gelu(n.floats(x), approximate == "tanh")


@lifts("_to_copy clone alias detach lift_fresh_copy contiguous")
def _same(n: Call, x: Value) -> Value:
    return x


@lifts("dropout native_dropout")
def _dropout(n: Call, x: Value, share: float, training: bool | None) -> Any:
    require(training is False or share == 0, "it is random")
    return x if n.name == "dropout" else [x, mv.full(x.shape, True, I1)]


@lifts("copy fill.Scalar fill.Tensor")
def _filled(n: Call, x: Value, source: Operand) -> Value:
    return n.expanded(n.tensor(source), x.shape)


@lifts("_local_scalar_dense item")
def _item(n: Call, x: Value) -> Value:
    return x


@lifts("_assert_async.msg _assert_async _assert_scalar")
def _assert(n: Call, truth: Operand, message: str = "") -> list[Value]:
    holds = throughout(converted(as_term(truth), torch.bool))
    n.conditions.add(holds, f"an assertion failed{': ' * bool(message)}{message}")
    return []


def _nothing(n: Call, *_: Any) -> list[Value]:
    return []


# Tracing has seen to the first, and has put an assertion beside the others.
LIFTS.of(
    "_assert_tensor_metadata.default",
    "sym_constrain_range.default",
    "sym_constrain_range_for_size.default",
)(_nothing)
