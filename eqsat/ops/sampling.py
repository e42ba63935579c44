"""Made-up operands and attributes, on which rules are checked.

An op's sampler takes a `Source` and the op's operands, None where it is free to choose.
It gives all the operands and then the attributes. What does not fit after all is
declined when the op is built. An op with no sampler gets those of `alike`.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from eqsat.errors import require
from eqsat.ir.sizes import Shape
from eqsat.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    Array,
    Element,
    Type,
)
from eqsat.ir.value import Op, Value
from eqsat.ops.constants import constant, leaf

T = TypeVar("T")
Arguments = Sequence[Any]

ELEMENTS = [F32, I32, F32, F16, I8, F32, F64, BF16, I16, I64, I1]
_NUMBERS = [0, 1, 2, -1, 3, 0.5, 6, -0.0, 0, 0.25, -3, np.inf, np.nan, 1e30]


def ordinary(shape: Sequence[int], element: Element, rng: np.random.Generator) -> Array:
    if element.kind == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if element.kind == "int":
        top = min(1 << element.bits - 1, 100)
        return np.asarray(rng.integers(-top, top, shape), element.dtype)
    parts = rng.standard_normal((2, *shape))
    values = parts[0] + 1j * parts[1] if element.kind == "complex" else parts[0]
    return np.asarray(values).astype(element.dtype)


class Source:
    """Makes the inputs, constants and attributes of one case.

    `below(n)` decides on a number under n. The first of any options is the simplest.
    """

    def __init__(
        self, below: Callable[[int], int], elements: Sequence[Element] = ELEMENTS
    ) -> None:
        self.below, self.elements = below, elements
        self.element, self.rank = self.pick(elements), self.pick([2, 4, 4, 3, 1])
        # With few sizes, operands that were made apart often fit.
        self._sizes = [1 + below(6) for _ in range(3)]
        self.inputs: list[Value] = []

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def one_in(self, count: int) -> bool:
        return self.below(count) == count - 1

    def shuffled(self, count: int) -> list[int]:
        rest = list(range(count))
        return [rest.pop(self.below(len(rest))) for _ in range(count)]

    def size(self) -> int:
        return self.pick(self._sizes)

    def amount(self, usual: int) -> int:
        """A stride, a padding or the like. The search for rare cases makes some larger."""
        return usual

    def patch(self) -> int:
        """The side of a window that is also its stride, or mostly 0."""
        return 0

    def pair(self, options: Sequence[tuple[int, int]]) -> tuple[int, int]:
        first, second = self.pick(options)
        return self.amount(first), self.amount(second)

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
        number = self.pick(_NUMBERS) if number is None else number
        require(not like.is_integer or abs(number) < 128, "no such integer")
        return constant(np.full(shape, number), like)

    def operand(self, shape: Sequence[int], like: Element) -> Value:
        """An input, or some kind of constant."""
        kind = self.below(5)
        if kind < 2:
            return self.input(shape, like) if kind else self.number(shape, like)
        rng = np.random.default_rng(self.below(1000))
        fractions = kind == 2 and like.is_float
        return constant(
            rng.integers(5, size=shape) / 4
            if fractions
            else ordinary(shape, like, rng),
            like,
        )

    def against(self, shape: Shape) -> list[int]:
        """A shape that broadcasts to this one."""
        kind, axis = self.below(5), self.below(len(shape) or 1)
        keep = [(), range(len(shape)), [len(shape) - 1], [axis], [0, axis]][kind]
        return [int(n) if i in keep else 1 for i, n in enumerate(shape)]

    def sides(self, rank: int, most: int = 3) -> list[int]:
        """An amount for each axis; often only for those of an image."""
        inner = self.one_in(2)
        amounts = [self.amount(self.below(most)) for _ in range(rank)]
        return [0 if inner and i in (0, rank - 1) else n for i, n in enumerate(amounts)]

    def axis(self, x: Value) -> int:
        require(x.rank, "it has no axis")
        return self.below(x.rank)

    def positions(self, size: int, count: int) -> list[int]:
        if self.one_in(2):
            return [i * size // count for i in range(count)]
        return [self.below(size) for _ in range(count)]


def sample(s: Source, op: Op[...], operands: Sequence[Value | None]) -> Arguments:
    """An op's operands and then its attributes."""
    return op.sampler(s, *operands) if op.sampler else alike(s, op, operands)


def along_an_axis(s: Source, x: Value | None) -> Arguments:
    """The sampler of an op that takes one operand and one of its axes."""
    x = x or s.input()
    return x, s.axis(x)


def alike(s: Source, op: Op[...], given: Sequence[Value | None]) -> Arguments:
    """Operands that broadcast together. A user's op may also get others."""
    operands = list(given)
    if not any(operands):
        operands[s.below(len(operands))] = s.input()
    known = [x for x in operands if x]
    for i, x in enumerate(operands):
        if x is None:
            free = op.mlir_name and s.one_in(2)
            shape = s.shape() if free else s.against(known[0].shape)
            operands[i] = s.operand(shape, known[-1].element)
    return [*operands, *(_attribute(s, op, name) for name in op.attr_names)]


def _attribute(s: Source, op: Op[...], name: str) -> Any:
    """An attribute, by its annotation. One without is an integer."""
    kind = str(typing.get_type_hints(op.type_rule).get(name, "int"))
    options: dict[str, Sequence[Any]] = {
        "Element": s.elements,
        "bool": [False, True],
        "float": [1.0, 0.5, 0.0, -2.0],
        "int": [0, 1, 2, 3],
    }
    found = next((values for key, values in options.items() if key in kind), ())
    require(found, f"cannot generate {op.name}'s {name}")
    several = "Sequence" in kind or "tuple" in kind
    return [s.pick(found) for _ in range(s.rank)] if several else s.pick(found)
