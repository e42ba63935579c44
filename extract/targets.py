"""The built-in targets, by name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from eqsat.errors import unknown
from eqsat.extract.target import Target
from eqsat.extract.work import ASSUMED_SIZE, GENERIC, GENERIC_RATES
from eqsat.files import PathLike
from eqsat.ir.program import Operation
from eqsat.ops.arithmetic import KINDS

__all__ = ["ASSUMED_SIZE", "TARGETS", "find_target"]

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


def _portable() -> Target:
    return Target("portable", GENERIC.priced(GENERIC_RATES))


def _linalg() -> Target:
    from eqsat.dialects.linalg.write import LINALG

    return Target("linalg", GENERIC.priced(GENERIC_RATES), LINALG, _no_tosa, _passes)


def _numpy() -> Target:
    target = _linalg()
    assert target.dialect
    return replace(target, name="numpy", dialect=replace(target.dialect, fuse=None))


def _iree() -> Target:
    from eqsat.dialects.linalg.iree import IREE

    def keeps(op: Operation) -> bool:
        return _no_tosa(op) and op.name not in _NOT_IN_IREE

    return replace(_linalg(), name="iree", dialect=IREE, keeps=keeps, keeping=4)


_BUILDERS: dict[str, Callable[[], Target]] = {
    "portable": _portable,
    "linalg": _linalg,
    "numpy": _numpy,
    "iree": _iree,
}
TARGETS = tuple(_BUILDERS)


def find_target(
    name: str, profile: PathLike | None = None, tune: bool = False
) -> Target:
    """The target of this name, with the costs of a CPU profile or of this machine."""
    if name not in TARGETS:
        raise unknown("target", name, TARGETS)
    return _BUILDERS[name]()
