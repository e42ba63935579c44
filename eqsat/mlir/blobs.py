"""Keeps weights out of MLIR.

Each `dense_resource` blob is swapped for a short marker before parsing, and swapped
back after printing. So weights that do not change are never decoded or copied, and
parsing and printing cost the same for any size of model.
"""

from __future__ import annotations

import binascii
import re
from collections.abc import Iterator, Sequence

import numpy as np

from eqsat.ir.types import Array

#: Hexadecimal text as the input had it, or new elements.
Blob = memoryview | Array

_MAGIC = "E95A7B10B5EED0C5"
_MARKER = re.compile(rf"{_MAGIC}([0-9A-F]{{8}})".encode())
_ENTRY = re.compile(rf'^\s*(.+): "0x\w{{8}}{_MAGIC}(\w{{8}})"', re.MULTILINE)
_START = re.compile(rb'//[^\n]*|"0x[0-9A-Fa-f]{8}')  # a blob begins with its alignment
_SECTION = re.compile(rb"\{-#\s*(?://[^\n]*\s*)*dialect_resources")
_CHUNK = 1 << 20


def marker(index: int) -> str:
    return f"{_MAGIC}{index:08X}"


def split(text: bytes) -> tuple[bytes, list[Blob]]:
    """The text with markers for its blobs, and the blobs."""
    section = _SECTION.search(text)
    parts: list[bytes] = []
    blobs: list[Blob] = []
    copied, position = 0, section.end() if section else len(text)
    while found := _START.search(text, position):
        position = found.end()
        end = text.find(b'"', position)
        if found[0].startswith(b'"') and end >= 0:
            parts += [text[copied:position], marker(len(blobs)).encode()]
            blobs.append(memoryview(text)[position:end])
            copied, position = end, end + 1
    return b"".join([*parts, text[copied:]]), blobs


def names(printed: str) -> dict[str, int]:
    """Each resource's position among the blobs, from a module as MLIR prints it."""
    section = printed.rpartition("\n{-#")[2]
    return {name: int(index, 16) for name, index in _ENTRY.findall(section)}


def decode(blob: Blob) -> Array:
    """A blob's bytes."""
    if isinstance(blob, memoryview):
        return np.frombuffer(binascii.unhexlify(blob), np.uint8)
    return np.ascontiguousarray(blob).reshape(-1).view(np.uint8)


def join(text: bytes, blobs: Sequence[Blob]) -> Iterator[bytes | memoryview]:
    """The pieces of the text with its blobs back in."""
    body, opening, section = text.rpartition(b"\n{-#") if blobs else (text, b"", b"")
    yield body + opening
    for i, piece in enumerate(_MARKER.split(section)):
        blob = blobs[int(piece, 16)] if i % 2 else memoryview(piece)
        if isinstance(blob, memoryview):
            yield blob
        else:
            data = decode(blob).data
            for start in range(0, len(data), _CHUNK):
                yield binascii.hexlify(data[start : start + _CHUNK])
