"""What must be seen in a file's text, since MLIR's parser would crash or say nothing."""

from __future__ import annotations

import re

import numpy as np

from eqsat.errors import Error
from eqsat.ir.types import Array

#: MLIR's parser recurses, so deeper input would overflow its stack.
MAX_NESTING = 200

NEWER = re.compile(rb"tosa\.\w+ [^\n{]*\b\w+\([\[\w<-]|linalg\.elementwise <")
#: Attributes that TOSA had before 1.0.
OLDER = re.compile(
    rb"tosa\.[^\n{]*\{[^\n}]*\b(?:value|new_shape|shift|double_round|quantization_info"
    rb"|min_fp|start|multiples|out_shape|scale|input_zp) ="
    rb"|tosa\.transpose\W+%\w+, %"
)
_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or an .npz file",
    b"\x1f\x8b": "compressed",
    b"\x08": "a binary file, perhaps ONNX",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_QUOTED = re.compile(rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//[^\n]*')
_HEXADECIMAL = re.compile(rb'"0x[0-9A-Fa-f]++"')
# Only in an affine set is `> =` a comparison, and not a type before an initial value.
_SET = re.compile(rb"affine_set\s*<(?:[^<>]|[<>]\s*=)*+")
_SIGNS = re.compile(rb"(?:-\s*){%d}" % MAX_NESTING)
_STEP = np.zeros(256, np.int8)
_STEP[list(b"([{<")], _STEP[list(b")]}>")] = 1, -1

_CASES = {
    "nan_mode": b"PROPAGATE|IGNORE",
    "rounding_mode": b"SINGLE_ROUND|DOUBLE_ROUND|INEXACT_ROUND",
    "resize_mode": b"BILINEAR|NEAREST_NEIGHBOR",
}
_ENUM = re.compile(
    rb'mode\s*=\s*"?(?:%b)\b"?'
    % b"|".join(b"(?P<%b>%b)" % (k.encode(), v) for k, v in _CASES.items())
)
_TOSA_ATTRIBUTES = re.compile(rb"tosa\.\w+[^{}=]*+\{[^{}]*+")
_UTIL = re.compile(rb"(?<![\w.@%#!])util(?=\.(?:func|call|return)\s)")
_GENERIC = re.compile(rb'"(\w+\.[\w.]+)"\([^()]*+\)\s*(?:\[[^\]]*+\]\s*)?<(?=\{)')
_KEY_OR_END = re.compile(rb"[{,]\s*([A-Za-z_]\w*+)(?!\s*=\s*false\b)|\}")


def require_text(data: bytes, name: str) -> None:
    start = data[:4096]
    kinds = (kind for magic, kind in _FORMATS.items() if start.startswith(magic))
    kind = next(kinds, "a binary file" if _CONTROL.search(_code(start)) else "")
    if kind:
        raise Error(f"{name}: this is not MLIR: it is {kind}")


def _code(text: bytes) -> bytes:
    """The text with blanks for strings, comments, and angles that are no brackets."""
    code = _QUOTED.sub(lambda found: b" " * len(found[0]), text).replace(b"->", b"  ")
    return _SET.sub(lambda found: re.sub(rb"[<>](?=\s*=)", b" ", found[0]), code)


def _depths(code: bytes) -> Array:
    return np.cumsum(_STEP[np.frombuffer(code, np.uint8)], dtype=np.int32)


def check_nesting(text: bytes, name: str) -> None:
    code = _code(_HEXADECIMAL.sub(b'""', text))  # weights would cost 5 bytes a digit
    depth, signs = _depths(code), _SIGNS.search(code)
    if signs or depth.max(initial=0) > MAX_NESTING:
        position = signs.start() if signs else int(np.argmax(depth > MAX_NESTING))
        line = 1 + code.count(b"\n", 0, position)
        raise Error(f"{name}:{line}: nested more than {MAX_NESTING} deep")


def with_enums(text: bytes) -> bytes:
    """TOSA's modes as every MLIR since 22 reads them.

    MLIR 21 wrote them as strings, and the parser takes "IGNORE" for the default.
    """

    def spell(found: re.Match[bytes]) -> bytes:
        kind = found.lastgroup or ""
        return b"mode = #tosa.%b<%b>" % (kind.encode(), found[kind])

    if not _ENUM.search(text):
        return text
    return _TOSA_ATTRIBUTES.sub(lambda op: _ENUM.sub(spell, op[0]), text)


def with_standard_functions(text: bytes) -> bytes | None:
    """IREE's functions as those of `func`, which it takes too. None if there are none."""
    changed = bytearray(text)
    for found in _UTIL.finditer(_code(text)):
        changed[found.start() : found.end()] = b"func"
    return bytes(changed) if changed != text else None


def properties(text: bytes) -> set[tuple[str, str]]:
    """Each op's name with each key of its `<{...}>`, of which the parser skips unknown ones."""
    text = _HEXADECIMAL.sub(b'""', text)
    ops = list(_GENERIC.finditer(text))
    code = _code(text) if ops else b""
    depth, found = _depths(code), set()
    for op in (op for op in ops if code.startswith(b"{", op.end())):
        level = depth[op.end()]
        for each in _KEY_OR_END.finditer(code, op.end()):
            if depth[each.start()] < level:
                break
            if each[1] and depth[each.start()] == level:
                found.add((op[1].decode(), each[1].decode()))
    return found
