"""A function of MLIR as it is written, with its loops, calls and memrefs."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eqsat.compare.evaluator import Evaluator
from eqsat.compare.inputs import MAX_ELEMENTS, Inputs
from eqsat.compare.margin import limit_of
from eqsat.compare.runnable import Runnable
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Unsupported
from eqsat.formats.mlir.lift import Scope
from eqsat.formats.mlir.program import Operation, Ssa
from eqsat.formats.mlir.scope import type_of
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.types import Array, Type
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import leaf
from eqsat.targets.numpy.lowering.arguments import accept
from eqsat.targets.numpy.lowering.program import Outline, Program

#: Loop iterations and calls, past which a function is not validated.
MAX_STEPS = 200_000


def outputs_of(
    program: Program,
    name: str,
    inputs: Sequence[Any],
    max_steps: int | None = None,
    evaluate: Evaluator | None = None,
) -> list[Array]:
    """A function's results, then its memref arguments. The inputs are not changed."""
    kinds = [ssa.type.kind for ssa in program.entry(name).body.arguments]
    written = [i for i, kind in enumerate(kinds) if kind == "memref"]
    arguments = [np.array(x) if i in written else x for i, x in enumerate(inputs)]
    results = program.run(name, arguments, max_steps, evaluate or Evaluator())
    return [*results, *(arguments[i] for i in written)]


def _terms(ops: Sequence[Operation]) -> Iterator[Value]:
    scope = Scope()
    for op in ops:
        with contextlib.suppress(Unsupported):
            results = scope.lift(op).results
            scope.values |= {
                ssa: term
                for ssa, term in zip(op.results, results, strict=False)
                if term and term.is_constant
            }
            yield from postorder(filter(None, results), constants=False)


class MlirFunction(Runnable):
    def __init__(self, program: Program, name: str) -> None:
        self._program, self.name = program.plain, name
        self.op = program.entry(name)

    @functools.cached_property
    def arguments(self) -> Sequence[Value]:
        return [_leaf(ssa) for ssa in self.op.body.arguments]

    @functools.cached_property
    def outline(self) -> Outline:
        for op in self.op.walk():
            for ssa in (*op.operands, *op.results):
                if math.prod(n or 1 for n in ssa.type.shape or ()) > MAX_ELEMENTS:
                    reason = f"{ssa.type} is too large to validate"
                    raise Unsupported(f"{op.location}: {reason}")
        return self._program.outline(self.name)

    def limit(self, numerics: Numerics) -> float:
        ops = list(self.op.walk())
        types = {v.type for op in ops for v in (*op.operands, *op.results)}
        return limit_of((t.element for t in types if t.element), _terms(ops), numerics)

    def accept(self, given: Sequence[Any]) -> list[Any]:
        return accept(self.op, given)

    def run(self, inputs: Sequence[Any], evaluate: Evaluator) -> list[Array]:
        return outputs_of(self._program, self.name, inputs, MAX_STEPS, evaluate)

    def inputs(self, bitwise: bool = False, also: Sequence[Value] = ()) -> Inputs:
        made = super().inputs(bitwise, also)
        for ssa in self.op.body.arguments:
            if ssa.type.element is None or ssa.type.kind == "other":
                raise Unsupported(f"cannot make an input of type {ssa.type}")
        return made


def _leaf(ssa: Ssa) -> Value:
    """An argument as the readers lift it. One of unknown rank is tried as a vector."""
    if ssa.type.shape is None and ssa.type.element:
        return leaf(ssa, Type((Size.of(Symbol(ssa.id, 0)),), ssa.type.element))
    return leaf(ssa, type_of(ssa))
