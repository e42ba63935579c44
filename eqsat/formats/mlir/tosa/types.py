"""The element types that each TOSA op takes, from the specification's tables.

f64 and i64 are outside TOSA 1.0, but exporters write them. Here they go where f32 and i32
go. No cast makes them, so they are written only for a program that has them already.
"""

from __future__ import annotations

from eqsat.errors import require
from eqsat.ir.types import Element

_FLOATS = ("f16", "bf16", "f32", "f64")
_SMALL_FLOATS = ("f8E4M3FN", "f8E5M2")
_WIDE = ("i32", "i64")
_INTEGERS = ("i8", "i16", *_WIDE)

_OPERANDS = {
    "ceil floor rsqrt exp log tanh erf sigmoid sin cos reciprocal pow": _FLOATS,
    "reduce_product": _FLOATS,
    "abs add sub mul maximum minimum equal greater greater_equal": _FLOATS + _WIDE,
    "reduce_sum": _FLOATS + _WIDE,
    "intdiv clz": _WIDE,
    "negate reduce_max reduce_min": _FLOATS + _INTEGERS,
    "bitwise_and bitwise_or bitwise_xor": _INTEGERS,
    "logical_left_shift logical_right_shift arithmetic_right_shift": _INTEGERS,
    "logical_and logical_or logical_xor reduce_all reduce_any": ("i1",),
    "select": (*_FLOATS, *_INTEGERS, "i1"),
    "clamp": (*_FLOATS, "i8", "i16"),
    "max_pool2d": (*_FLOATS, *_SMALL_FLOATS, "i8", "i16"),
    "gather": (*_FLOATS, *_SMALL_FLOATS, *_INTEGERS),
    "movement": (*_FLOATS, *_SMALL_FLOATS, *_INTEGERS, "i1"),
}
#: For each op, its rows: the types of its operands, and of its result where that differs.
_ROWS = {op: set(types) for ops, types in _OPERANDS.items() for op in ops.split()}
_ROWS["cast"] = {
    f"{source} {to}"
    for sources, results in (
        (("i1", "i8", "i16", "i32"), ("i8", "i16", "i32")),
        (("i8", "i16", "i32", *_SMALL_FLOATS), ("f16", "bf16", "f32")),
        (("f16", "bf16"), ("f32", *_SMALL_FLOATS)),
        (("f32",), ("f16", "bf16", *_SMALL_FLOATS)),
    )
    for source in sources
    for to in results
}
_PRODUCTS = {"f32 f32 f32", "f16 f16 f16", "i8 i8 i32"}
_ROWS["matmul"] = _PRODUCTS | {"f16 f16 f32", "bf16 bf16 f32", "i16 i16 i48"}
_ROWS["convolution"] = _PRODUCTS | {"bf16 bf16 bf16", "i16 i8 i48", "i8 i4 i32"}
_ROWS["convolution"] |= {f"{t} {t} f16" for t in _SMALL_FLOATS}
_ROWS["nearest resize"] = {f"{t} {t}" for t in (*_FLOATS, "i8", "i16")}
_ROWS["bilinear resize"] = {f"{t} {t}" for t in _FLOATS} | {"i8 i32", "i16 i48"}


def takes(op: str, *elements: Element) -> bool:
    return " ".join(e.name for e in elements) in _ROWS.get(op, ())


def require_types(op: str, *elements: Element) -> None:
    require(takes(op, *elements), f"TOSA has no {op} of {elements[0]}")
