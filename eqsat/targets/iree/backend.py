"""Compiles a module with IREE for this CPU."""

from __future__ import annotations

import functools
import re
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.errors import Error
from eqsat.targets.backend import Backend, Writable
from eqsat.targets.iree.runtime import Function

FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-llvmcpu-stack-allocation-limit=131072",
    "--iree-opt-level=O3",
    "--iree-opt-strip-assertions=false",
)
#: What the `iree` target's output is meant to be compiled with, beside `FLAGS`.
TILING = ("--iree-opt-data-tiling",)


def compile_file(source: Path, output: Path, flags: Sequence[str] = TILING) -> None:
    from iree.compiler.tools.binaries import find_tool

    command = [find_tool("iree-compile"), source, "-o", output, *FLAGS, *flags]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        found = re.search(r"error: (.{1,300})", done.stderr)
        raise Error(f"IREE cannot compile it: {found[1] if found else 'it crashed'}")


def build(
    module: Writable,
    path: Path,
    dtypes: Collection[np.dtype[Any]],
    flags: Sequence[str],
) -> None:
    # IREE narrows f64 by default, which suits only what is f32 outside.
    wide = any(dtype in (np.float64, np.complex128) for dtype in dtypes)
    source = path.with_suffix(".mlir")
    try:
        module.save(source, generic=True)  # the form that all versions of MLIR read
        compile_file(
            source, path, [*flags, *["--iree-input-demote-f64-to-f32=false"] * wide]
        )
    finally:
        source.unlink(missing_ok=True)


BACKEND = Backend(
    "IREE",
    (".vmfb",),
    ("iree-base-compiler", "iree-base-runtime"),
    "iree",
    # With data tiling, IREE gets some batches of matmuls wrong: see `pitfalls`.
    (functools.partial(build, flags=TILING), functools.partial(build, flags=())),
    Function,
    builds_apart=True,
)
