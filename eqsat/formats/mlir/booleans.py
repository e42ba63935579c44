"""Large constants of `i1`, on whose hexadecimal form versions of MLIR disagree.

Up to MLIR 22 it has a bit for each element, and since then a byte. Each refuses the
other's. Both are read here, and a list is written, which all versions read.
"""

from __future__ import annotations

import binascii
import json
import math
import re
from collections.abc import Callable

import numpy as np

from eqsat.ir.types import Array

_DIGITS = rb'dense<(?P<data>"0x(?:[0-9A-Fa-f]{2})++")>'
_SHAPE = rb"<(?P<shape>(?:\d{1,9}x)+)i1\b"
_CONSTANTS = (
    re.compile(_DIGITS + rb"\s*:\s*(?:tensor|vector)" + _SHAPE),
    re.compile(rb"memref" + _SHAPE + rb"[^=\n]{1,200}=\s*" + _DIGITS),  # memref.global
)


def _respelled(text: bytes, spell: Callable[[Array, list[int]], str | None]) -> bytes:
    def replace(found: re.Match[bytes]) -> bytes:
        data = np.frombuffer(binascii.unhexlify(found["data"][3:-1]), np.uint8)
        new = spell(data, [int(n) for n in found["shape"].split(b"x")[:-1]])
        return found[0].replace(found["data"], new.encode()) if new else found[0]

    for pattern in _CONSTANTS:
        text = pattern.sub(replace, text)
    return text


def with_bytes(text: bytes) -> bytes:
    """The text with a byte for each element, wherever it had a bit."""

    def spell(data: Array, shape: list[int]) -> str | None:
        count = math.prod(shape)
        if not 1 < len(data) == (count + 7) // 8:
            return None
        bits = np.unpackbits(data, count=count, bitorder="little")
        return f'"0x{bits.tobytes().hex()}"'

    return _respelled(text, spell)


def with_lists(printed: bytes) -> bytes:
    """What MLIR printed, with lists of 0 and 1 for its hexadecimal booleans."""

    def spell(data: Array, shape: list[int]) -> str | None:
        if len(data) != math.prod(shape):
            return None  # it is inside an attribute that MLIR does not know
        return json.dumps(data.reshape(shape).clip(0, 1).tolist())

    return _respelled(printed, spell)
