"""The `numpy` target."""

from __future__ import annotations

from dataclasses import replace

from eqsat.formats.mlir.linalg import write
from eqsat.ops.scatters import scatter_rows
from eqsat.targets.generic import LINALG
from eqsat.targets.numpy import backend, costs

TARGET = replace(
    LINALG,
    name="numpy",
    base="numpy",
    dialect=write.NUMPY,
    model=costs.NUMPY,
    rates=("numpy",),
    share=costs.share,
    # Linalg has no scatter, and its definition compares every index with every row.
    computes=lambda term: term.op is not scatter_rows,
    backend=backend.BACKEND,
)
