"""Keeps weights out of MLIR.

Each `dense_resource` blob, and each large constant in hexadecimal, is swapped for a short
marker before parsing, and swapped back after printing. So MLIR's parsing and printing cost
the same for any size of model. Weights are held as bytes, in half the memory of their text.
"""

from __future__ import annotations

import base64
import binascii
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from eqsat.ir.data import SMALL, Data
from eqsat.ir.types import Array

#: Elements, bytes, or the text of the input where that is not hexadecimal.
Blob = Data | Array | memoryview

_MAGIC = "E95A7B10B5EED0C5"
_MARKER = re.compile(rf"{_MAGIC}([0-9A-F]{{8}})".encode())
_ENTRY = re.compile(rf'^\s*(.+): "0x\w{{8}}{_MAGIC}(\w{{8}})"', re.MULTILINE)
_START = re.compile(rb'//[^\n]*|"0x[0-9A-Fa-f]{8}')  # a blob begins with its alignment
_INLINE = re.compile(rf"dense_resource<(inline{_MAGIC}(\w{{8}}))>".encode())
_USE = re.compile(rb'dense_resource<("(?:[^"\\]|\\.)*"|[^>]+)>')
_CONSTANT = re.compile(rb"(?:\bvalues? =|arith\.constant) $")
_TYPE = re.compile(rb'"> : tensor<((?:\d{1,9}x)+)(?:b?f|i)(8|16|32|64)>')
_SECTION = re.compile(rb"\{-#\s*(?://[^\n]*\s*)*dialect_resources")
_CHUNK = 1 << 18


def marker(index: int) -> str:
    return f"{_MAGIC}{index:08X}"


def section(positions: Mapping[str, int]) -> str:
    """The end of a file, with a marker for each resource's position among the blobs."""
    entries = ",\n".join(f'{n}: "0x40000000{marker(i)}"' for n, i in positions.items())
    return (
        f"\n{{-# dialect_resources: {{ builtin: {{\n{entries}\n}}}} #-}}"
        if entries
        else ""
    )


def _held(digits: memoryview) -> Blob:
    try:
        return decode(digits)
    except ValueError:
        return memoryview(bytes(digits))


def _without_constants(text: bytes) -> tuple[bytes, list[Blob]]:
    """Name a resource in place of each `dense<"0x...">` that is large and well-formed."""
    parts: list[bytes] = []
    blobs: list[Blob] = []
    copied, opening = 0, b'dense<"0x'
    heading = _SECTION.search(text)
    last = heading.start() if heading else len(text)
    start = text.find(opening, 0, last)
    while start >= 0 and (end := text.find(b'"', start + len(opening))) >= 0:
        digits, type_ = (
            memoryview(text)[start + len(opening) : end],
            _TYPE.match(text, end),
        )
        if type_ and _CONSTANT.search(text[max(start - 16, 0) : start]):
            count = math.prod(map(int, type_[1].split(b"x")[:-1]))
            whole = 4 * len(digits) == count * int(type_[2])
            if (
                count > SMALL
                and whole
                and isinstance(blob := _held(digits), np.ndarray)
            ):
                name = f"dense_resource<inline{marker(len(blobs))}"
                parts += [text[copied:start], name.encode()]
                blobs.append(blob)
                copied = end + 1
        start = text.find(opening, end, last)
    return b"".join([*parts, text[copied:]]) if parts else text, blobs


def split(text: bytes) -> tuple[bytes, list[Blob]]:
    """The text with markers for its blobs, and the blobs."""
    text, blobs = _without_constants(text)
    heading = _SECTION.search(text)
    parts: list[bytes] = []
    copied, position = 0, heading.end() if heading else len(text)
    while found := _START.search(text, position):
        position = found.end()
        end = text.find(b'"', position)
        if found[0].startswith(b'"') and end >= 0:
            parts += [text[copied:position], marker(len(blobs)).encode()]
            blobs.append(_held(memoryview(text)[position:end]))
            copied, position = end, end + 1
    return b"".join([*parts, text[copied:]]), blobs


def names(printed: bytes) -> dict[str, int]:
    """Each resource's position among the blobs, from a module as MLIR prints it."""
    entries = printed.rpartition(b"\n{-#")[2].decode(errors="replace")
    inline = [(name.decode(), index) for name, index in _INLINE.findall(printed)]
    return {name: int(i, 16) for name, i in [*inline, *_ENTRY.findall(entries)]}


def without_unused(printed: bytes) -> bytes:
    """A printed module, less the resources that none of its ops names."""
    body, opening, entries = printed.rpartition(b"\n{-#")
    used = {name.decode(errors="replace") for name in _USE.findall(body)}
    if not opening or entries.count(b"{") != 2:  # other dialects have resources too
        return printed
    found = _ENTRY.findall(entries.decode(errors="replace"))
    return body + section({n: int(i, 16) for n, i in found if n in used}).encode()


def decode(blob: Blob) -> Array:
    """A blob's bytes."""
    if isinstance(blob, memoryview):
        return np.frombuffer(binascii.unhexlify(blob), np.uint8)
    array = blob.once() if isinstance(blob, Data) else blob
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def size_of(blob: Blob) -> int:
    """The number of a blob's bytes."""
    if isinstance(blob, Data):
        return math.prod(blob.shape) * blob.element.dtype.itemsize
    return len(blob) // 2 if isinstance(blob, memoryview) else blob.nbytes


def _digits(blob: Blob) -> Iterator[bytes | memoryview]:
    if isinstance(blob, memoryview):
        yield blob
        return
    data = decode(blob).data
    for start in range(0, len(data), _CHUNK):
        yield base64.b16encode(data[start : start + _CHUNK])


def join(text: bytes, blobs: Sequence[Blob]) -> Iterator[bytes | memoryview]:
    """The pieces of the text with its blobs back in."""
    body, opening, entries = text.rpartition(b"\n{-#") if blobs else (text, b"", b"")
    first, *rest = _INLINE.split(body if opening else text)
    yield first
    for index, after in zip(rest[1::3], rest[2::3], strict=True):
        yield b'dense<"0x'
        yield from _digits(blobs[int(index, 16)])
        yield b'">' + after
    if not opening:
        return
    yield opening
    for i, piece in enumerate(_MARKER.split(entries)):
        yield from _digits(blobs[int(piece, 16)]) if i % 2 else [piece]
