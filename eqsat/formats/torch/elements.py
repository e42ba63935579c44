"""PyTorch's types as elements of terms. `formats.graph.elements` explains the two tables."""

from __future__ import annotations

import torch

from eqsat.errors import require
from eqsat.formats.graph import elements
from eqsat.ir.types import BF16, F16, F32, F64, I1, I8, I16, I32, I64, Element, element
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew

_HELD = {
    torch.bool: I1,
    torch.int8: I8,
    torch.int16: I16,
    torch.int32: I32,
    torch.int64: I64,
    torch.uint8: I16,
    torch.uint16: I32,
    torch.uint32: I64,
    torch.float16: F16,
    torch.bfloat16: BF16,
    torch.float32: F32,
    torch.float64: F64,
}
#: How tensors are stored. No lift computes with those that are not held too.
STORED = {
    **_HELD,
    torch.uint8: I8,
    torch.uint16: I16,
    torch.uint32: I32,
    torch.uint64: I64,
    torch.complex64: element("complex<f32>"),
    torch.complex128: element("complex<f64>"),
    torch.float8_e4m3fn: element("f8E4M3FN"),
    torch.float8_e5m2: element("f8E5M2"),
}


def held(dtype: torch.dtype) -> Element:
    require(dtype in _HELD, f"terms do not compute with {dtype}")
    return _HELD[dtype]


def _is_widened(dtype: torch.dtype) -> bool:
    return dtype in _HELD and _HELD[dtype] is not STORED[dtype]


def loaded(x: Value, dtype: torch.dtype) -> Value:
    """A stored tensor as it is held."""
    return ew.cast_unsigned(x, _HELD[dtype]) if _is_widened(dtype) else x


def stored(x: Value, dtype: torch.dtype) -> Value:
    """A held tensor as it is stored."""
    return elements.cast(x, STORED[dtype]) if _is_widened(dtype) else x


def widened(x: Value) -> Value:
    """In the type that PyTorch computes with: f32 for narrower floats, i8 for truths."""
    if x.element is I1:
        return ew.cast_unsigned(x, I8)
    return ew.cast(x, F32) if x.element in (F16, BF16) else x


def converted(x: Value, dtype: torch.dtype) -> Value:
    """What `Tensor.to` makes of the numbers in x."""
    to = held(dtype)
    return elements.converted(x, STORED[dtype], to)
