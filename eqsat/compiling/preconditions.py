"""Checks a call's arguments for what a converted model asserts, since IREE drops assertions."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from eqsat.errors import Error
from eqsat.ir.sizes import Size, Symbol, symbols
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import array_of, leaf
from eqsat.validation.evaluator import Evaluator, Sizes

Shapes = tuple[tuple[int, ...], ...]


def _symbols_of(term: Value) -> list[Symbol]:
    sizes = (n for n in (*term.shape, *term.attrs) if isinstance(n, Size))
    return [symbol for size in sizes for symbol in symbols(size)]


class Preconditions:
    """Those that follow from the inputs' sizes and integers. Others would run the model."""

    def __init__(
        self, name: str, inputs: Sequence[Value], assertions: Mapping[Value, str]
    ) -> None:
        self._name, self._inputs, self._messages = name, inputs, assertions
        on_sizes, on_data = list[Value](), list[Value]()
        for truth in assertions:
            terms = postorder([truth], constants=False)
            leaves = {term for term in terms if term.op is leaf}
            sources = {s.source for term in terms for s in _symbols_of(term)}
            is_cheap = all(term.element.is_integer for term in terms)
            if is_cheap and leaves <= {*inputs} and sources <= {*range(len(inputs))}:
                (on_data if leaves else on_sizes).append(truth)
        self._on_sizes = postorder(on_sizes, constants=False)
        self._on_data = postorder(on_data, inputs, constants=False)
        self._evaluator = Evaluator()
        self._sizes = functools.lru_cache(1024)(self._checked_sizes)

    def check(self, arrays: Sequence[Array]) -> None:
        sizes = self._sizes(tuple(x.shape for x in arrays))
        self._compute(
            self._on_data, dict(zip(self._inputs, arrays, strict=True)), sizes
        )

    def _checked_sizes(self, shapes: Shapes) -> Sizes:
        sizes = {
            repr(size): n
            for x, shape in zip(self._inputs, shapes, strict=True)
            for size, n in zip(x.shape, shape, strict=False)
        }
        self._compute(self._on_sizes, {}, sizes)
        return sizes

    def _compute(
        self, terms: Sequence[Value], known: dict[Value, Array], sizes: Sizes
    ) -> None:
        for term in terms:
            operands = [known[x] if x in known else array_of(x) for x in term.args]
            known[term] = self._evaluator(term, operands, sizes)
            if term in self._messages and not known[term]:
                raise Error(f"{self._name}: {self._messages[term]}")
