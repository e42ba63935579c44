"""Elementwise terms in Z3: integers as bit-vectors, and floats as IEEE's or as reals."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import z3

from eqsat.errors import Unsupported
from eqsat.ir.sizes import static
from eqsat.ir.types import Array, Element
from eqsat.ir.value import Op, Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import array_of, leaf, splat_of
from eqsat.ops.movement import broadcast
from eqsat.prover.indices import same

#: Z3's own measure of work, so that the answer does not depend on the clock.
EFFORT = 3_000_000


def _bit(condition: Any) -> Any:
    return z3.If(condition, z3.BitVecVal(1, 1), z3.BitVecVal(0, 1))


def _extreme(larger: bool, skips_nan: bool = False) -> Callable[[Any, Any], Any]:
    def pick(x: Any, y: Any) -> Any:
        above = z3.Or(z3.fpGT(x, y), z3.And(z3.fpEQ(x, y), z3.fpIsPositive(x)))
        ordered = z3.If(above, x, y) if larger else z3.If(above, y, x)
        first, second = (y, x) if skips_nan else (x, y)
        return z3.If(z3.fpIsNaN(x), first, z3.If(z3.fpIsNaN(y), second, ordered))

    return pick


_BOTH: dict[Op[...], Callable[..., Any]] = {
    ew.add: operator.add,
    ew.sub: operator.sub,
    ew.mul: operator.mul,
    ew.div: operator.truediv,
    ew.greater: lambda x, y: _bit(x > y),
    ew.greater_equal: lambda x, y: _bit(x >= y),
    ew.select: lambda condition, x, y: z3.If(condition == 1, x, y),
}
_INTEGERS = _BOTH | {
    ew.and_: operator.and_,
    ew.or_: operator.or_,
    ew.xor: operator.xor,
    ew.shift_left: operator.lshift,
    ew.shift_right: operator.rshift,
    ew.shift_right_unsigned: z3.LShR,
    ew.div_unsigned: z3.UDiv,
    ew.rem: z3.SRem,
    ew.rem_unsigned: z3.URem,
    ew.equal: lambda x, y: _bit(x == y),
    ew.not_equal: lambda x, y: _bit(x != y),
    ew.greater_unsigned: lambda x, y: _bit(z3.UGT(x, y)),
    ew.maximum: lambda x, y: z3.If(x > y, x, y),
    ew.minimum: lambda x, y: z3.If(x < y, x, y),
    ew.max_unsigned: lambda x, y: z3.If(z3.UGT(x, y), x, y),
    ew.min_unsigned: lambda x, y: z3.If(z3.ULT(x, y), x, y),
    ew.absolute: lambda x: z3.If(x < 0, -x, x),
}
_FLOATS = _BOTH | {
    ew.negate: z3.fpNeg,
    ew.absolute: z3.fpAbs,
    ew.sqrt: lambda x: z3.fpSqrt(z3.RNE(), x),
    ew.fma: lambda *operands: z3.fpFMA(z3.RNE(), *operands),
    ew.floor: lambda x: z3.fpRoundToIntegral(z3.RTN(), x),
    ew.ceil: lambda x: z3.fpRoundToIntegral(z3.RTP(), x),
    ew.trunc: lambda x: z3.fpRoundToIntegral(z3.RTZ(), x),
    ew.round_even: lambda x: z3.fpRoundToIntegral(z3.RNE(), x),
    ew.equal: lambda x, y: _bit(z3.fpEQ(x, y)),
    ew.not_equal: lambda x, y: _bit(z3.Not(z3.fpEQ(x, y))),
    ew.isnan: lambda x: _bit(z3.fpIsNaN(x)),
    ew.isinf: lambda x: _bit(z3.fpIsInf(x)),
    ew.maximum: _extreme(True),
    ew.minimum: _extreme(False),
    ew.max_number: _extreme(True, skips_nan=True),
    ew.min_number: _extreme(False, skips_nan=True),
}
REALS = {op: meaning for op, meaning in _BOTH.items() if op is not ew.div} | {
    ew.negate: operator.neg,
    **{op: _INTEGERS[op] for op in (ew.maximum, ew.minimum, ew.absolute, ew.equal)},
}


def sort_of(element: Element) -> Any:
    if element.is_integer:
        return z3.BitVecSort(element.bits)
    if not element.is_float or element.bits < 16:
        raise Unsupported(f"Z3 has no {element}")
    info = element.limits
    return z3.FPSort(info.nexp, info.nmant + 1)


def _from_bits(bits: Any, element: Element) -> Any:
    return bits if element.is_integer else z3.fpBVToFP(bits, sort_of(element))


def _cast(x: Any, source: Element, to: Element, signed: bool) -> Any:
    if source.is_float and to.is_float:
        return z3.fpFPToFP(z3.RNE(), x, sort_of(to))
    if source.is_integer and to.is_float:
        return (z3.fpSignedToFP if signed else z3.fpUnsignedToFP)(
            z3.RNE(), x, sort_of(to)
        )
    if source.is_float:
        return (z3.fpToSBV if signed else z3.fpToUBV)(z3.RTZ(), x, sort_of(to))
    extend = z3.SignExt if signed else z3.ZeroExt
    return (
        extend(to.bits - source.bits, x)
        if to.bits > source.bits
        else z3.Extract(to.bits - 1, 0, x)
    )


def _encode(term: Value, known: dict[Value, Any]) -> Any:
    for each in postorder([term], known, constants=False) or [term]:
        known[each] = _step(each, known)
    return known[term]


def _step(term: Value, known: dict[Value, Any]) -> Any:
    if term in known:
        return known[term]
    if term.is_constant:
        if splat_of(term) is None:
            raise Unsupported("a constant varies")
        return literal(array_of(term).flat[:1], term.element)
    operands = [_step(a, known) for a in term.args]
    if term.op is broadcast:
        return operands[0]
    if term.op not in ew.KINDS:
        raise Unsupported(f"{term.op} is not elementwise")
    if term.op.definition:
        return _encode(term.op.definition(*term.args), known)
    return applied(term.op, operands, term.args[-1].element, term.element)


def literal(item: Array, element: Element) -> Any:
    bits = int.from_bytes(item.tobytes(), "little")
    return _from_bits(z3.BitVecVal(bits, element.bits), element)


def applied(op: Op[...], operands: Sequence[Any], source: Element, to: Element) -> Any:
    """An op on bits. `source` is the type of its last operand."""
    if op in (ew.cast, ew.cast_unsigned):
        return _cast(operands[0], source, to, op is ew.cast)
    sorts = [*(x.sort() for x in operands), sort_of(to)]
    # Of some ops and operands, all that is known is that they give a function.
    unknown = z3.Function(f"{op} {sorts}", *sorts)(*operands)
    meaning = (_INTEGERS if source.is_integer else _FLOATS).get(op)
    if meaning and source.is_integer and ew.KINDS[op].traps:
        return z3.If(operands[1] == 0, unknown, meaning(*operands))
    return meaning(*operands) if meaning else unknown


def refute(left: Sequence[Value], right: Sequence[Value]) -> dict[Value, Array] | None:
    """None if the sides have the same bits for all inputs; else inputs that may tell.

    Raises `Unsupported` where the terms are not elementwise, or Z3 gives up.
    """
    inputs = [t for t in postorder([*left, *right], constants=False) if t.op is leaf]
    bits = {x: z3.BitVec(f"x{i}", x.element.bits) for i, x in enumerate(inputs)}
    known = {x: _from_bits(b, x.element) for x, b in bits.items()}
    solver = z3.Solver()
    solver.set("rlimit", EFFORT)
    sides = [
        (_encode(a, known), _encode(b, known)) for a, b in zip(left, right, strict=True)
    ]
    solver.add(z3.Or([z3.Not(same(a, b)) for a, b in sides]))
    verdict = solver.check()
    if verdict == z3.unsat:
        return None
    if verdict != z3.sat:
        raise Unsupported("Z3 gave up")
    model, found = solver.model(), {}
    for x, variable in bits.items():
        number = np.int64(model.eval(variable, model_completion=True).as_signed_long())
        item = number.astype(f"i{x.element.dtype.itemsize}")
        found[x] = np.full(
            static(x.shape),
            item != 0 if x.element.kind == "bool" else item.view(x.element.dtype),
        )
    return found
