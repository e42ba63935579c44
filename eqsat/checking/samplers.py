"""For each op, operands and attributes that fit the operands it already has.

A sampler takes the op's operands, None where it is free to choose, and gives all the
op's arguments. What does not fit after all is declined when the op is built.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eqsat.checking.choices import Choices
from eqsat.checking.values import ordinary
from eqsat.errors import Declined, require
from eqsat.formats.mlir.linalg import generics, named
from eqsat.formats.mlir.linalg.form import structured
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Shape, static
from eqsat.ir.types import F32, I1, I32, INDEX, Element, Type, element
from eqsat.ir.value import Op, Value, postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling
from eqsat.ops.constants import constant, leaf

ELEMENTS = [
    element(name)
    for name in [
        "f32",
        "i32",
        "f32",
        "f16",
        "i8",
        "f32",
        "f64",
        "bf16",
        "i16",
        "i64",
        "i1",
    ]
]
_NUMBERS = [0, 1, 2, -1, 3, 0.5, 6, -0.0, 0, 0.25, -3, np.inf, np.nan, 1e30]


class Source:
    """Makes the inputs and constants of one case."""

    def __init__(
        self, choices: Choices, elements: Sequence[Element] = ELEMENTS
    ) -> None:
        self.choices, self.elements = choices, elements
        self.element, self.rank = choices.pick(elements), choices.pick([2, 4, 4, 3, 1])
        # With few sizes, operands that were made apart often fit.
        self._sizes = [1 + choices.below(6) for _ in range(3)]
        self.inputs: list[Value] = []

    def size(self) -> int:
        return self.choices.pick(self._sizes)

    def shape(self, rank: int | None = None) -> list[int]:
        return [self.size() for _ in range(self.rank if rank is None else rank)]

    def input(
        self, shape: Sequence[int] | None = None, like: Element | None = None
    ) -> Value:
        type_ = Type(
            tuple(self.shape() if shape is None else shape), like or self.element
        )
        self.inputs.append(leaf(("input", len(self.inputs)), type_))
        return self.inputs[-1]

    def number(
        self, shape: Sequence[int], like: Element, number: float | None = None
    ) -> Value:
        number = self.choices.pick(_NUMBERS) if number is None else number
        require(not like.is_integer or abs(number) < 128, "no such integer")
        return constant(np.full(shape, number), like)

    def operand(self, shape: Sequence[int], like: Element) -> Value:
        """An input, or some kind of constant."""
        kind = self.choices.below(5)
        if kind < 2:
            return self.input(shape, like) if kind else self.number(shape, like)
        rng = np.random.default_rng(self.choices.below(1000))
        fractions = kind == 2 and like.is_float
        return constant(
            rng.integers(5, size=shape) / 4
            if fractions
            else ordinary(shape, like, rng),
            like,
        )

    def against(self, shape: Shape) -> list[int]:
        """A shape that broadcasts to this one."""
        kind, axis = self.choices.below(5), self.choices.below(len(shape) or 1)
        keep = [(), range(len(shape)), [len(shape) - 1], [axis], [0, axis]][kind]
        return [int(n) if i in keep else 1 for i, n in enumerate(shape)]

    def sides(self, rank: int, most: int = 3) -> list[int]:
        """An amount for each axis; often only for those of an image."""
        inner = self.choices.one_in(2)
        amounts = [self.choices.below(most) for _ in range(rank)]
        return [0 if inner and i in (0, rank - 1) else n for i, n in enumerate(amounts)]

    def axis(self, x: Value) -> int:
        require(x.rank, "it has no axis")
        return self.choices.below(x.rank)

    def positions(self, size: int, count: int) -> list[int]:
        if self.choices.one_in(2):
            return [i * size // count for i in range(count)]
        return [self.choices.below(size) for _ in range(count)]


Sampler = Callable[..., Sequence[Any]]
SAMPLERS: Registry[Op[...], Sampler] = Registry()
samples = SAMPLERS.of


def sample(s: Source, op: Op[...], operands: Sequence[Value | None]) -> Sequence[Any]:
    """An op's operands and then its attributes."""
    return SAMPLERS.get(op, _alike)(s, op, *operands)


def _attribute(s: Source, op: Op[...], name: str) -> Any:
    """An attribute of a user's op, by its annotation."""
    kind = (
        str(typing.get_type_hints(op.type_rule).get(name, "int"))
        if op.mlir_name
        else "Element"
    )
    options: dict[str, Sequence[Any]] = {
        "Element": s.elements,
        "bool": [False, True],
        "float": [1.0, 0.5, 0.0, -2.0],
        "int": [0, 1, 2, 3],
    }
    found = next((values for key, values in options.items() if key in kind), None)
    require(found, f"cannot generate {op.name}'s {name}")
    several = "Sequence" in kind or "tuple" in kind
    return (
        [s.choices.pick(found or ()) for _ in range(s.rank)]
        if several
        else s.choices.pick(found or ())
    )


