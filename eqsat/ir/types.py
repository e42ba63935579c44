"""Element types, and the tensor types of values in the e-graph."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eqsat.errors import Unsupported
from eqsat.ir.sizes import Dim, Shape, product

Array: TypeAlias = NDArray[Any]

#: Each float type's name in NumPy or in ml_dtypes, and its bits.
_FLOATS = {
    "f16": ("float16", 16),
    "bf16": ("bfloat16", 16),
    "f32": ("float32", 32),
    "f64": ("float64", 64),
    "f8E4M3FN": ("float8_e4m3fn", 8),
    "f8E5M2": ("float8_e5m2", 8),
    "complex<f32>": ("complex64", 64),
    "complex<f64>": ("complex128", 128),
}


class _MlDtypes:
    """ml_dtypes can take a second to import, and most programs need none of its types."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("ml_dtypes"), name)


ml_dtypes = _MlDtypes()


@dataclass(frozen=True, eq=False, repr=False)
class Element:
    """A scalar type, by its MLIR name. Get one from `element`; equal ones are one.

    Integers are signless, as in `arith`: the op decides how to read the sign bit.
    NumPy holds them sign-extended, i48 in an int64.
    """

    name: str
    kind: Literal["bool", "int", "float", "complex"]
    bits: int
    storage: str  #: the name of its dtype

    @property
    def _library(self) -> Any:
        return np if hasattr(np, self.storage) else ml_dtypes

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        found: np.dtype[Any] = np.dtype(getattr(self._library, self.storage))
        return found

    @functools.cached_property
    def limits(self) -> Any:
        """The `finfo` of a float type."""
        return self._library.finfo(self.dtype)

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
        return 0.0 if self.is_integer else float(self.limits.eps)

    def __repr__(self) -> str:
        return self.name


@functools.cache
def element(name: str) -> Element:
    """The element type that MLIR calls `name`."""
    if name == "i1":
        return Element(name, "bool", 1, "bool")
    if name in _FLOATS:
        dtype, bits = _FLOATS[name]
        return Element(name, "complex" if "complex" in name else "float", bits, dtype)
    found = re.fullmatch(r"i(\d+)", "i64" if name == "index" else name)
    if not found or not 1 < int(found[1]) <= 64:
        raise Unsupported(f"the type {name}")
    bits = int(found[1])
    storage = max(8, 1 << (bits - 1).bit_length())
    return Element(name, "int", bits, f"int{storage}")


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
OPAQUE = Type((), Element("opaque", "int", 0, "int8"))
