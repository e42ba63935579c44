"""ReLU and its kin: recognised in comparisons, joined into clamps, moved past pooling."""

from __future__ import annotations

import numpy as np

from eqsat.egraph.rule import Function, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.sizes import Shape
from eqsat.ir.value import Value
from eqsat.ops.arithmetic import (
    clamp,
    elementwise,
    erf,
    greater,
    greater_equal,
    maximum,
    minimum,
    select,
    tanh,
    xor,
)
from eqsat.ops.constants import splat_of
from eqsat.ops.movement import pad
from eqsat.ops.reductions import identity, pool
from eqsat.ops.sampling import Source, sample

f, x, y, c, low, high, value, test = variables("f x y c low high value test")
first, last = variables("first last")
window, strides, dilations, before, after = variables(
    "window strides dilations before after"
)


def _number(c: Value) -> float:
    number = splat_of(c)
    require(number is not None and number == number, "the bound is no constant number")
    require(c.element.kind != "bool", "it is on i1")
    return number  # type: ignore[no-any-return]


@rule(select(xor(test, True), x, y))
def select_negated(test: Value, x: Value, y: Value) -> Value:
    """A negated condition swaps the choices."""
    return select(test, y, x)


@rule(select(elementwise(f, c, x), c, x), name="select-as-extreme")
def select_as_maximum(f: Function, x: Value, c: Value) -> Value:
    """A choice between x and a bound, which lets NaN through, is a maximum or minimum."""
    require(f.op in (greater, greater_equal), "the condition is no comparison")
    tie = f.op is greater_equal, not np.signbit(_number(c))
    require(splat_of(c) or x.element.is_integer or tie[0] == tie[1], "-0 would differ")
    return maximum(x, c)


@rule(select(elementwise(f, x, c), c, x), name="select-as-extreme")
def select_as_minimum(f: Function, x: Value, c: Value) -> Value:
    require(f.op in (greater, greater_equal), "the condition is no comparison")
    tie = f.op is greater_equal, bool(np.signbit(_number(c)))
    require(splat_of(c) or x.element.is_integer or tie[0] == tie[1], "-0 would differ")
    return minimum(x, c)


@rule(select(greater(c, x), c, x), name="select-as-extreme", error=0)
def select_as_relu(x: Value, c: Value) -> Value:
    require(_number(c) == 0, "the bound is not 0")
    return maximum(x, c)


@rule(minimum(maximum(x, low), high), name="join-clamps")
def bounds_as_clamp(x: Value, low: Value, high: Value) -> Value:
    """A maximum and then a minimum are a clamp, and so are two clamps."""
    require(_number(low) < _number(high), "the bounds are not in order")
    return clamp(x, low, high)


@rule(clamp(clamp(x, before, after), low, high), name="join-clamps")
def clamps_as_one(
    x: Value, before: Value, after: Value, low: Value, high: Value
) -> Value:
    bounds = [_number(c) for c in (before, low, after, high)]
    require(max(bounds[:2]) < min(bounds[2:]), "the ranges do not overlap")
    return clamp(x, maximum(before, low), minimum(after, high))


@rule(erf(x), error=4, approximate=5e-4)
def gelu_by_tanh(x: Value) -> Value:
    """The `erf` of a GELU is nearly the `tanh` of a cubic, cheaper where it fuses."""
    return tanh(x * (x * x * 0.100911 + 1.128379))


def _bounded(f: Function, first: list[Value], last: list[Value]) -> None:
    bounds_last = f.op is maximum or (f.op is clamp and not first)
    require(bounds_last, "the op is no ReLU or clamp")
    for bound in (*first, *last):
        require(bound.is_constant and bound.type.size == 1, "a bound varies")
        _number(bound)


def _activation(s: Source, padded: bool) -> Value:
    x = s.input()
    low, high = (s.number([1] * x.rank, x.element) for _ in range(2))
    y = s.pick([maximum(x, low), maximum(low, x), clamp(x, low, high)])
    y = pad(*sample(s, pad, [y, None])) if padded else y
    return pool(y, maximum, *sample(s, pool, [y])[2:])


_ACTIVATION = elementwise(f, *first, x, *last)


@sampled_by(lambda s: _activation(s, padded=False))
@rule(pool(_ACTIVATION, maximum, window, strides, dilations))
def pool_first(
    f: Function,
    first: list[Value],
    x: Value,
    last: list[Value],
    window: Shape,
    strides: Shape,
    dilations: Shape,
) -> Value:
    """Max pooling before a ReLU or a clamp leaves those fewer elements."""
    _bounded(f, first, last)
    return f(*first, pool(x, maximum, window, strides, dilations), *last)  # type: ignore[arg-type]


@sampled_by(lambda s: _activation(s, padded=True))
@rule(
    pool(pad(_ACTIVATION, value, before, after), maximum, window, strides, dilations),
    name="pool-first",
)
def padded_pool_first(
    f: Function,
    first: list[Value],
    x: Value,
    last: list[Value],
    value: Value,
    before: Shape,
    after: Shape,
    window: Shape,
    strides: Shape,
    dilations: Shape,
) -> Value:
    _bounded(f, first, last)
    require(splat_of(value) == identity(maximum, x.element), "the padding may win")
    narrow = all(p < k for p, k in zip(before + after, window * 2, strict=True))
    # A dynamic axis may be empty, and declines the comparison.
    axes = zip(x.shape, before, after, window, strict=True)
    filled = all(a + b < k or n > 0 for n, a, b, k in axes)
    plain = set(dilations) == {1}
    require(narrow and plain and filled, "a window may hold only padding")
    pooled = pool(pad(x, value, before, after), maximum, window, strides, dilations)  # type: ignore[arg-type]
    return f(*first, pooled, *last)
