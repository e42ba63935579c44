"""ONNX's types as elements of terms. `formats.graph.elements` explains the two tables."""

from __future__ import annotations

from onnx import TensorProto

from eqsat.errors import require
from eqsat.formats.graph import elements
from eqsat.ir.types import F16, F32, F64, I1, I8, I16, I32, I64, Element
from eqsat.ir.value import Value

#: The types that terms may have where the model stays ONNX. Any other is carried along.
ELEMENTS: dict[int, Element] = {
    TensorProto.FLOAT: F32,
    TensorProto.DOUBLE: F64,
    TensorProto.FLOAT16: F16,
    TensorProto.INT32: I32,
    TensorProto.INT64: I64,
    TensorProto.BOOL: I1,
}
STORED: dict[int, Element] = {
    **ELEMENTS,
    TensorProto.INT8: I8,
    TensorProto.INT16: I16,
    TensorProto.UINT8: I8,
    TensorProto.UINT16: I16,
    TensorProto.UINT32: I32,
}
HELD: dict[int, Element] = {
    **STORED,
    TensorProto.UINT8: I16,
    TensorProto.UINT16: I32,
    TensorProto.UINT32: I64,
    # ONNX Runtime too computes a run of such ops in f32, and rounds at its end.
    TensorProto.FLOAT16: F32,
}


def converted(x: Value, type_: int) -> Value:
    """What `Cast` makes of the numbers in x, as they are held."""
    require(type_ in HELD, "the type is not read")
    return elements.converted(x, STORED[type_], HELD[type_])
