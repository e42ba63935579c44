"""Sessions of ONNX Runtime, with its failures as one-line errors."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.errors import Error, Unsupported
from eqsat.formats.onnx import require_onnx


def _cause(error: Exception) -> str:
    """The runtime's message, less its codes and the places in its own source."""
    text = " ".join(str(error).split())
    text = re.sub(
        r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:", "", text
    )
    return re.sub(r"\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", text)[
        :300
    ].strip()


class Session:
    """A model on the CPU. Its inputs are those that have no default, in order."""

    def __init__(self, path: Path, threads: int = 1, optimized: bool = True) -> None:
        require_onnx("running an ONNX model", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        if not optimized:
            options.graph_optimization_level = (
                onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            )
        try:
            self._session = onnxruntime.InferenceSession(
                path, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # each status has a class of its own
            raise Unsupported(f"ONNX Runtime cannot load it: {_cause(error)}") from None
        self._names = [x.name for x in self._session.get_inputs()]

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(self._names):
            names = ", ".join(self._names) or "no input"
            raise Error(f"it takes {names}, but was given {len(inputs)}")
        arrays = (np.asarray(x) if isinstance(x, np.generic) else x for x in inputs)
        try:
            return list(
                self._session.run(None, dict(zip(self._names, arrays, strict=True)))
            )
        except Exception as error:
            raise Error(f"ONNX Runtime failed to run it: {_cause(error)}") from None
