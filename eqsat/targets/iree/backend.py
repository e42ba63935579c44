"""Compiles a module with IREE for this CPU."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from eqsat import files, scratch
from eqsat.errors import Error
from eqsat.formats import Document
from eqsat.formats.mlir import blobs
from eqsat.formats.mlir.document import MlirDocument
from eqsat.ir.exclusive import exclusive
from eqsat.loader.running import ALIGNMENT, SCOPE, SPARES_INPUTS
from eqsat.targets.backend import Backend, Build, Contents
from eqsat.targets.iree import denormals
from eqsat.targets.iree.profiling import profile
from eqsat.targets.iree.runtime import GAP, WEIGHTS, contents, load
from eqsat.targets.iree.securing import secured

FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-llvmcpu-stack-allocation-limit=131072",
    "--iree-opt-level=O3",
    "--iree-opt-strip-assertions=false",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-llvmcpu-debug-symbols=false",
)
#: What the `iree` target's output is meant to be compiled with, beside `FLAGS`.
TILING = ("--iree-opt-data-tiling",)
_SOURCE, _BUILT_WITH = ".mlir", b"\n// built with "


def compile_file(source: Path, output: Path, flags: Sequence[str] = TILING) -> None:
    from iree.compiler.tools.binaries import find_tool

    # The source's name goes into the program, which should not depend on its folder.
    paths = [
        os.path.join(".", os.path.relpath(source.resolve(), output.parent.resolve())),
        "-o",
        str(output.absolute()),
    ]
    names = {flag.partition("=")[0] for flag in flags}
    usual = (flag for flag in FLAGS if flag.partition("=")[0] not in names)
    command = [find_tool("iree-compile"), *paths, *usual, *flags]
    status, errors = scratch.run(command, output.parent)
    if status:
        found = re.search(r"error: (.{1,300})", errors)
        raise Error(f"IREE cannot compile it: {found[1] if found else 'it crashed'}")


def _parameter(name: str, type_: str) -> tuple[str, str]:
    named = f'#flow.parameter.named<"{SCOPE}"::"{name}">'
    return (
        f'"util.global.load"() <{{global = @{name}, is_immutable}}>',
        f"util.global private @{name} = {named} : {type_}\n",
    )


def _write_weights(weights: Mapping[str, blobs.Blob], path: Path) -> None:
    """As safetensors of bytes. Each is made as it is written, and then let go of."""
    header, end = {}, 0
    for name, blob in weights.items():
        size = blobs.size_of(blob)
        # The format allows no gap between tensors.
        for key, count in ((name, size), (f"{name}{GAP}", -size % ALIGNMENT)):
            if count:
                span = [end, end := end + count]
                header[key] = {"dtype": "U8", "shape": [count], "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    with files.replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for blob in weights.values():
            file.write(blobs.decode(blob).data)
            file.write(bytes(-blobs.size_of(blob) % ALIGNMENT))


@exclusive()
def _write(document: Document, path: Path) -> None:
    """The text for IREE's compiler, and the weights for its runtime."""
    document = document.converted(document.format) if document.function else document
    assert isinstance(document, MlirDocument)
    # IREE updates an input in place, unless it is used later. This use costs nothing.
    reflection = {"iree.reflection": f'{{{SPARES_INPUTS} = "true"}}'}
    document = document.with_last_use("util.optimization_barrier", reflection)
    text, weights = document.without_weights(_parameter)
    with files.replacing(path.with_suffix(_SOURCE)) as file:
        file.writelines(text)
    _write_weights(weights, path.with_suffix(WEIGHTS))


def _compile(path: Path, flags: Sequence[str]) -> None:
    with denormals.flags(path.parent) as more:
        compile_file(path.with_suffix(_SOURCE), path, [*flags, *more])


def _build(path: Path, flags: Sequence[str]) -> None:
    _compile(path, flags)
    with path.with_suffix(_SOURCE).open("ab") as source:  # for `_bundle`
        source.write(_BUILT_WITH + " ".join(flags).encode())


def builds_with(*flags: str) -> tuple[Build, ...]:
    """With data tiling, IREE gets some batches of matmuls wrong: see `pitfalls`."""
    return (*(functools.partial(_build, flags=(*x, *flags)) for x in (TILING, ())),)


def _bundle(path: Path) -> bool:
    """Compile the program once more, with its weights inside."""
    weights = path.with_suffix(WEIGHTS)
    if has_weights := weights.stat().st_size > ALIGNMENT:
        flags = path.with_suffix(_SOURCE).read_bytes().rpartition(_BUILT_WITH)[2]
        inside = f"--iree-parameter-import={SCOPE}={weights.name}"
        every = f"--iree-parameter-import-maximum-size={1 << 62}"
        _compile(path, [*flags.decode().split(), inside, every])
    weights.unlink()
    return has_weights


def _held(path: Path) -> Contents:
    """The loaded program has these very bytes in memory."""
    return files.held(path) if path.suffix == _SOURCE else contents(path).data


BACKEND = Backend(
    "IREE",
    (".vmfb", WEIGHTS, _SOURCE),
    ("iree-base-compiler", "iree-base-runtime"),
    "iree",
    _write,
    load,
    builds_with(),
    _held,
    _bundle,
    profile=profile,
    slower="a slower build without data tiling",
    secured=secured,
)
