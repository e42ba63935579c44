"""A framework's types as elements of terms.

Terms have no unsigned integers. So one is *stored* as the signless integer of its width,
and *held*, between ops, in a wider one. Every lift may then read integers as signed.
"""

from __future__ import annotations

from eqsat.formats.graph.lookups import truncated
from eqsat.ir.types import F32, I1, I64, Element
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew


def loaded(x: Value, held: Element) -> Value:
    """A stored tensor as it is held."""
    if x.element is held:
        return x
    return (ew.cast if held.is_float else ew.cast_unsigned)(x, held)


def cast(x: Value, to: Element) -> Value:
    """Between numbers. What was just widened is converted as it is stored."""
    if x.op is ew.cast_unsigned and x.element.kind == "int":
        return ew.cast_unsigned(x.args[0], to)
    return ew.cast(x, to)


def converted(x: Value, stored: Element, held: Element) -> Value:
    """The numbers in x in another type, as C converts them on x86."""
    if held is I1:
        return x if x.element is I1 else ew.not_equal(x, 0)
    if x.element is I1:
        return ew.cast_unsigned(x, held)
    if x.element.is_float and held.is_integer:
        wide = ew.cast(x, F32) if x.element.bits < 32 else x
        x = truncated(wide, held if held is stored else I64)
    return loaded(cast(x, stored), held)
