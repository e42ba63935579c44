"""The `onnxruntime` target."""

from __future__ import annotations

from eqsat.targets.onnxruntime import backend, costs, dialect
from eqsat.targets.target import Target

TARGET = Target(
    "onnxruntime",
    costs.ONNXRUNTIME.priced(costs.RATES),
    dialect.DIALECT,
    # The runtime tidies a graph itself, so a node gives way only to a clear gain.
    keeping=0.95,
    base="onnxruntime",
    backend=backend.BACKEND,
    format="onnx",
)
