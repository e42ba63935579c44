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
from eqsat.targets.iree import denormals
from eqsat.targets.iree.runtime import Function

FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-llvmcpu-stack-allocation-limit=131072",
    "--iree-opt-level=O3",
    "--iree-opt-strip-assertions=false",
    "--iree-input-demote-f64-to-f32=false",
)
#: What the `iree` target's output is meant to be compiled with, beside `FLAGS`.
TILING = ("--iree-opt-data-tiling",)


def compile_file(source: Path, output: Path, flags: Sequence[str] = TILING) -> None:
    from iree.compiler.tools.binaries import find_tool

    files = [source.absolute(), "-o", output.absolute()]
    done = subprocess.run(
        [find_tool("iree-compile"), *files, *FLAGS, *flags],
        cwd=output.parent,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        found = re.search(r"error: (.{1,300})", done.stderr)
        raise Error(f"IREE cannot compile it: {found[1] if found else 'it crashed'}")


def build(
    module: Writable,
    path: Path,
    dtypes: Collection[np.dtype[Any]],
    flags: Sequence[str],
) -> None:
    source = path.with_suffix(".mlir")
    try:
        module.save(source, generic=True)  # the form that all versions of MLIR read
        with denormals.flags(path.parent) as more:
            compile_file(source, path, [*flags, *more])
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
    slower="a slower build without data tiling",
    builds_apart=True,
)
