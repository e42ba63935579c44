"""Programs from terms, without MLIR text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from eqsat.errors import Error, unknown
from eqsat.formats.mlir.document import Document
from eqsat.formats.mlir.emitter import Dialect, Emitter, quoted
from eqsat.formats.mlir.legal import fused, legalized
from eqsat.formats.mlir.linalg.write import LINALG
from eqsat.formats.mlir.program import MlirType
from eqsat.formats.mlir.tosa.write import TOSA
from eqsat.ir.sizes import Dim, Size, Symbol
from eqsat.ir.types import Type, element
from eqsat.ir.value import Value, in_build_order, postorder
from eqsat.module import Module
from eqsat.ops.constants import constant, leaf

_DIALECTS = {"linalg": LINALG, "tosa": TOSA}


@dataclass(frozen=True)
class Argument:
    position: int


class Builder:
    """Collects a function's arguments. Compute on them with `eqsat.ops`."""

    def __init__(self) -> None:
        self._inputs: list[Value] = []

    def input(self, shape: Sequence[Dim | None], dtype: str = "f32") -> Value:
        """The next argument. None is a new dynamic size; another's size may be used."""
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
        if dialect not in _DIALECTS:
            raise unknown("dialect", dialect, _DIALECTS)
        return module_of(self._inputs, results, _DIALECTS[dialect], name)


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
    arguments = ", ".join(
        f"%a{i}: {MlirType.tensor(x.type)}" for i, x in enumerate(inputs)
    )
    names = ", ".join(f"%r{i}" for i in range(len(results)))
    types = ", ".join(str(MlirType.tensor(r.type)) for r in results)
    text = (
        f"func.func @{quoted(name)}({arguments}) -> ({types}) {{\n"
        f'{names} = "eqsat.results"() : () -> ({types})\nreturn {names} : {types} }}'
    )
    document = Document.parse(text.encode(), "<builder>")
    block = document.root.body.operations[0].body
    e = Emitter(block, dialect, dict(enumerate(block.arguments)))
    e.registers.update(zip(inputs, map(e.existing, block.arguments), strict=True))
    legal = legalized(dialect, results, set())
    roots = [legal.get(r, r) for r in results]
    final = fused(dialect, roots, fuse)
    roots = [final.get(r, r) for r in roots]
    for term in in_build_order(postorder(roots, constants=False)):
        if term.op.name not in dialect.lazy:
            e(term)
    placeholder, last = block.operations
    for ssa, root in zip(placeholder.results, roots, strict=True):
        e.edit.replacements[ssa] = e.typed(root, ssa.type)
    e.edit.operations.append(last)
    return Module(document.edited([e.finish(lambda _: False, ())]))
