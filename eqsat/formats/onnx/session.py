"""Sessions of ONNX Runtime, with its failures as one-line errors."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eqsat import files, forks
from eqsat.errors import Error, Unsupported
from eqsat.formats.onnx import require_onnx

_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


def _cause(error: Exception) -> str:
    """The runtime's message, less its codes and the places in its own source."""
    text = " ".join(str(error).split())
    text = re.sub(
        r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:", "", text
    )
    return re.sub(r"\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", text)[
        :300
    ].strip()


def _skip_destructors() -> None:
    """End the process as soon as Python has finished, with the status that it gives."""
    with contextlib.suppress(AttributeError):  # only glibc has it
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)


@functools.cache
def _without_telemetry() -> None:
    """ONNX Runtime's telemetry has a thread, for which a forked child waits as it exits."""
    if "onnxruntime" not in sys.modules:
        os.environ.setdefault(_NO_TELEMETRY, "1")
    if os.environ.get(_NO_TELEMETRY) != "1" and hasattr(os, "fork"):
        os.register_at_fork(after_in_child=_skip_destructors)


def _opened(model: Path | bytes, threads: int, optimized: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if not optimized:
        options.graph_optimization_level = (
            onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        )
    try:
        return onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # each status has a class of its own
        raise Unsupported(f"ONNX Runtime cannot load it: {_cause(error)}") from None


def _reopened(path: Path, contents: Any, threads: int, optimized: bool) -> Any:
    return _opened(path if path.exists() else bytes(contents), threads, optimized)


class Session:
    """A model on the CPU. Its inputs are those that have no default, in order."""

    def __init__(
        self, path: Path | bytes, threads: int = 1, optimized: bool = True
    ) -> None:
        """A model that is given as bytes runs on one thread."""
        _without_telemetry()
        require_onnx("running an ONNX model", "onnxruntime")
        self._session: Callable[[], Any]
        with forks.postponed():
            # With no thread to lose, a session is shared by forked workers.
            if threads == 1 or isinstance(path, bytes):
                only = _opened(path, 1, optimized)
                self._session = lambda: only
            else:
                self._session = forks.PerProcess(
                    functools.partial(
                        _reopened, path, files.held(path), threads, optimized
                    )
                ).get
            self._names = [x.name for x in self._session().get_inputs()]
            outputs = [x.name for x in self._session().get_outputs()]
        #: An output that is listed twice comes back as one array.
        self._repeats = {i for i, name in enumerate(outputs) if outputs.index(name) < i}

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(self._names):
            names = ", ".join(self._names) or "no input"
            raise Error(f"it takes {names}, but was given {len(inputs)}")
        arrays = (np.asarray(x) if isinstance(x, np.generic) else x for x in inputs)
        feed = dict(zip(self._names, arrays, strict=True))
        with forks.postponed():
            session = self._session()
            try:
                found = session.run(None, feed)
            except Exception as error:
                raise Error(f"ONNX Runtime failed to run it: {_cause(error)}") from None
        return [copy.copy(x) if i in self._repeats else x for i, x in enumerate(found)]
