"""One run forwards and one backwards show how far every product's rounding travels."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.compare.evaluator import Evaluator, Sizes
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ops.containment import contained
from eqsat.precision.adjoints import Back, Computed, adjoint_of


class Passage(NamedTuple):
    """What went through a product: `x @ w` forwards, and gradients backwards."""

    term: Value
    x: Array
    w: Array
    of_result: Array


class _Step(NamedTuple):
    result: int
    backs: list[tuple[int, Back]]
    #: For a watched product. Its gradient is one to use if no other reaches it.
    passage: Passage | None


def signs(shape: Sequence[int], rng: np.random.Generator) -> Array:
    return np.asarray(rng.integers(0, 2, shape, np.int8) * np.float32(2) - 1)


class Tape(Evaluator):
    """An evaluator that records all that follows from the watched products."""

    def __init__(self, watched: Container[Value], rng: np.random.Generator) -> None:
        super().__init__()
        self._watched, self._rng = watched, rng
        self._steps: list[_Step] = []
        #: By the `id` of each recorded array that is still there.
        self._numbers: dict[int, int] = {}
        self._count = itertools.count()

    def __call__(self, term: Value, operands: Sequence[Array], sizes: Sizes) -> Array:
        if term.op is contained:  # samples are taken to be ordinary data
            return operands[0]
        plain = functools.partial(super().__call__, term, sizes=sizes)
        numbers = [self._numbers.get(id(x)) for x in operands]
        is_watched = term in self._watched
        if not (term.element.is_float and (is_watched or any(numbers))):
            return plain(operands)
        if not (adjoint := adjoint_of(term)):
            if not term.op.definition:
                return plain(operands)
            args, definition = self._definition(term)
            return self.of(definition, dict(zip(args, operands, strict=True)), sizes)
        result = plain(operands).view()
        self._numbers[id(result)] = number = next(self._count) + 1
        weakref.finalize(result, self._numbers.pop, id(result), None).atexit = False
        computed = Computed(term, operands, result, plain)
        backs = ((n, n and adjoint(computed, i)) for i, n in enumerate(numbers))
        passage = None
        if is_watched:
            size = np.float32(1 / (np.linalg.norm(result) or 1))
            passage = Passage(term, operands[0], operands[1], np.asarray(size))
        self._steps.append(
            _Step(number, [(n, b) for n, b in backs if n and b], passage)
        )
        return result

    def backwards(self, seeds: Sequence[tuple[Array, Array]]) -> Iterator[Passage]:
        """Each watched product, last first, given some results with their gradients.

        One that no gradient reaches, as before an op that only its framework knows,
        counts as a result itself.
        """
        gradients: dict[int, Array] = {}

        def add(number: int, g: Array) -> None:
            gradients[number] = gradients[number] + g if number in gradients else g

        for result, seed in seeds:
            add(self._numbers.get(id(result), 0), seed)
            gradients.pop(0, None)
        while self._steps:
            number, backs, passage = self._steps.pop()
            g = gradients.pop(number, None)
            if passage:
                if g is None:
                    shape = *passage.x.shape[:-1], passage.w.shape[-1]
                    g = signs(shape, self._rng) * passage.of_result
                yield passage._replace(of_result=g)
            if g is not None:
                for operand, back in backs:
                    add(operand, back(g))
