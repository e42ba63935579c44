"""Ops that move elements and compute nothing."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.errors import Unsupported, require
from eqsat.ir.affine import AffineMap
from eqsat.ir.data import SMALL, Data, compact
from eqsat.ir.roles import WHOLE, apart_from, letters, signature
from eqsat.ir.sizes import Dim, Shape, is_static, larger, product, static
from eqsat.ir.types import INDEX, Element, Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops.constants import array_of, constant, literal
from eqsat.ops.sampling import Arguments, Source, along_an_axis

Perm = Sequence[int]
_MOVES = Trait.REARRANGES | Trait.ANY_LAYOUT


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
    ends = {product(b[:j]): j for j in range(1, len(b))}
    cuts = [(0, 0)]
    for i in range(1, len(a)):
        j = ends.get(product(a[:i]), 0)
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


slice_.declare(_MOVES, roles=_sliced, per_axis=("starts", "steps"), shape="sizes")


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


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


@op
def insert(
    x: Value, part: Value, starts: Sequence[Dim], steps: Sequence[Dim] = ()
) -> Type:
    """x, with `part` in place of one of its slices."""
    require(x.element is part.element and x.rank == part.rank, "the types differ")
    return x.type


@insert.numpy
def _(v: Value, x: str, part: str) -> str:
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


pad.declare(Trait.ANY_LAYOUT, roles=_padded, per_axis=("low", "high", "interior"))  # type: ignore[arg-type]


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
    if any(is_static([n]) and n < 1 for n in sizes):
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
    Trait.ANY_LAYOUT, roles=lambda xs, axis: apart_from(xs[0].rank, [axis]), axis="axis"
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


reverse.declare(_MOVES, roles=on_one_axis, axis="axis")
reverse.sample(along_an_axis)


@reverse.simplify
def _(x: Value, axis: int) -> Value | None:
    return x if x.shape[axis] == 1 else None


@reverse.numpy
def _(v: Value, x: str) -> str:
    return f"np.flip({x}, {v.axis})"


@op
def view(x: Value, indexing: AffineMap, to: Sequence[Dim]) -> Type:
    """Element i of the result is `x[indexing(i)]`, for a map without divisions."""
    require(len(indexing.results) == x.rank and indexing.rank == len(to), "wrong rank")
    require(all(r.linear is not None for r in indexing.results), "the map divides")
    return x.type.with_shape(to)


@view.numpy
def _(v: Value, x: str) -> str:
    results = v.indexing.results
    steps = tuple(tuple(r.linear.get(i, 0) for r in results) for i in range(v.rank))
    return f"view({x}, {v.to}, {tuple(r.offset for r in results)}, {steps})"


@op
def take(x: Value, axis: int, indices: Sequence[int]) -> Type:
    """The elements at these fixed positions along an axis."""
    require(all(0 <= i < x.shape[axis] for i in indices), "an index is out of range")
    return x.type.with_shape(replaced(x.shape, axis, len(indices)))


take.declare(_MOVES, roles=on_one_axis, axis="axis")


@take.sample
def _(s: Source, x: Value | None) -> Arguments:
    x, axis = along_an_axis(s, x)
    size = int(x.shape[axis])
    return x, axis, s.positions(size, s.pick([2 * size, 3, 5]))


@take.simplify
def _(x: Value, axis: int, indices: Sequence[int]) -> Value | None:
    n = len(indices)
    if x.shape[axis] == 1:
        return broadcast(x, replaced(x.shape, axis, n))
    steps = set(np.diff(indices).tolist()) or {1}
    if n and len(steps) == 1 and (step := steps.pop()):
        part = slice_axis(x, axis, min(indices), n, abs(step))
        return part if step > 0 else reverse(part, axis)
    return None


@take.numpy
def _(v: Value, x: str) -> str:
    return f"np.take({x}, {v.indices}, {v.axis})"


@op
def gather(operands: Sequence[Value]) -> Type:
    """`x[i, j, ...]` for operands x, i, j, ...: indices of one rank, which broadcast."""
    x, *indices = operands
    require(len(indices) == x.rank > 0, "gather needs an index for every axis")
    require(all(i.element.name == "index" for i in indices), "indices must be `index`")
    return x.type.with_shape(broadcast_shape([i.shape for i in indices]))


def _gathered(operands: Sequence[Value]) -> str:
    x, *indices = operands
    return signature([WHOLE * x.rank, *["..."] * len(indices)], "...")


gather.declare(Trait.REARRANGES, roles=_gathered)


@gather.sample
def _(s: Source, x: Value | None, *indices: Value | None) -> Arguments:
    x = x or s.input(s.shape(len(indices)))
    require(x.rank == len(indices), "it needs an index for each axis")
    lines = [
        along(constant(s.positions(n, s.pick([n, 2 * n, 3])), INDEX), i, x.rank)
        for i, n in enumerate(static(x.shape))
    ]
    return x, *(given or line for given, line in zip(indices, lines, strict=True))


@gather.numpy
def _(v: Value, x: str, *indices: str) -> str:
    return f"gather({x}, {', '.join(indices)})"


@op
def scatter(x: Value, indices: Value, updates: Value) -> Type:
    """x (N, K, C) with row `indices[n, w]` set to `updates[n, w]`."""
    return x.type


@scatter.numpy
def _(v: Value, x: str, indices: str, updates: str) -> str:
    return f"insert({x}, (np.arange(len({x}))[:, None], {indices}), {updates})"


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape that all of these broadcast to: each axis agrees or is 1."""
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
