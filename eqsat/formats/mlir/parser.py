"""Parsing with MLIR, and short messages for what it refuses."""

from __future__ import annotations

import importlib.util
import re
from typing import Any

import numpy as np
from torch_mlir import ir

from eqsat.errors import Error

#: MLIR's parser recurses, so deeper input would overflow its stack.
MAX_NESTING = 200

BYTECODE = b"ML\xefR"
_NOT_BRACKETS = re.compile(rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//[^\n]*|->|[<>]\s*=')
_SIGNS = re.compile(rb"(?:-\s*){%d}" % MAX_NESTING)
_STEP = np.zeros(256, np.int8)
_STEP[list(b"([{<")], _STEP[list(b")]}>")] = 1, -1
_NEWER_SYNTAX = re.compile(rb"tosa\.\w+ [^\n{]*\b\w+\([\[\w<-]|linalg\.elementwise <")


def context() -> Any:
    made = ir.Context(load_on_create_dialects=[])
    made.enable_multithreading(False)
    made.allow_unregistered_dialects = True
    return made


def check_nesting(text: bytes, name: str, first_line: int) -> None:
    code = _NOT_BRACKETS.sub(lambda found: b"\n" * found[0].count(b"\n"), text)
    depth = np.cumsum(_STEP[np.frombuffer(code, np.uint8)], dtype=np.int32)
    signs = _SIGNS.search(code)
    if signs or depth.max(initial=0) > MAX_NESTING:
        position = signs.start() if signs else int(np.argmax(depth > MAX_NESTING))
        line = first_line + code.count(b"\n", 0, position)
        raise Error(f"{name}:{line}: nested more than {MAX_NESTING} deep")


def parse(text: bytes, name: str) -> Any:
    """A verified module, in a context of its own."""
    try:
        return ir.Module.parse(text, context())
    except ir.MLIRError as error:
        raise Error(describe(error, name)) from None
    except UnicodeDecodeError:
        raise Error(f"{name}: this is neither MLIR text nor valid bytecode") from None


def describe(error: Any, name: str) -> str:
    """The first diagnostic, as `file:line:column: cause`."""
    for diagnostic in error.error_diagnostics:
        place = re.search(r'"-":(\d+:\d+)', str(diagnostic.location))
        cause = diagnostic.message.partition("\n")[0][:300]
        if place and place[1] != "0:0":
            return f"{name}:{place[1]}: {cause}"
        explicit = re.search(r'"([^"]+)":(\d+:\d+)', str(diagnostic.location))
        at = f" (at {explicit[1]}:{explicit[2]})" if explicit and not place else ""
        return f"{name}: {cause}{at}"
    return f"{name}: this is neither MLIR text nor valid bytecode"


def from_newer_mlir(text: bytes, refusal: Error) -> bytes:
    """Generic-form text for input that only IREE's newer MLIR can read."""
    if not importlib.util.find_spec("iree") or not importlib.util.find_spec(
        "iree.compiler"
    ):
        if not _NEWER_SYNTAX.search(text):
            raise refusal
        raise Error(
            f"{refusal}\nThis looks like the syntax of a newer MLIR. Install eqsat's "
            "`iree` extra, or print the file with --mlir-print-op-generic."
        )
    from iree.compiler import ir as newer

    with newer.Context() as made:
        made.allow_unregistered_dialects = True
        try:
            module = newer.Module.parse(text)
        except (newer.MLIRError, UnicodeDecodeError):
            raise refusal from None
        printed: bytes = module.operation.get_asm(
            binary=True, print_generic_op_form=True, enable_debug_info=True
        )
    return printed
