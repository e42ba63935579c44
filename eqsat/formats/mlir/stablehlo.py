"""StableHLO, as JAX exports it, through torch-mlir's converter to Linalg."""

from __future__ import annotations

import re

from eqsat.errors import Error, Unsupported
from eqsat.formats.mlir.converters import converted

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
    flags = "--mlir-print-op-generic", "--mlir-print-debuginfo"
    try:
        linalg = converted(text, _PIPELINE, "--allow-unregistered-dialect", *flags)
    except Unsupported as said:
        found = re.search(r"(?:<stdin>(:\d+:\d+))?: error: (.{1,300})", str(said))
        place, cause = found.groups("") if found else ("", "the converter crashed")
        raise Error(f"{name}{place}: {cause}") from None
    return linalg.replace(b'"<stdin>":', b'"-":')
