"""MLIR's types and attributes as Python values."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch_mlir import ir

from eqsat.errors import Error, Unsupported
from eqsat.formats.mlir import blobs
from eqsat.formats.mlir.program import MlirType
from eqsat.ir.affine import Affine, AffineMap
from eqsat.ir.data import SMALL, Data
from eqsat.ir.types import INDEX, Array, Element, element

_ENUM = re.compile(r"#[\w.]+<(?:\w+ )?(\w+)>")
_STORAGE = re.compile(r"(?:!quant\.uniform<)?(u|ui|si|i)(\d+)\b")
_RESOURCE = re.compile(
    r"dense_resource<(.+)> : ((?:tensor|vector|memref)<.*)", re.DOTALL
)
_NUMBER = re.compile(r"true|false|0x\w+|[-+\d.eE]+")
#: No address space holds more, and NumPy cannot even view a splat that is much larger.
_MAX_ELEMENTS = 1 << 48
_DIVISIONS = {
    ir.AffineModExpr: "mod",
    ir.AffineFloorDivExpr: "floordiv",
    ir.AffineCeilDivExpr: "ceildiv",
}


def _element(text: str) -> tuple[Element | None, bool]:
    """The storage type, and whether its values are unsigned."""
    integer = _STORAGE.match(text)
    try:
        if integer:
            return element(f"i{integer[2]}"), integer[1].startswith("u")
        return element(text), False
    except Unsupported:
        return None, False


def affine(expression: Any, dims: int) -> Affine:
    """Symbols are numbered after the `dims` dimensions."""
    if isinstance(expression, ir.AffineDimExpr):
        return Affine.loop(expression.position)
    if isinstance(expression, ir.AffineSymbolExpr):
        return Affine.loop(dims + expression.position)
    if isinstance(expression, ir.AffineConstantExpr):
        return Affine((), expression.value)
    left, right = affine(expression.lhs, dims), affine(expression.rhs, dims)
    if isinstance(expression, ir.AffineAddExpr):
        return left.plus(right)
    if right.terms:
        raise Unsupported("a map that is only semi-affine")
    if isinstance(expression, ir.AffineMulExpr):
        return left.times(right.offset)
    if right.offset <= 0:
        raise Unsupported("a map that divides by a number below 1")
    return left.divided(_DIVISIONS[type(expression)], right.offset)


def _from_printed(text: str, scalar: Element) -> Array:
    """The elements of a dense attribute whose type has no buffer in the bindings."""
    body = text[len("dense<") : text.rindex("> : ")]
    if body.startswith('"'):
        raw = np.frombuffer(bytes.fromhex(body[3:-1]), np.uint8)
        width = -(-scalar.bits // 8)
        if scalar.kind != "int":
            return raw.view(scalar.dtype)
        words = np.zeros((raw.size // width, 8), np.uint8)
        words[:, :width] = raw.reshape(-1, width)
        spare = 64 - scalar.bits
        return (words.view(np.int64) << spare >> spare).astype(scalar.dtype).ravel()
    tokens = _NUMBER.findall(body)
    if scalar.is_integer:
        spare = 64 - scalar.bits
        words = np.array([int(t) % (1 << 64) for t in tokens], np.uint64)
        return (words.view(np.int64) << spare >> spare).astype(scalar.dtype)
    part = np.zeros((), scalar.dtype).real.dtype
    parts = [
        np.array(int(t, 16), f"u{part.itemsize}").view(part)
        if t.startswith("0x")
        else np.array(float(t), part)
        for t in tokens
    ]
    return np.array(parts, part).view(scalar.dtype)


class Converter:
    """Converts the types and attributes of one module, each once."""

    def __init__(self, name: str, resources: Mapping[str, blobs.Blob]) -> None:
        self._name = name
        self._resources = resources
        self._types: dict[Any, MlirType] = {}
        self._attributes: dict[Any, Any] = {}

    def type(self, type_: Any) -> MlirType:
        found = self._types.get(type_)
        if found is None:
            found = self._types[type_] = self._type(type_)
        return found

    def _type(self, type_: Any) -> MlirType:
        text = str(type_)
        if text.startswith(("tensor<", "memref<", "vector<")):
            kind: Any = {"t": "tensor", "m": "memref", "v": "other"}[text[0]]
            inner = str(type_.element_type)
            scalar, unsigned = _element(inner)
            shape = None
            if type_.has_rank:
                shape = tuple(n if n >= 0 else None for n in type_.shape)
            encoded = kind == "tensor" and type_.has_rank and type_.encoding is not None
            if encoded or math.prod(n or 1 for n in shape or ()) > _MAX_ELEMENTS:
                kind = "other"
            return MlirType(text, kind, shape, scalar, inner, unsigned)
        if rank := re.fullmatch(r"!tosa\.shape<(\d+)>", text):
            return MlirType(text, "shape", (int(rank[1]),), INDEX, "index")
        scalar, unsigned = _element(text)
        return MlirType(
            text, "scalar" if scalar else "other", (), scalar, text, unsigned
        )

    def attribute(self, attribute: Any) -> Any:
        if attribute not in self._attributes:
            try:
                self._attributes[attribute] = self._attribute(attribute)
            except Unsupported:
                self._attributes[attribute] = str(attribute)
        return self._attributes[attribute]

    def _attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, ir.BoolAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
            return attribute.value
        if isinstance(attribute, ir.IntegerAttr):
            return attribute.value
        if isinstance(attribute, ir.StringAttr):
            return attribute.value_bytes.decode(errors="replace")
        if isinstance(attribute, ir.DenseI32ArrayAttr | ir.DenseI64ArrayAttr):
            return tuple(attribute)
        if isinstance(attribute, ir.ArrayAttr):
            try:
                return tuple(self.attribute(item) for item in attribute)
            except TypeError:  # it holds complex elements, which the bindings refuse
                return str(attribute)
        if isinstance(attribute, ir.AffineMapAttr):
            found = attribute.value
            results = tuple(affine(r, found.n_dims) for r in found.results)
            return AffineMap(found.n_inputs, results)
        if isinstance(attribute, ir.TypeAttr):
            return self.type(attribute.value)
        if isinstance(attribute, ir.DenseElementsAttr):
            return self._dense(attribute)
        text = str(attribute)
        if resource := _RESOURCE.fullmatch(text):
            return self._resource(resource[1], self.type(attribute.type))
        enum = _ENUM.fullmatch(text)
        return enum[1] if enum else text

    def _dense(self, attribute: Any) -> Data:
        shape, scalar = _layout(self.type(attribute.type))

        def load() -> Array:
            if scalar.name in ("bf16", "f8E4M3FN", "f8E5M2") or (
                scalar.kind == "int" and scalar.bits not in (8, 16, 32, 64)
            ):
                flat = _from_printed(str(attribute), scalar)
                return flat.reshape(() if flat.size == 1 else shape)
            if attribute.is_splat:
                value = attribute.get_splat_value().value
                return np.array(value).astype(scalar.dtype)
            if 0 in shape:
                return np.zeros(shape, scalar.dtype)
            return np.array(attribute).view(scalar.dtype).reshape(shape)

        # It is to be written as a splat, if NumPy can count its bytes.
        if attribute.is_splat and SMALL < math.prod(shape) < 1 << 58:
            return Data.of(np.broadcast_to(load(), shape), scalar)
        return Data(shape, scalar, load)

    def complex_elements(self, printed: str, type_: MlirType) -> Data | str:
        """The attribute of a complex constant, which only its printed op shows."""
        text = re.search(r"dense<[^>]*> : ", printed)
        if not text or not type_.element:
            return printed
        shape, scalar = _layout(type_)
        flat = _from_printed(text[0], scalar)
        return Data(
            shape, scalar, lambda: flat.reshape(() if flat.size == 1 else shape)
        )

    def _resource(self, name: str, type_: MlirType) -> Data:
        shape, scalar = _layout(type_)
        if name not in self._resources:
            raise Unsupported("a resource that was left out")
        blob = self._resources[name]
        size = blobs.size_of(blob)
        if scalar.bits not in (1, 8 * scalar.dtype.itemsize):
            raise Unsupported("a resource of packed elements")
        if size != math.prod(shape) * scalar.dtype.itemsize:
            raise Error(f"{self._name}: the resource {name} does not hold a {type_}")

        def load() -> Array:
            if isinstance(blob, Data) and (blob.shape, blob.element) == (shape, scalar):
                return (
                    blob.once()
                )  # it may be a transposed view, which decoding would copy
            try:
                return blobs.decode(blob).view(scalar.dtype).reshape(shape)
            except ValueError:
                message = f"{self._name}: the elements of a {type_} are not hexadecimal"
                raise Error(message) from None

        return Data(shape, scalar, load, name)


def _layout(type_: MlirType) -> tuple[tuple[int, ...], Element]:
    if type_.element is None or type_.shape is None:
        raise Unsupported(f"the type {type_}")
    return tuple(n or 0 for n in type_.shape), type_.element
