"""The `onnxruntime` target."""

from __future__ import annotations

from dataclasses import replace

from eqsat.formats.onnx.dialect import ONNX
from eqsat.targets.onnxruntime import backend, costs, narrowing
from eqsat.targets.profile import CAUTIOUS, rates_for
from eqsat.targets.target import Target

TARGET = Target(
    "onnxruntime",
    costs.ONNXRUNTIME.priced(rates_for("onnxruntime", CAUTIOUS)),
    replace(ONNX, priced_lowered=True),
    # The runtime tidies a graph itself, so a node gives way only to a clear gain.
    keeping=0.95,
    base="onnxruntime",
    model=costs.ONNXRUNTIME,
    rates=("onnxruntime",),
    backend=backend.BACKEND,
    format="onnx",
    narrowing=narrowing.NARROWING,
)