def _alike(s: Source, op: Op[...], *given: Value | None) -> Sequence[Any]:
    """Operands that broadcast together. A user's op may also get others."""
    operands = list(given)
    if not any(operands):
        first = s.choices.below(len(operands))
        operands[first] = s.input(like=I1 if op is ew.select and not first else None)
    known = [x for x in operands if x]
    like = (
        s.element if op is ew.select and known[-1].element is I1 else known[-1].element
    )
    for i, x in enumerate(operands):
        if x is None:
            shape = (
                s.shape()
                if op.mlir_name and s.choices.one_in(2)
                else s.against(known[0].shape)
            )
            operands[i] = s.operand(shape, I1 if op is ew.select and not i else like)
    return [*operands, *(_attribute(s, op, name) for name in op.attr_names)]


@samples(mv.transpose)
def _transpose(s: Source, _: Op[...], x: Value | None) -> Sequence[Any]:
    x = x or s.input()
    return x, s.choices.shuffled(x.rank)


@samples(mv.reshape)
def _reshape(s: Source, _: Op[...], x: Value | None) -> Sequence[Any]:
    x = x or s.input()
    rest, shape = int(x.type.size), []
    for _axis in range(s.choices.pick([1, 2, s.rank, 3]) - 1):
        shape.append(
            s.choices.pick([n for n in range(1, rest + 1) if not rest % n] or [0])
        )
        rest //= shape[-1] or 1
    return x, [*shape, rest]


@samples(mv.broadcast)
def _broadcast(s: Source, _: Op[...], x: Value | None) -> Sequence[Any]:
    x = x or s.input(
        [1, *s.shape(s.rank - 1)]
        if s.choices.one_in(2)
        else s.against(tuple(s.shape()))
    )
    return x, [s.size() if n == 1 else n for n in x.shape]


@samples(mv.slice_)
def _slice(s: Source, _: Op[...], x: Value | None) -> Sequence[Any]:
    x = x or s.input()
    starts = s.sides(x.rank, 2) if s.choices.one_in(2) else [0] * x.rank
    steps = [1 + n for n in s.sides(x.rank, 2)] if s.choices.one_in(4) else []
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


@samples(mv.pad)
def _pad(s: Source, _: Op[...], x: Value | None, value: Value | None) -> Sequence[Any]:
    x = x or s.input()
    lowest = reductions.identity(ew.maximum, x.element)
    fills = [
        lambda: s.number((), x.element, 0),
        lambda: s.operand((), x.element),
        lambda: constant(lowest, x.element),
    ]
    value = value or s.choices.pick(fills)()
    return (
        x,
        value,
        s.sides(x.rank),
        s.sides(x.rank),
        s.sides(x.rank) if s.choices.one_in(3) else (),
    )


@samples(mv.concat)
def _concat(s: Source, _: Op[...], *parts: Value | None) -> Sequence[Any]:
    first = next((x for x in parts if x), None) or s.input()
    axis = s.axis(first)
    others = (
        x or s.operand(mv.replaced(first.shape, axis, s.size()), first.element)
        for x in parts[1:]
    )
    return parts[0] or first, *others, axis


@samples(mv.reverse, reductions.softmax, reductions.argmax)
def _along(s: Source, _: Op[...], x: Value | None) -> Sequence[Any]:
    x = x or s.input()
    return x, s.axis(x)


@samples(mv.take, resampling.interpolate)
def _take(s: Source, op: Op[...], x: Value | None) -> Sequence[Any]:
    x = x or s.input()
    axis = s.axis(x)
    size = int(x.shape[axis])
    count = s.choices.pick([2 * size, 3, 5])
    if op is mv.take:
        return x, axis, s.positions(size, count)
    weights = [s.choices.below(5) / 4 for _ in range(count)]
    return x, axis, s.positions(size, count), s.positions(size, count), weights


@samples(mv.gather)
def _gather(
    s: Source, _: Op[...], x: Value | None, *indices: Value | None
) -> Sequence[Any]:
    x = x or s.input(s.shape(len(indices)))
    require(x.rank == len(indices), "it needs an index for each axis")
    lines = [
        mv.along(
            constant(s.positions(n, s.choices.pick([n, 2 * n, 3])), INDEX), i, x.rank
        )
        for i, n in enumerate(static(x.shape))
    ]
    return x, *(given or line for given, line in zip(indices, lines, strict=True))


