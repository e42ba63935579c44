"""Ops that cut a tensor, extend it, join several, or turn one round."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.errors import require
from eqsat.ir.roles import apart_from, letters, signature
from eqsat.ir.sizes import Dim, Shape, is_static, static
from eqsat.ir.types import Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops.constants import constant
from eqsat.ops.movement.shapes import (
    assume,
    broadcast,
    replaced,
)
from eqsat.ops.sampling import Arguments, Source, along_an_axis

_JOINS = Trait.ASSEMBLES | Trait.ANY_LAYOUT


@op
def slice_(
    x: Value, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[Dim] = ()
) -> Type:
    """Along each axis, `size` elements from `start`; `steps` default to 1."""
    require(len(starts) == len(sizes) == x.rank, "a slice needs every axis")
    for n, start, size, step in zip(
        x.shape, starts, sizes, steps or [1] * x.rank, strict=True
    ):
        if is_static([n, start, size, step]) and size:
            inside = start >= 0 and step > 0 and start + (size - 1) * step < n
            require(inside, "the slice leaves the tensor")
    return x.type.with_shape(sizes)


def _sliced(
    x: Value, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[Dim] = ()
) -> str:
    cut = [i for i, n in enumerate(x.shape) if (starts[i], sizes[i]) != (0, n)]
    return apart_from(x.rank, cut + [i for i, k in enumerate(steps) if k != 1])


slice_.declare(
    Trait.REARRANGES | Trait.ANY_LAYOUT,
    roles=_sliced,
    per_axis=("starts", "steps"),
    shape="sizes",
)


@slice_.sample
def _(s: Source, x: Value | None) -> Arguments:
    x = x or s.input()
    starts = s.sides(x.rank, 2) if s.one_in(2) else [0] * x.rank
    steps = [1 + n for n in s.sides(x.rank, 2)] if s.one_in(4) else []
    spans = [
        n - a - b
        for n, a, b in zip(static(x.shape), starts, s.sides(x.rank, 2), strict=True)
    ]
    require(min(spans, default=1) > 0, "it is empty")
    return (
        x,
        starts,
        [-(-n // k) for n, k in zip(spans, steps or [1] * x.rank, strict=True)],
        steps,
    )


@slice_.simplify
def _(
    x: Value, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[Dim] = ()
) -> Value | None:
    if steps and all(s == 1 or n == 1 for s, n in zip(steps, sizes, strict=True)):
        return slice_(x, starts, sizes)
    if x.shape == sizes and all(s == 0 for s in starts) and not steps:
        return x
    if x.op is broadcast and set(x.args[0].shape) == {1}:
        return broadcast(x.args[0], sizes)
    return None


def steps_of(v: Value) -> Shape:
    """The steps of a slice or an insert, one for each axis."""
    return v.steps or (1,) * v.rank


def _subscripts(whole: Shape, starts: Shape, sizes: Shape, steps: Shape) -> list[str]:
    return [
        ":"
        if (start, size, step) == (0, n, 1)
        else f"{start}:{start + size * step}" + ("" if step == 1 else f":{step}")
        for n, start, size, step in zip(whole, starts, sizes, steps, strict=True)
    ]


@slice_.numpy
def _(v: Value, x: str) -> str:
    if not is_static(v.starts):  # NumPy would cut it short, or count from the end
        return f"subview({x}, {v.starts}, {v.sizes}, {steps_of(v)})"
    parts = _subscripts(v.args[0].shape, v.starts, v.sizes, steps_of(v))
    return f"{x}[{', '.join(parts) or '...'}]"


def slice_axis(x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value:
    """Slice one axis and keep the others whole."""
    return slice_(
        x,
        replaced((0,) * x.rank, axis, start),
        replaced(x.shape, axis, size),
        replaced((1,) * x.rank, axis, step),
    )


@op
def insert(
    x: Value, part: Value, starts: Sequence[Dim], steps: Sequence[Dim] = ()
) -> Type:
    """x, with `part` in place of one of its slices."""
    require(x.element is part.element and x.rank == part.rank, "the types differ")
    return x.type


insert.declare(Trait.ASSEMBLES)


@insert.numpy
def _(v: Value, x: str, part: str) -> str:
    if not is_static(v.starts):
        return f"with_subview({x}, {part}, {v.starts}, {steps_of(v)})"
    parts = _subscripts(v.shape, v.starts, v.args[1].shape, steps_of(v))
    return f"insert({x}, np.s_[{', '.join(parts) or '...'}], {part})"


@op
def pad(
    x: Value,
    value: Value,
    low: Sequence[Dim],
    high: Sequence[Dim],
    interior: Sequence[int] = (),
) -> Type:
    """Put `value`, of rank 0, before, after and between the elements of each axis."""
    require(value.type == Type((), x.element), "pad with a scalar of the same type")
    require(len(low) == len(high) == x.rank, "padding needs every axis")
    require(all(p >= 0 for p in (*low, *high) if is_static([p])), "negative padding")
    sides = zip(x.shape, low, high, interior or [0] * x.rank, strict=True)
    return x.type.with_shape([a + n + (n - 1) * gap + b for n, a, b, gap in sides])


def _padded(x: Value, value: Value, *sides: Any) -> str:
    names = letters(x.rank, [i for side in sides for i, n in enumerate(side) if n != 0])
    return signature([names, ""], names)


pad.declare(_JOINS, roles=_padded, per_axis=("low", "high", "interior"))  # type: ignore[arg-type]


@pad.sample
def _(s: Source, x: Value | None, value: Value | None) -> Arguments:
    x = x or s.input()
    lowest = -(1 << x.element.bits - 1) if x.element.is_integer else -np.inf
    fills = [
        lambda: s.number((), x.element, 0),
        lambda: s.operand((), x.element),
        lambda: constant(lowest, x.element),
    ]
    value, low, high = value or s.pick(fills)(), s.sides(x.rank), s.sides(x.rank)
    return x, value, low, high, s.sides(x.rank) if s.one_in(3) else ()


@pad.simplify
def _(
    x: Value,
    value: Value,
    low: Sequence[Dim],
    high: Sequence[Dim],
    interior: Sequence[int] = (),
) -> Value | None:
    if interior:
        return None if any(interior) else pad(x, value, low, high)
    return x if all(p == 0 for p in (*low, *high)) else None


@pad.numpy
def _(v: Value, x: str, value: str) -> str:
    return f"pad({x}, {value}, {v.low}, {v.high}, {v.interior or (0,) * v.rank})"


def pad_or_crop(
    x: Value, number: complex, low: Sequence[int], high: Sequence[int]
) -> Value:
    """Pad with `number`; a negative amount crops that side instead."""
    starts = [max(0, -p) for p in low]
    sizes = [n - a + min(0, b) for n, a, b in zip(x.shape, starts, high, strict=True)]
    grown = [[max(0, p) for p in side] for side in (low, high)]
    value = constant(number, x.element)
    # A crop may reach into the other side's padding.
    if any(
        n < 1 if is_static([n]) else a * b < 0
        for n, a, b in zip(sizes, low, high, strict=True)
    ):
        sizes = [n + a + b for n, a, b in zip(sizes, *grown, strict=True)]
        return slice_(pad(x, value, *grown), starts, sizes)
    return pad(slice_(x, starts, sizes), value, *grown)


@op
def concat(xs: Sequence[Value], axis: int) -> Type:
    """Join tensors along an axis."""
    others = {(replaced(x.shape, axis, 0), x.element) for x in xs}
    require(len(others) == 1, "the operands of concat differ off the axis")
    total = sum(x.shape[axis] for x in xs)
    return xs[0].type.with_shape(replaced(xs[0].shape, axis, total))


concat.declare(
    _JOINS, roles=lambda xs, axis: apart_from(xs[0].rank, [axis]), axis="axis"
)


@concat.sample
def _(s: Source, *parts: Value | None) -> Arguments:
    first = next((x for x in parts if x), None) or s.input()
    axis = s.axis(first)
    others = (
        x or s.operand(replaced(first.shape, axis, s.size()), first.element)
        for x in parts[1:]
    )
    return parts[0] or first, *others, axis


@concat.simplify
def _(xs: Sequence[Value], axis: int) -> Value | None:
    return xs[0] if len(xs) == 1 else None


@concat.numpy
def _(v: Value, *xs: str) -> str:
    return f"np.concatenate([{', '.join(xs)}], {v.axis})"


def joined(xs: Sequence[Value], axis: int) -> Value:
    """`concat` of operands that MLIR requires to agree off the axis."""
    shape = common_shape(xs)
    return concat([assume(x, replaced(shape, axis, x.shape[axis])) for x in xs], axis)


def common_shape(xs: Sequence[Value]) -> list[Dim]:
    """What is known of the one shape that all of these have at run time."""
    axes = zip(*(x.shape for x in xs), strict=True)
    return [next((n for n in axis if isinstance(n, int)), axis[0]) for axis in axes]


@op
def reverse(x: Value, axis: int) -> Type:
    """Read an axis backwards."""
    require(0 <= axis < x.rank, f"there is no axis {axis}")
    return x.type


def on_one_axis(x: Value, axis: int, *_: Any, **__: Any) -> str:
    """The roles of an op that takes one axis whole."""
    return apart_from(x.rank, [axis])


reverse.declare(Trait.REARRANGES | Trait.ANY_LAYOUT, roles=on_one_axis, axis="axis")
reverse.sample(along_an_axis)


@reverse.simplify
def _(x: Value, axis: int) -> Value | None:
    return x if x.shape[axis] == 1 else None


@reverse.numpy
def _(v: Value, x: str) -> str:
    return f"np.flip({x}, {v.axis})"
