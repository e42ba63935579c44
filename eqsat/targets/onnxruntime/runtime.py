"""Sessions of ONNX Runtime, with its failures as one-line errors."""

from __future__ import annotations

import re
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from eqsat.errors import Error, Unsupported
from eqsat.formats.onnx import require_onnx

if TYPE_CHECKING:
    from eqsat.formats.onnx.storage import Stored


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


class Repeatable:
    """A model in memory, whose random ops draw the same numbers in every run."""

    def __init__(self, stored: Stored, optimized: bool) -> None:
        from onnx import helper

        from eqsat.formats.onnx import checks, protos

        model, self._draws = stored.copy(), False
        opset = protos.opset_of(model)
        for node in protos.all_nodes(model):
            schema = checks.schema_of(node, opset)
            if schema and "seed" in schema.attributes:
                self._draws = True
                if all(a.name != "seed" for a in node.attribute):
                    seed = zlib.crc32(node.output[0].encode()) >> 12
                    is_float = node.op_type != "Dropout"
                    node.attribute.append(
                        helper.make_attribute("seed", float(seed) if is_float else seed)
                    )
        self._folder = tempfile.TemporaryDirectory(
            prefix="eqsat-", ignore_cleanup_errors=True
        )
        self._path, self._optimized = Path(self._folder.name, "model.onnx"), optimized
        try:
            replace(stored, skeleton=model).save(self._path, apart=True)
            self._session: Session | None = Session(self._path, 1, optimized)
        except BaseException:
            self.close()
            raise

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        session = self._session or Session(self._path, 1, self._optimized)
        self._session = None if self._draws else session
        return session(inputs)

    def close(self) -> None:
        self._session = None
        self._folder.cleanup()
