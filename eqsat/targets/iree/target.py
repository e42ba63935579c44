"""The `iree` target, and the ops of an input that it does not take as they are."""

from __future__ import annotations

from dataclasses import replace

from eqsat.formats.mlir.program import Operation
from eqsat.ir.value import Value
from eqsat.ops.arithmetic import KINDS, exp, sigmoid
from eqsat.ops.reductions import softmax
from eqsat.targets.generic import LINALG
from eqsat.targets.iree import backend, costs, dialect, special

#: IREE's MLIR has dropped or respelled these, or crashes on them.
_NOT_IN_IREE = frozenset(
    {f"linalg.{kind.named}" for kind in KINDS.values() if kind.named}
    | {f"linalg.{name}" for name in ("elementwise", "reciprocal", "square")}
    | {f"linalg.winograd_{part}_transform" for part in ("filter", "input", "output")}
)


def _keeps(op: Operation) -> bool:
    if not LINALG.keeps(op) or op.name in _NOT_IN_IREE:
        return False
    shapes = [operand.type.shape or () for operand in op.operands]
    return not any(dialect.leftovers(op.indexing_maps or (), shapes))


def _passes(names: set[str]) -> list[str]:
    own = ["linalg-generalize-named-ops"] if names & _NOT_IN_IREE else []
    return [*LINALG.passes(names), *own]


def _computes(term: Value) -> bool:
    if term.op in (softmax, sigmoid):
        return special.computes(exp, term.element)
    return term.op not in KINDS or special.computes(term.op, term.args[-1].element)


TARGET = replace(
    LINALG,
    name="iree",
    base="iree",
    dialect=dialect.IREE,
    keeps=_keeps,
    passes=_passes,
    computes=_computes,
    keeping=4,
    model=costs.IREE,
    rates=("iree",),
    backend=backend.BACKEND,
)
