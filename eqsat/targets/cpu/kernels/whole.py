"""Formats for operands that are whole numbers already. Both are read as they are."""

from __future__ import annotations

import functools

import numpy as np

from eqsat.ir.types import I32, Array
from eqsat.targets.cpu.kernels import instructions
from eqsat.targets.cpu.kernels.formats import Columns, Format


def _columns(dtype: type, x: Array, *_: object) -> Columns:
    return Columns(np.ascontiguousarray(x, dtype).view(np.int32))


def never_saturate(weights: Array) -> bool:
    """Whether 16 bits hold the sum of any two bytes, weighted by two neighbouring rows."""
    if max(-weights.min(), weights.max()) <= 64:
        return True
    even, odd = weights[..., :-1:2, :], weights[..., 1::2, :]
    return bool(np.abs(even + odd).max(initial=0) <= 128)


BYTES, WORDS = (
    Format(name, how, I32, functools.partial(_columns, dtype), per_word=per_word)
    for name, how, dtype, per_word in (
        ("i8", instructions.for_whole_bytes, np.int8, 4),
        ("i16", instructions.for_whole_words, np.int16, 2),
    )
)
