"""Element types, and the tensor types of values in the e-graph."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from eqsat.errors import Unsupported
from eqsat.ir.sizes import Dim, Shape, product

Array: TypeAlias = NDArray[Any]

_FLOATS: dict[str, Any] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
}
_COMPLEX: dict[str, Any] = {"complex<f32>": np.complex64, "complex<f64>": np.complex128}


@dataclass(frozen=True, eq=False, repr=False)
class Element:
    """A scalar type, by its MLIR name. Get one from `element`; equal ones are one.

    Integers are signless, as in `arith`: the op decides how to read the sign bit.
    NumPy holds them sign-extended, i48 in an int64.
    """

    name: str
    kind: Literal["bool", "int", "float", "complex"]
    bits: int
    dtype: np.dtype[Any]

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        """True of i1 and `index` too: arithmetic on these never rounds."""
        return self.kind in ("bool", "int")

    @property
    def part(self) -> Element:
        """The type of each half of a complex number."""
        return element(f"f{self.bits // 2}")

    @property
    def epsilon(self) -> float:
        """The relative spacing of values: 0 for integers."""
        return 0.0 if self.is_integer else float(ml_dtypes.finfo(self.dtype).eps)

    def __repr__(self) -> str:
        return self.name


@functools.cache
def element(name: str) -> Element:
    """The element type that MLIR calls `name`."""
    if name == "i1":
        return Element(name, "bool", 1, np.dtype(np.bool_))
    if name in _FLOATS or name in _COMPLEX:
        dtype = np.dtype((_FLOATS | _COMPLEX)[name])
        kind: Any = "float" if name in _FLOATS else "complex"
        return Element(name, kind, dtype.itemsize * 8, dtype)
    found = re.fullmatch(r"i(\d+)", "i64" if name == "index" else name)
    if not found or not 1 < int(found[1]) <= 64:
        raise Unsupported(f"the type {name}")
    bits = int(found[1])
    storage = max(8, 1 << (bits - 1).bit_length())
    return Element(name, "int", bits, np.dtype(f"int{storage}"))


I1, I8, I16, I32, I64, INDEX = map(element, ("i1", "i8", "i16", "i32", "i64", "index"))
F16, BF16, F32, F64 = map(element, ("f16", "bf16", "f32", "f64"))


class Type(NamedTuple):
    """A ranked tensor. A scalar is a tensor of rank 0."""

    shape: Shape
    element: Element

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def with_shape(self, shape: Sequence[Dim]) -> Type:
        return Type(tuple(shape), self.element)

    def with_element(self, element: Element) -> Type:
        return Type(self.shape, element)

    def __repr__(self) -> str:
        dims = "".join(f"{d}x" if isinstance(d, int) else "?x" for d in self.shape)
        return f"tensor<{dims}{self.element}>"


#: The type of whatever is not numbers: a token, a tuple of results, a foreign type.
OPAQUE = Type((), Element("opaque", "int", 0, np.dtype(np.int8)))
