"""Ops that change a tensor's shape or the order of its axes, and broadcasting."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.errors import Unsupported, require
from eqsat.ir.data import SMALL, Data, compact
from eqsat.ir.roles import WHOLE, apart_from, letters, signature
from eqsat.ir.sizes import Dim, Shape, is_static, larger, product
from eqsat.ir.types import Array, Element, Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops.constants import array_of, constant, literal
from eqsat.ops.sampling import Arguments, Source

Perm = Sequence[int]


@op
def transpose(x: Value, perm: Perm) -> Type:
    """Axis i of the result is axis `perm[i]` of x."""
    require(sorted(perm) == list(range(x.rank)), f"{perm} does not permute the axes")
    return x.type.with_shape([x.shape[i] for i in perm])


def _transposed(x: Value, perm: Perm) -> str:
    names = letters(x.rank)
    return signature([names], "".join(names[i] for i in perm))


transpose.declare(Trait.REARRANGES, roles=_transposed)


@transpose.sample
def _(s: Source, x: Value | None) -> Arguments:
    x = x or s.input()
    return x, s.shuffled(x.rank)


@transpose.simplify
def _(x: Value, perm: Perm) -> Value | None:
    shape = [x.shape[i] for i in perm]
    moved = [i for i in perm if x.shape[i] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    if x.op is broadcast:
        return broadcast(transpose(x.args[0], perm), shape)
    if x.op is transpose and x.is_constant:
        return transpose(x.args[0], [x.perm[i] for i in perm])
    return None


@transpose.numpy
def _(v: Value, x: str) -> str:
    return f"{x}.transpose{v.perm}"


@op
def reshape(x: Value, to: Sequence[Dim]) -> Type:
    """The same elements, in the same row-major order."""
    if is_static([*x.shape, *to]):
        require(x.type.size == product(list(to)), f"cannot reshape {x.type} to {to}")
    return x.type.with_shape(to)


def _reshaped(x: Value, to: Sequence[Dim]) -> str:
    """An axis is followed if the reshape neither splits it nor joins it to another."""
    names, result = letters(x.rank), [WHOLE] * len(to)
    for old, new in reshape_groups(x.shape, tuple(to)):
        old, new = [i for i in old if x.shape[i] != 1], [j for j in new if to[j] != 1]
        if len(old) == len(new) == 1 and x.shape[old[0]] == to[new[0]]:
            result[new[0]] = names[old[0]]
    operand = "".join(name if name in result else WHOLE for name in names)
    return signature([operand], "".join(result))


reshape.declare(Trait.REARRANGES | Trait.RETYPES, roles=_reshaped, shape="to")


@reshape.sample
def _(s: Source, x: Value | None) -> Arguments:
    x = x or s.input()
    rest, shape = int(x.type.size), []
    for _axis in range(s.pick([1, 2, s.rank, 3]) - 1):
        shape.append(s.pick([n for n in range(1, rest + 1) if not rest % n] or [0]))
        rest //= shape[-1] or 1
    return x, [*shape, rest]


@reshape.simplify
def _(x: Value, to: Sequence[Dim]) -> Value | None:
    if x.op is reshape and (x.is_constant or x.args[0].shape == to):
        return reshape(x.args[0], to)
    if x.op is broadcast:
        small = reshaped_operand(x.args[0].shape, x.shape, tuple(to))
        return None if small is None else broadcast(reshape(x.args[0], small), to)
    return None


@reshape.numpy
def _(v: Value, x: str) -> str:
    return f"{x}.reshape({v.to})"


def reshape_groups(a: Shape, b: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes in `a` and `b` that hold the same elements."""
    ends = [(product(b[:j]), j) for j in reversed(range(1, len(b)))]
    cuts = [(0, 0)]
    for i in range(1, len(a)):
        before = product(a[:i])
        j = next((j for size, j in ends if size == before), 0)
        if j > cuts[-1][1] and product(a[i:]) == product(b[j:]):
            cuts.append((i, j))
    cuts.append((len(a), len(b)))
    return [
        (list(range(i, k)), list(range(j, m)))
        for (i, j), (k, m) in itertools.pairwise(cuts)
    ]


def reshaped_operand(operand: Shape, before: Shape, after: Shape) -> Shape | None:
    """The shape for what broadcast to `before`, so that it broadcasts to `after`."""
    shape: list[Dim] = []
    for old, new in reshape_groups(before, after):
        if all(operand[i] == 1 for i in old):
            shape += [1] * len(new)
        elif all(operand[i] == before[i] for i in old):
            shape += [after[j] for j in new]
        else:
            return None
    return tuple(shape)


