"""Transposes and reshapes compose, and sink past other ops until they cancel.

They only sink. Each op then has a form in every layout that its operands come in, and
extraction picks the layouts for the whole graph.
"""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.egraph.rule import Function, any_op, rule, variables
from eqsat.errors import require
from eqsat.ir.affine import inverse
from eqsat.ir.roles import Roles, letters
from eqsat.ir.sizes import Shape
from eqsat.ir.value import Trait, Value
from eqsat.ops.arithmetic import elementwise
from eqsat.ops.movement import (
    Perm,
    broadcast_shape,
    reshape,
    reshaped_operand,
    transpose,
)

f, x, y, before, after = variables("f x y before after")
perm, outer, to, other = variables("perm outer to other")


@rule(transpose(transpose(x, perm), outer))
def fuse_transposes(x: Value, perm: Perm, outer: Perm) -> Value:
    """Two transposes are one."""
    return transpose(x, [perm[i] for i in outer])


@rule(reshape(reshape(x, other), to))
def fuse_reshapes(x: Value, to: Shape) -> Value:
    """Two reshapes are one."""
    return reshape(x, to)


def _movable(f: Function, operands: Sequence[Value], at: int, perm: Perm) -> Roles:
    """Roles that name each axis that `perm` moves in operand `at`; else declines."""
    if Trait.ANY_LAYOUT in f.op.traits:
        return Roles(tuple(letters(y.rank) for y in operands), letters(len(perm)))
    roles = f.roles(operands)
    axes = [roles.follows(at, i) for i, source in enumerate(perm) if i != source]
    readers = {axis is not None and tuple(roles.sources(axis)) for axis in axes}
    require(len(readers) == 1 and all(readers), "the op treats those axes differently")
    return roles


@rule(any_op(f, *before, transpose(x, perm), *after))
def sink_transpose(
    f: Function, before: list[Value], x: Value, perm: Perm, after: list[Value]
) -> Value:
    """An op on a transpose is the transpose of that op, along the axes it had before."""
    require(f.op is not transpose, "two transposes fuse instead")
    operands, at = [*before, transpose(x, perm), *after], len(before)
    roles = _movable(f, operands, at, perm)
    names = roles.operands[at]
    swaps = {names[i]: names[j] for i, j in enumerate(inverse(perm)) if i != j}

    def back(axes: str) -> list[int]:
        return [axes.index(swaps[n]) if n in swaps else i for i, n in enumerate(axes)]

    order = back(roles.result)
    moved = [
        transpose(y, back(a)) for y, a in zip(operands, roles.operands, strict=True)
    ]
    moved[at] = x
    lists = [*f.op.per_axis_attrs, f.op.shape_attr]
    f = f.changed(lists, lambda items: items and [items[i] for i in order])
    f = f.changed([f.op.axis_attr], lambda axes: _renumbered(axes, order))
    return transpose(f(*moved), inverse(order))


def _renumbered(axes: int | Sequence[int], order: list[int]) -> int | list[int]:
    return (
        order.index(axes) if isinstance(axes, int) else sorted(map(order.index, axes))
    )


def _fitted(y: Value, x: Value, to: Shape) -> Value:
    """A constant that broadcast against `reshape(x, to)`, shaped to go with x."""
    require(y.is_constant, "the other operand is not constant")
    require(broadcast_shape([to, y.shape]) == to, "the reshape is itself broadcast")
    shape = reshaped_operand(y.shape, to, x.shape)
    require(shape is not None, "the constant varies within axes that the reshape joins")
    return reshape(y, shape or ())


@rule(elementwise(f, *before, reshape(x, to), *after), name="sink-reshape")
def reshape_past_constants(
    f: Function, before: list[Value], x: Value, to: Shape, after: list[Value]
) -> Value:
    """An elementwise op on reshapes and constants is the reshape of that op."""
    first, last = ([_fitted(y, x, to) for y in side] for side in (before, after))
    return reshape(f(*first, x, *last), to)


@rule(elementwise(f, reshape(x, to), reshape(y, to)), name="sink-reshape")
def two_reshapes(f: Function, x: Value, y: Value, to: Shape) -> Value:
    require(x.shape == y.shape, "the operands come from different shapes")
    return reshape(f(x, y), to)
