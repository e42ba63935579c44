"""Transposes and reshapes compose, and sink past other ops until they cancel.

They only sink. Each op then has a form in every layout that its operands come in, and
extraction picks the layouts for the whole graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eqsat.egraph.rule import Function, rule, variables
from eqsat.errors import require
from eqsat.ir.affine import inverse
from eqsat.ir.sizes import Shape
from eqsat.ir.value import Op, Value
from eqsat.ops.arithmetic import elementwise
from eqsat.ops.movement import (
    Perm,
    broadcast_shape,
    concat,
    pad,
    reshape,
    reshaped_operand,
    reverse,
    slice_,
    take,
    transpose,
)
from eqsat.ops.reductions import pool, reduce, softmax
from eqsat.ops.resampling import interpolate

f, x, y, z, rest, value = variables("f x y z rest value")
perm, outer, to, other, axis, axes, combine = variables(
    "perm outer to other axis axes combine"
)
a, b, c = variables("a b c")


def _back(items: Sequence[Any], perm: Perm) -> list[Any]:
    """Attributes for the axes of a transpose, as those for the axes of its operand."""
    return [items[i] for i in inverse(perm)] if items else []


@rule(transpose(transpose(x, perm), outer))
def fuse_transposes(x: Value, perm: Perm, outer: Perm) -> Value:
    """Two transposes are one."""
    return transpose(x, [perm[i] for i in outer])


@rule(reshape(reshape(x, other), to))
def fuse_reshapes(x: Value, to: Shape) -> Value:
    """Two reshapes are one."""
    return reshape(x, to)


@rule(elementwise(f, transpose(x, perm)), name="sink-transpose")
def past_unary(f: Function, x: Value, perm: Perm) -> Value:
    """An op on a transpose is the transpose of that op, along the axes it had before."""
    return transpose(f(x), perm)


@rule(elementwise(f, transpose(x, perm), y), name="sink-transpose")
def past_first(f: Function, x: Value, y: Value, perm: Perm) -> Value:
    return transpose(f(x, transpose(y, inverse(perm))), perm)


@rule(elementwise(f, y, transpose(x, perm)), name="sink-transpose")
def past_second(f: Function, x: Value, y: Value, perm: Perm) -> Value:
    return transpose(f(transpose(y, inverse(perm)), x), perm)


@rule(elementwise(f, transpose(x, perm), y, z), name="sink-transpose")
def past_ternary(f: Function, x: Value, y: Value, z: Value, perm: Perm) -> Value:
    return transpose(f(x, *(transpose(v, inverse(perm)) for v in (y, z))), perm)


@rule(slice_(transpose(x, perm), a, b, c), name="sink-transpose")
def past_slice(x: Value, perm: Perm, a: Shape, b: Shape, c: Shape) -> Value:
    return transpose(slice_(x, *(_back(items, perm) for items in (a, b, c))), perm)


@rule(pad(transpose(x, perm), value, a, b, c), name="sink-transpose")
def past_pad(x: Value, value: Value, perm: Perm, a: Shape, b: Shape, c: Shape) -> Value:
    return transpose(pad(x, value, *(_back(items, perm) for items in (a, b, c))), perm)


@rule(pool(transpose(x, perm), combine, a, b, c), name="sink-transpose")
def past_pool(
    x: Value, perm: Perm, combine: Op[...], a: Shape, b: Shape, c: Shape
) -> Value:
    return transpose(
        pool(x, combine, *(_back(items, perm) for items in (a, b, c))), perm
    )


@rule(reduce(transpose(x, perm), combine, axes), name="sink-transpose")
def past_reduce(x: Value, perm: Perm, combine: Op[...], axes: Sequence[int]) -> Value:
    return transpose(reduce(x, combine, sorted(perm[i] for i in axes)), perm)


@rule(concat([transpose(x, perm), *rest], axis), name="sink-transpose")
def past_concat(x: Value, rest: list[Value], perm: Perm, axis: int) -> Value:
    others = [transpose(part, inverse(perm)) for part in rest]
    return transpose(concat([x, *others], perm[axis]), perm)


@rule(reverse(transpose(x, perm), axis), name="sink-transpose")
def past_reverse(x: Value, perm: Perm, axis: int) -> Value:
    return transpose(reverse(x, perm[axis]), perm)


@rule(softmax(transpose(x, perm), axis), name="sink-transpose")
def past_softmax(x: Value, perm: Perm, axis: int) -> Value:
    return transpose(softmax(x, perm[axis]), perm)


@rule(take(transpose(x, perm), axis, a), name="sink-transpose")
def past_take(x: Value, perm: Perm, axis: int, a: Sequence[int]) -> Value:
    return transpose(take(x, perm[axis], a), perm)


@rule(interpolate(transpose(x, perm), axis, a, b, c), name="sink-transpose")
def past_interpolate(
    x: Value,
    perm: Perm,
    axis: int,
    a: Sequence[int],
    b: Sequence[int],
    c: Sequence[float],
) -> Value:
    return transpose(interpolate(x, perm[axis], a, b, c), perm)


def _fitted(y: Value, x: Value, to: Shape) -> Value:
    """A constant that broadcast against `reshape(x, to)`, shaped to go with x."""
    require(y.is_constant, "the other operand is not constant")
    require(broadcast_shape([to, y.shape]) == to, "the reshape is itself broadcast")
    shape = reshaped_operand(y.shape, to, x.shape)
    require(shape is not None, "the constant varies within axes that the reshape joins")
    return reshape(y, shape or ())


@rule(elementwise(f, reshape(x, to)), name="sink-reshape")
def reshape_past_unary(f: Function, x: Value, to: Shape) -> Value:
    """An elementwise op on a reshape is the reshape of that op."""
    return reshape(f(x), to)


@rule(elementwise(f, reshape(x, to), y), name="sink-reshape")
def reshape_past_constant(f: Function, x: Value, y: Value, to: Shape) -> Value:
    return reshape(f(x, _fitted(y, x, to)), to)


@rule(elementwise(f, reshape(x, to), y, z), name="sink-reshape")
def reshape_past_constants(
    f: Function, x: Value, y: Value, z: Value, to: Shape
) -> Value:
    return reshape(f(x, _fitted(y, x, to), _fitted(z, x, to)), to)
