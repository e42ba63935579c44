"""Terms of rank 0 as `arith`, `math` and `complex` ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat.errors import Unsupported
from eqsat.ir.types import F32, I64, INDEX, Element
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew


def _conversion(v: Value) -> str:
    source, to = v.args[0].element, v.element
    signed = v.op is ew.cast
    if v.op is ew.bitcast:
        return "arith.bitcast"
    if "complex" in (source.kind, to.kind):
        raise Unsupported(f"there is no cast from {source} to {to}")
    if source.is_float and to.is_float:
        return "arith.extf" if to.bits > source.bits else "arith.truncf"
    if source.is_float or to.is_float:
        sign = "si" if signed else "ui"
        return f"arith.{sign}tofp" if to.is_float else f"arith.fpto{sign}"
    if INDEX in (source, to):
        return "arith.index_cast" if signed else "arith.index_castui"
    if to.bits < source.bits:
        return "arith.trunci"
    return "arith.extsi" if signed else "arith.extui"


def _detour(source: Element, to: Element) -> Element | None:
    """The type to convert through, where no one op joins these two."""
    if INDEX in (source, to) and (source.is_float or to.is_float):
        return I64
    if source.is_float and to.is_float and source.bits == to.bits:
        return F32
    return None


def in_scalar_ops(v: Value) -> Value | None:
    """An elementwise term as others, if no one scalar op computes it."""
    if v.op in (ew.cast, ew.cast_unsigned):
        between = _detour(v.args[0].element, v.element)
        return v.op(v.op(v.args[0], between), v.element) if between else None
    if v.op.definition:
        return v.op.definition(*v.args, *v.attrs)
    return None


def scalar_op(v: Value, name: Callable[[Value], str]) -> str:
    """The op for one elementwise term, without its result."""
    operand, operands = v.args[-1].element, ", ".join(map(name, v.args))
    if v.attrs:
        return f"{_conversion(v)} {operands} : {operand} to {v.element}"
    spellings = ew.KINDS[v.op].scalar
    op, _, predicate = (spellings.get(operand.kind) or spellings["int"]).partition(" ")
    parts: Sequence[str] = [predicate, operands] if predicate else [operands]
    type_ = v.element if v.op is ew.complex_ else operand
    return f"{op} {', '.join(parts)} : {type_}"
