"""Programs from terms, without MLIR text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from eqsat.errors import Error, unknown
from eqsat.extract.dialect import Dialect
from eqsat.formats.mlir.functions import document_of
from eqsat.formats.mlir.write import DIALECTS
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import Dim, Size, Symbol
from eqsat.ir.types import Type, element
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.module import Module
from eqsat.ops.constants import constant, leaf


@dataclass(frozen=True)
class Argument:
    position: int


class Builder:
    """Collects a function's arguments. Compute on them with `eqsat.ops`."""

    def __init__(self) -> None:
        self._inputs: list[Value] = []

    def input(self, shape: Sequence[Dim | None], dtype: str = "f32") -> Value:
        """The next argument. None is a new dynamic size; another's size may be used."""
        for n in shape:
            if not (
                n is None or isinstance(n, Size) or (isinstance(n, Integral) and n >= 0)
            ):
                raise Error(f"{n!r} is no size; a dynamic one is None")
        number = len(self._inputs)
        sizes = (
            Size.of(Symbol(number, i)) if n is None else n for i, n in enumerate(shape)
        )
        self._inputs.append(leaf(Argument(number), Type(tuple(sizes), element(dtype))))
        return self._inputs[-1]

    def constant(self, values: ArrayLike, dtype: str = "f32") -> Value:
        return constant(np.array(values), element(dtype))

    def build(
        self, *results: Value, dialect: str = "linalg", name: str = "main"
    ) -> Module:
        """A module with one function, in "linalg" or "tosa"."""
        if dialect not in DIALECTS:
            raise unknown("dialect", dialect, DIALECTS)
        return module_of(self._inputs, results, DIALECTS[dialect], name)


@exclusive()
def module_of(
    inputs: Sequence[Value],
    results: Sequence[Value],
    dialect: Dialect,
    name: str = "main",
    fuse: bool = False,
) -> Module:
    """A function of these leaves. The sizes of input i have symbols of source i."""
    if not results or not all(isinstance(r, Value) for r in results):
        raise Error("a function returns one Value or more")
    if any(
        t.op is leaf and t not in inputs for t in postorder(results, constants=False)
    ):
        raise Error("a result depends on an input of another builder")
    graph = Graph(name, tuple(inputs), (), tuple(results))
    return Module(document_of([graph], dialect, "<builder>", fuse))
