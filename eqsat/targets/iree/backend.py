"""Compiles a module with IREE for this CPU."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from eqsat import scratch
from eqsat.errors import Error
from eqsat.formats import Document
from eqsat.formats.mlir.document import MlirDocument
from eqsat.targets.backend import Backend
from eqsat.targets.iree import denormals
from eqsat.targets.iree.runtime import SPARES_INPUTS, Function
from eqsat.targets.iree.securing import secured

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

    files = [str(source.absolute()), "-o", str(output.absolute())]
    command = [find_tool("iree-compile"), *files, *FLAGS, *flags]
    status, errors = scratch.run(command, output.parent)
    if status:
        found = re.search(r"error: (.{1,300})", errors)
        raise Error(f"IREE cannot compile it: {found[1] if found else 'it crashed'}")


def _sparing_inputs(document: Document) -> MlirDocument:
    """IREE updates an input in place, unless it is used later. This use costs nothing."""
    document = document.converted(document.format) if document.function else document
    assert isinstance(document, MlirDocument)
    reflection = {"iree.reflection": f'{{{SPARES_INPUTS} = "true"}}'}
    return document.with_last_use("util.optimization_barrier", reflection)


def build(document: Document, path: Path, flags: Sequence[str]) -> None:
    source = path.with_suffix(".mlir")
    try:
        # The generic form is the one that all versions of MLIR read.
        _sparing_inputs(document).save(source, True)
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
    secured=secured,
)
