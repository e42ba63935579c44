"""Checks the arrays that a function is given against its signature."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.errors import Error, Unsupported
from eqsat.formats.mlir.program import MlirType, Operation
from eqsat.ir.types import Array, Element


def accept(function: Operation, inputs: Sequence[Any]) -> list[Array]:
    """The inputs as arrays of their storage types; a memref's is a view of the input."""
    types = [ssa.type for ssa in function.body.arguments]
    where = f"{function.location}: @{function.attributes['sym_name']}"
    if len(inputs) != len(types):
        count = f"{len(types)} input{'s' * (len(types) != 1)}"
        raise Error(f"{where} takes {count}, but was given {len(inputs)}")
    arrays = []
    for i, (given, type_) in enumerate(zip(inputs, types, strict=True)):
        if type_.element is None or type_.kind == "other":
            raise Unsupported(f"{where}: cannot evaluate an argument of type {type_}")
        try:
            arrays.append(_array(given, type_, type_.element))
        except (ValueError, TypeError, OverflowError) as error:
            raise Error(f"{where}: input {i} must be a {type_}, but {error}") from None
    # A tensor keeps its value when a memref that overlaps it is written.
    written = [a for a, t in zip(arrays, types, strict=True) if t.kind == "memref"]
    return [
        a.copy()
        if t.kind != "memref" and any(np.may_share_memory(a, m) for m in written)
        else a
        for a, t in zip(arrays, types, strict=True)
    ]


def _array(given: Any, type_: MlirType, element: Element) -> Array:
    dtype = element.dtype
    if type_.kind == "memref":
        if not (isinstance(given, np.ndarray) and given.flags.writeable):
            raise TypeError("it is no writable array")
    elif isinstance(given, list | tuple | int | float | complex) and not isinstance(
        given, np.generic
    ):
        numbers = "biu" if element.is_integer else "biufc"
        if np.size(given) and np.asarray(given).dtype.kind not in numbers:
            raise TypeError(f"it holds {np.asarray(given).dtype}")
        with np.errstate(over="ignore"):
            given = np.array(given, f"u{dtype.itemsize}" if type_.unsigned else dtype)
    array = np.asarray(given)
    # Integers are signless, and an .npz file holds the types of ml_dtypes as raw bytes.
    foreign = dtype.type.__module__ != "numpy"
    alike = (
        array.dtype.kind == "u"
        if element.kind == "int"
        else foreign and array.dtype.type is np.void
    )
    if alike and array.itemsize == dtype.itemsize and array.dtype.isnative:
        array = array.view(dtype)
    if array.dtype != dtype:
        wanted = f"u{dtype}" if type_.unsigned else dtype
        raise TypeError(f"its dtype is {array.dtype}, not {wanted}")
    shape = type_.shape
    if shape is not None and (
        len(shape) != array.ndim
        or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(f"its shape is {array.shape}")
    return array
