"""StableHLO, as JAX exports it, through torch-mlir's converter to Linalg."""

from __future__ import annotations

import re
import subprocess
import sys

from eqsat.errors import Error

_OP = re.compile(rb'=\s*"?(\w+)\.\w')
_PIPELINE = (
    "builtin.module(inline, func.func(stablehlo-legalize-deprecated-ops),"
    " stablehlo-legalize-to-linalg{enable-primitive-ops=false},"
    " stablehlo-convert-to-signless, canonicalize, cse)"
)


def is_stablehlo(text: bytes) -> bool:
    """Where it is mixed with TOSA or Linalg, its ops pass through as any unknown op does."""
    dialects = set(_OP.findall(text)) if b"stablehlo." in text else set()
    return b"stablehlo" in dialects and dialects.isdisjoint([b"tosa", b"linalg"])


def as_linalg(text: bytes, name: str) -> bytes:
    """Its ops keep their lines in `text` as their locations, unless they have their own."""
    command = [
        *(sys.executable, "-m", "torch_mlir.tools.opt", f"--pass-pipeline={_PIPELINE}"),
        *("--allow-unregistered-dialect", "--mlir-disable-threading"),
        *("--mlir-print-op-generic", "--mlir-print-debuginfo"),
    ]
    done = subprocess.run(command, input=text, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        found = re.search(r"(?:<stdin>(:\d+:\d+))?: error: (.{1,300})", said)
        place, cause = found.groups("") if found else ("", "the converter crashed")
        raise Error(f"{name}{place}: {cause}")
    return done.stdout.replace(b'"<stdin>":', b'"-":')
