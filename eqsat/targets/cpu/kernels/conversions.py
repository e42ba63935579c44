"""Vectors from one type to another. A float of 16 bits is an f32 while in a register."""

from __future__ import annotations

from eqsat.ir.types import BF16, F16, F32, I8, I16, I32, I64, Element
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.targets.cpu.kernels.code import Vector

FLOATS, INTEGERS = (F32, F16, BF16), (I8, I16, I32, I64)
_HIGH_HALF = -(1 << 16)


def held(element: Element) -> Element:
    return F32 if element in FLOATS else element


def loaded(x: Vector, element: Element) -> Vector:
    """From the form that a tensor of this type has in memory."""
    if element is BF16:
        return (x.cast("extui", I32) << 16).bits_as(F32)
    return x.cast("extf", F32) if element is F16 else x


def stored(x: Vector, element: Element) -> Vector:
    """Back to that form, from numbers that are exact in it."""
    if element is BF16:
        return (x.bits_as(I32) >> 16).cast("trunci", I16)
    return x.cast("truncf", F16) if element is F16 else x


def rounded(x: Vector, element: Element) -> Vector:
    """To the nearest number of this type, or the even one of two."""
    if element is not BF16:
        return loaded(stored(x, element), element)
    code, bits = x.code, x.bits_as(I32)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) & _HIGH_HALF
    return code.select(code.compare("ord", x, x), nearest, 0x7FC00000).bits_as(F32)


def converts(v: Value) -> bool:
    """Whether `converted` takes this cast."""
    source, to = v.args[0].element, v.element
    if source in FLOATS:
        return v.op is ew.cast and to in (*FLOATS, I8, I16, I32)
    return source in INTEGERS and (to in INTEGERS or (to is F32 and source is not I64))


def converted(v: Value, x: Vector) -> Vector:
    source, to, sign = v.args[0].element, v.element, "s" if v.op is ew.cast else "u"
    if to.is_float:
        return rounded(x, to) if source.is_float else x.cast(f"{sign}itofp", F32)
    x = x.cast("fptosi", I32) if source.is_float else x
    if to.bits > x.element.bits:
        return x.cast(f"ext{sign}i", to)
    return x if to is x.element else x.cast("trunci", to)