@op
def assume(x: Value, to: Sequence[Dim]) -> Type:
    """x, whose dynamic sizes are known to equal these."""
    require(len(to) == x.rank, "the rank changes")
    return x.type.with_shape(to)


def _renamed(x: Value, to: Sequence[Dim]) -> str:
    return apart_from(x.rank, [i for i, n in enumerate(x.shape) if n != to[i]])


assume.declare(Trait.REARRANGES | Trait.RETYPES, roles=_renamed, shape="to")


@assume.sample
def _(s: Source, x: Value | None) -> Arguments:
    x = x or s.input()
    return x, x.shape


@assume.numpy
def _(v: Value, x: str) -> str:
    return f"{x}.reshape({v.to})"


@op
def broadcast(x: Value, to: Sequence[Dim]) -> Type:
    """Repeat axes of size 1. A dynamic axis that changes may be 1 at run time."""
    require(len(to) == x.rank, "a broadcast keeps the rank")
    for a, b in zip(x.shape, to, strict=True):
        require(a in (1, b) or not is_static([a]), f"cannot broadcast {x.type} to {to}")
    return x.type.with_shape(to)


def _stretched(x: Value, to: Sequence[Dim]) -> str:
    unknown = [i for i, n in enumerate(x.shape) if n not in (1, to[i])]
    return apart_from(x.rank, unknown)


broadcast.declare(
    Trait.REARRANGES | Trait.REPEATS | Trait.RETYPES, roles=_stretched, shape="to"
)


@broadcast.sample
def _(s: Source, x: Value | None) -> Arguments:
    x = x or s.input(
        [1, *s.shape(s.rank - 1)] if s.one_in(2) else s.against(tuple(s.shape()))
    )
    return x, [s.size() if n == 1 else n for n in x.shape]


@broadcast.simplify
def _(x: Value, to: Sequence[Dim]) -> Value | None:
    return broadcast(x.args[0], to) if x.op is broadcast else None


@broadcast.numpy
def _(v: Value, x: str) -> str:
    return f"np.broadcast_to({x}, {v.to})"


def unbroadcast(x: Value) -> Value:
    """What x repeats, if it only repeats axes whose size is statically 1."""
    if x.op is broadcast:
        pairs = zip(x.args[0].shape, x.shape, strict=True)
        return x.args[0] if all(a in (1, b) for a, b in pairs) else x
    return x


def unrepeated(x: Value) -> Array:
    """The elements of a constant, without the copies that a broadcast makes."""
    return array_of(unbroadcast(x))


def full(shape: Sequence[Dim], number: complex, element: Element) -> Value:
    """A splat."""
    return broadcast(constant(np.full((1,) * len(shape), number), element), shape)


def from_data(data: Data) -> Value:
    """A constant whose splat, if it is one, shows as a broadcast."""
    if data.resource or 0 in data.shape:
        return literal(data)
    small = compact(data.array)
    if small.shape == data.shape:
        return literal(data)
    return broadcast(constant(small, data.element), data.shape)


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape that all of these broadcast to: each axis agrees or is 1."""
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0])
    require(len({len(s) for s in shapes}) == 1, "the operands differ in rank")
    sizes = [{n for n in axis if n != 1} or {1} for axis in zip(*shapes, strict=True)]
    require(all(len(s) == 1 for s in sizes), f"the shapes {shapes} do not broadcast")
    return tuple(s.pop() for s in sizes)


def broadcast_together(xs: Sequence[Value]) -> list[Value]:
    """Operands whose dynamic axes may be 1 at run time, made to agree."""
    common: list[Dim] = []
    for axis in zip(*(x.shape for x in xs), strict=True):
        sizes = sorted({n for n in axis if n != 1}, key=repr) or [1]
        known = [n for n in sizes if isinstance(n, int)]
        common.append(known[0] if known else functools.reduce(larger, sizes))
    return [
        broadcast(x, [1 if n == 1 else m for n, m in zip(x.shape, common, strict=True)])
        for x in xs
    ]


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return reshape(x, replaced((1,) * rank, axis, x.type.size))


def shrunk(x: Value) -> Value:
    """A constant, with each axis along which it does not vary cut to size 1."""
    array = compact(array_of(x))
    for axis in range(x.rank):
        first = array[(slice(None),) * axis + (slice(1),)]
        if np.array_equal(np.broadcast_to(first, array.shape), array):
            array = first
    return constant(array, x.element)


def canonical(term: Value) -> Value:
    """A small constant as a literal, so that equal ones are one term."""
    if term.op is literal or not term.is_constant:
        return term
    if term.op is broadcast:
        return broadcast(canonical(term.args[0]), term.shape)
    try:
        small = term.type.size <= SMALL
        return literal(Data.of(array_of(term), term.element)) if small else term
    except Unsupported:
        return term