@samples(reductions.reduce, reductions.pool)
def _reduce(s: Source, op: Op[...], x: Value | None) -> Sequence[Any]:
    x, combine = (
        x or s.input(),
        s.choices.pick([ew.add, ew.maximum, *reductions.COMBINERS]),
    )
    if op is reductions.reduce:
        return x, combine, sorted({s.axis(x) for _ in range(1 + s.choices.one_in(3))})
    window, strides, gaps = (
        [1 + n for n in s.sides(x.rank, most)]
        for most in (3, 2, 1 + s.choices.one_in(4))
    )
    return x, combine, window, strides, gaps


def _weights(s: Source, shape: list[int], axis: int, like: Element) -> Value:
    if s.choices.one_in(12):  # some rules only trouble with large weights
        shape[axis] = 1 + 4100 * shape[axis] // int(np.prod(shape))
    return s.operand(shape, like)


@samples(pr.matmul)
def _matmul(s: Source, _: Op[...], a: Value | None, b: Value | None) -> Sequence[Any]:
    if b and not a:
        require(b.rank > 1, "it is no matrix")
        a = s.operand([*static(b.shape[:-2]), s.size(), int(b.shape[-2])], b.element)
    a = a or s.input(s.shape(3 if s.rank == 3 else 2))
    require(a.rank > 1, "it is no matrix")
    b = b or _weights(
        s, [*static(a.shape[:-2]), int(a.shape[-1]), s.size()], -1, a.element
    )
    wide = {"i8": I32, "f16": F32}.get(a.element.name)
    return a, b, wide if s.choices.one_in(2) else None


@samples(pr.conv, pr.depthwise_conv, pr.conv_transpose)
def _conv(
    s: Source, op: Op[...], x: Value | None, w: Value | None, bias: Value | None
) -> Sequence[Any]:
    x, pick = x or s.input(s.shape(4)), s.choices.pick
    require(x.rank == 4 and x.element.kind != "bool", "it is no image")
    size, c = (
        pick([(1, 1), (3, 3), (2, 2), (5, 5), (1, 3), (3, 1), (1, 5), (3, 2)]),
        int(x.shape[3]),
    )
    if op is pr.depthwise_conv:
        w = w or s.operand([*size, c], x.element)
    else:
        w = w or _weights(s, [s.size(), *size, c], 0, x.element)
    strides = pick([(1, 1), (2, 2), (1, 1), (1, 2), (3, 2)])
    gaps = (1, 1) if op is pr.conv_transpose else pick([(1, 1), (1, 1), (1, 1), (2, 1)])
    amounts = [0, 1, 2, -1] if op is pr.conv_transpose else [0, 1, 2]
    padded = s.choices.one_in(2)
    rows, columns = ((pick(amounts) * padded, pick(amounts) * padded) for _ in range(2))
    window = pr.Window(strides, gaps, (rows, columns))
    zero_points = (
        (pick([0, 3, -1]), pick([0, -2])) if x.element.name == "i8" else (0, 0)
    )
    wide = I32 if x.element.name == "i8" else x.element
    shape = op(x, w, mv.full([1] * 4, 0, wide), window, zero_points).shape
    require(min(static(shape)) > 0, "it is empty")
    return x, w, bias or s.operand(s.against(shape), wide), window, zero_points


@samples(resampling.resize)
def _resize(s: Source, _: Op[...], x: Value | None) -> Sequence[Any]:
    x, pick = x or s.input(s.shape(4)), s.choices.pick
    require(
        x.rank == 4 and x.element.name in ("f32", "f16", "bf16", "i8"),
        "TOSA has no such resize",
    )
    axes = [
        resampling.Sampling(
            *pick(
                [(2, 1, 0, 1), (4, 2, -1, 1), (1, 1, 0, 0), (3, 1, 0, 0), (6, 2, -2, 2)]
            )
        )
        for _ in range(2)
    ]
    bilinear = s.choices.one_in(2)
    return x, *axes, bilinear, I32 if bilinear and x.element.is_integer else x.element


@samples(structured)
def _structured(s: Source, _: Op[...], *given: Value | None) -> Sequence[Any]:
    """One of the structured ops that some neutral op is written as."""
    ops: list[Op[...]] = [pr.matmul, pr.conv, mv.transpose, mv.broadcast]
    ops += [reductions.pool, *ew.KINDS]
    op = s.choices.pick(ops[: s.choices.pick([5, 20, 99])])
    term = op(*sample(s, op, [None] * op.arity))
    require(not term.is_constant and term.args, "it is constant")
    terms = [
        t for t in postorder([generics.lower(term)], term.args) if t.op is structured
    ]
    require(terms, "it is no structured op")
    form = terms[-1].form
    operands: Sequence[Value] = terms[-1].args
    try:
        naming = s.choices.pick([None, None, named.as_any_named, named.as_category])
        form, operands = naming(form, operands) if naming else (form, operands)
    except Declined:
        pass
    fresh = [
        x if x.is_constant or not x.args else s.input(static(x.shape), x.element)
        for x in operands
    ]
    return *fresh, form, terms[-1].type, True
