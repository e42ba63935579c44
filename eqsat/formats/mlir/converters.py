"""torch-mlir's converters, each run in a process of its own: they crash on some valid input."""

from __future__ import annotations

import subprocess
import sys

from eqsat.errors import Unsupported


def converted(source: bytes, pipeline: str, *flags: str) -> bytes:
    """If it fails, the exception holds all that the converter said."""
    command = [
        *(sys.executable, "-m", "torch_mlir.tools.opt", f"--pass-pipeline={pipeline}"),
        *("--mlir-disable-threading", *flags),
    ]
    done = subprocess.run(command, input=source, capture_output=True)
    if done.returncode:
        raise Unsupported(done.stderr.decode(errors="replace"))
    return done.stdout
