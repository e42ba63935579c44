"""The built-in targets, by name."""

from __future__ import annotations

from dataclasses import replace

from eqsat.errors import unknown
from eqsat.extract.target import Target
from eqsat.extract.work import GENERIC, GENERIC_RATES
from eqsat.files import PathLike
from eqsat.formats.mlir.linalg.write import LINALG, NUMPY
from eqsat.ir.program import Operation
from eqsat.ops.arithmetic import KINDS
from eqsat.targets.iree.costs import IREE as IREE_MODEL
from eqsat.targets.iree.dialect import IREE, leftovers
from eqsat.targets.numpy.costs import NUMPY as NUMPY_MODEL
from eqsat.targets.profile import rates_for

#: IREE's MLIR has dropped or respelled these, or crashes on them.
_NOT_IN_IREE = frozenset(
    {f"linalg.{kind.named}" for kind in KINDS.values() if kind.named}
    | {f"linalg.{name}" for name in ("elementwise", "reciprocal", "square")}
    | {f"linalg.winograd_{part}_transform" for part in ("filter", "input", "output")}
)
_CONTROL_FLOW = {"tosa.cond_if", "tosa.while_loop", "tosa.scatter"}


def _no_tosa(op: Operation) -> bool:
    return not op.name.startswith("tosa.")


def _passes(names: set[str]) -> str:
    """Upstream's lowering, for what has no neutral term."""
    wanted = {
        "tosa-to-scf": names & _CONTROL_FLOW,
        "linalg-generalize-named-ops": names & _NOT_IN_IREE,
    }
    return ",".join(name for name, ops in wanted.items() if ops)


def _keeps_for_iree(op: Operation) -> bool:
    if not _no_tosa(op) or op.name in _NOT_IN_IREE:
        return False
    shapes = [operand.type.shape or () for operand in op.operands]
    return not any(leftovers(op.indexing_maps or (), shapes))


#: The targets whose costs are fitted to a CPU.
MODELS = {"numpy": NUMPY_MODEL, "iree": IREE_MODEL}
_PORTABLE = Target("portable", GENERIC.priced(GENERIC_RATES))
_LINALG = Target("linalg", _PORTABLE.cost, LINALG, _no_tosa, _passes)
TARGETS = {
    "portable": _PORTABLE,
    "linalg": _LINALG,
    "numpy": replace(_LINALG, name="numpy", dialect=NUMPY),
    "iree": replace(
        _LINALG, name="iree", dialect=IREE, keeps=_keeps_for_iree, keeping=4
    ),
}


def find_target(name: str, profile: PathLike | None = None) -> Target:
    """The target of this name, with the costs of a CPU's profile."""
    if not isinstance(name, str) or name not in TARGETS:
        raise unknown("target", name, TARGETS)
    if name not in MODELS:
        return TARGETS[name]
    return replace(TARGETS[name], cost=MODELS[name].priced(rates_for(name, profile)))
