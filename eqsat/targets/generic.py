"""The two targets that stand for no back end: `portable` and `linalg`."""

from __future__ import annotations

from dataclasses import replace

from eqsat.extract.work import GENERIC, GENERIC_RATES
from eqsat.formats.mlir.linalg import write
from eqsat.formats.mlir.program import Operation
from eqsat.targets.target import Target

_CONTROL_FLOW = {"tosa.cond_if", "tosa.while_loop", "tosa.scatter"}


def _no_tosa(op: Operation) -> bool:
    return not op.name.startswith("tosa.")


def _passes(names: set[str]) -> list[str]:
    return ["tosa-to-scf"] if names & _CONTROL_FLOW else []


PORTABLE = Target("portable", GENERIC.priced(GENERIC_RATES), base="portable")
LINALG = replace(
    PORTABLE,
    name="linalg",
    base="linalg",
    dialect=write.LINALG,
    keeps=_no_tosa,
    passes=_passes,
    format="mlir",
)
