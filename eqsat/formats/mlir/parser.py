"""Parsing with MLIR, and short messages for what it refuses."""

from __future__ import annotations

import codecs
import functools
import importlib.util
import re
from collections.abc import Callable
from typing import Any

from torch_mlir import ir

from eqsat.errors import Error
from eqsat.formats.mlir import blobs, booleans, stablehlo, syntax

_BYTECODE = b"ML\xefR"


def context() -> Any:
    made = ir.Context(load_on_create_dialects=[])
    made.enable_multithreading(False)
    made.allow_unregistered_dialects = True
    return made


@functools.cache
def is_inherent(op_name: str, attribute: str) -> bool:
    """Whether an op's definition has this attribute, which is then no mere note."""
    if "." in attribute:
        return False
    with context() as made, ir.Location.unknown():
        try:
            made.get_dialect_descriptor(op_name.partition(".")[0])
        except ValueError:
            return True  # with no definition to ask, any attribute may matter
        probe = ir.Operation.create(op_name, attributes={attribute: ir.UnitAttr.get()})
        printed = probe.get_asm(print_generic_op_form=True, assume_verified=True)
    # Inherent attributes are printed in `<{...}>`, and the others in `{...}` after it.
    return not printed.rstrip().endswith("} : () -> ()")


def read(data: bytes, name: str) -> tuple[Any, list[blobs.Blob]]:
    """A user's text or bytecode, of this MLIR or another, and the weights taken from it."""
    if data.startswith(_BYTECODE):
        module, _ = _in_any_version(data, name)
        data = module.operation.get_asm(binary=True, enable_debug_info=True)
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    syntax.require_text(data, name)
    text, weights = blobs.split(data.removeprefix(codecs.BOM_UTF8))
    syntax.check_nesting(text, name)
    module, text = _in_any_version(booleans.with_bytes(syntax.with_enums(text)), name)
    for op_name, key in sorted(syntax.properties(text)):
        if not is_inherent(op_name, key):
            raise Error(
                f"{name}: {op_name} has an attribute {key} from another version of "
                "MLIR, which eqsat's own would drop"
            )
    return module, weights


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


def _in_any_version(text: bytes, name: str) -> tuple[Any, bytes]:
    """The module, and the text that this MLIR could read it from."""
    refusals = []
    translations: list[Callable[[], bytes | None]] = [
        lambda: (
            stablehlo.as_linalg(text, name) if stablehlo.is_stablehlo(text) else None
        ),
        lambda: text,
        lambda: _through_iree(text, name),
        lambda: syntax.with_standard_functions(text),
    ]
    for translate in translations:
        try:
            if (translated := translate()) is not None:
                return parse(translated, name), translated
        except Error as refusal:
            refusals.append(str(refusal))
    # The file was meant for whichever parser read furthest in it.
    furthest = max(refusals, key=lambda message: _place(message.removeprefix(name)))
    raise Error(furthest + _hint(furthest, text))


def _has_iree() -> bool:
    return all(map(importlib.util.find_spec, ("iree", "iree.compiler")))


def _through_iree(text: bytes, name: str) -> bytes | None:
    """The generic form, from IREE's newer MLIR and its own dialects."""
    if not _has_iree():
        return None
    from iree.compiler import ir as newer

    with newer.Context() as made:
        made.allow_unregistered_dialects = True
        try:
            module = newer.Module.parse(text)
        except UnicodeDecodeError:
            return None
        except newer.MLIRError as error:
            raise Error(describe(error, name)) from None
        printed: bytes = module.operation.get_asm(
            binary=True, print_generic_op_form=True, enable_debug_info=True
        )
    return printed


def _place(message: str) -> tuple[int, ...]:
    found = re.match(r":(\d+):(\d+)", message)
    return tuple(map(int, found.groups())) if found else ()


def _hint(refusal: str, text: bytes) -> str:
    lacks_dialect = "not found for custom op" in refusal
    if syntax.OLDER.search(text) and not lacks_dialect:
        return (
            "\nThis looks like an older version of TOSA. eqsat reads TOSA 1.0, as LLVM "
            "21 and later write it: export the model again with newer tools."
        )
    if not _has_iree() and (lacks_dialect or syntax.NEWER.search(text)):
        return (
            "\nThis looks like the syntax of a newer MLIR, or a dialect of IREE's. Install"
            " eqsat's `iree` extra, or print the file with --mlir-print-op-generic."
        )
    generic = "\nOps of any dialect are read if printed with --mlir-print-op-generic."
    return generic * lacks_dialect
