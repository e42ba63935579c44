"""Elementwise ops that IREE cannot compile or gets wrong, in those that it gets right."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping

from eqsat.formats.mlir.linalg.form import structured, with_body
from eqsat.ir.types import F32, F64, Element
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.targets.iree import integers
from eqsat.targets.iree.elementary import angles, complexes, exponentials


def _in_f64(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """So a result that f32 holds is exact, as log2(8) must be before a `floor`."""
    return lambda x: function(ew.cast(x, F64))


def _past_nan(combine: Op[...], x: Value, y: Value) -> Value:
    pairs = ((x, y), (y, x))
    return combine(*(ew.select(ew.not_equal(a, a), b, a) for a, b in pairs))


#: What to write for each op on floats. Operands narrower than f32 are widened first.
_ON_FLOATS: dict[Op[...], Callable[..., Value]] = {
    ew.exp: exponentials.exp,
    ew.expm1: exponentials.expm1,
    ew.exp2: _in_f64(exponentials.exp2),
    ew.log: exponentials.log,
    ew.log1p: exponentials.log1p,
    ew.log2: _in_f64(exponentials.log2),
    ew.log10: _in_f64(exponentials.log10),
    ew.power: exponentials.power,
    ew.cbrt: _in_f64(exponentials.cbrt),
    ew.sinh: exponentials.sinh,
    ew.cosh: exponentials.cosh,
    ew.tanh: exponentials.tanh,
    ew.asinh: exponentials.asinh,
    ew.acosh: exponentials.acosh,
    ew.atanh: exponentials.atanh,
    ew.erf: exponentials.erf,
    ew.erfc: exponentials.erfc,
    ew.sigmoid: lambda x: ew.div(1, exponentials.exp(-x) + 1),
    ew.sin: angles.sin,
    ew.cos: angles.cos,
    ew.tan: angles.tan,
    ew.asin: angles.asin,
    ew.acos: angles.acos,
    ew.atan: angles.atan,
    ew.atan2: angles.atan2,
    # IREE lowers these only on vectors of one axis, if at all.
    ew.isinf: lambda x: ew.equal(ew.absolute(x), math.inf),
    ew.isnan: lambda x: ew.not_equal(x, x),
    ew.isfinite: lambda x: ew.greater(math.inf, ew.absolute(x)),
    # These are missing when IREE links, at least for f16.
    ew.max_number: functools.partial(_past_nan, ew.maximum),
    ew.min_number: functools.partial(_past_nan, ew.minimum),
}
_INSTEAD: dict[str, Mapping[Op[...], Callable[..., Value]]] = {
    "bool": {ew.power: lambda x, y: ew.or_(x, ew.xor(y, 1))},
    "int": integers.TOTAL,
    "float": _ON_FLOATS,
    "complex": {
        ew.modulus: complexes.modulus,
        ew.angle: complexes.angle,
        ew.exp: complexes.exp,
    },
}
_RIGHT_ON_COMPLEX = (
    *(ew.add, ew.sub, ew.mul, ew.div, ew.negate, ew.conjugate),
    *(ew.real, ew.imaginary, ew.equal, ew.not_equal, ew.select),
)


def computes(op: Op[...], element: Element) -> bool:
    """Whether IREE gets an elementwise op right, once mended, on operands of this type."""
    if element.kind == "complex":
        return op in _RIGHT_ON_COMPLEX or op in _INSTEAD["complex"]
    return (op, element) != (ew.rem, F64)


def replaced(term: Value) -> Value:
    """An equal term that IREE gets right, if it gets the operands right."""
    if term.op in (ew.cast, ew.cast_unsigned):
        return integers.converted(term.op, term.args[0], term.element)
    instead = term.args and _INSTEAD[term.args[0].element.kind].get(term.op)
    if not instead:
        return term
    narrow = term.args[0].element.is_float and term.args[0].element.bits < 32
    operands = [ew.cast(x, F32) for x in term.args] if narrow else term.args
    return integers.converted(ew.cast, instead(*operands), term.element)


def with_sound_functions(v: Value) -> Value:
    """A structured op whose body IREE gets right. Other terms stay."""
    if v.op is not structured:
        return v
    return with_body(v, replaced)
