"""Functions of `math` that IREE cannot compile or gets wrong, in those that it can."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from eqsat.formats.mlir.linalg.form import structured
from eqsat.ir.registry import Registry
from eqsat.ir.types import F32, F64, Element
from eqsat.ir.value import Op, Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import scalar, splat_of

#: What to write for each. Operands narrower than f32 are widened first.
_INSTEAD: Registry[Op[...], Callable[..., Value]] = Registry()
_instead_of = _INSTEAD.of

# A least-squares fit of erfc(z) * exp(z * z) / t, where t = 2 / (2 + z), in powers of
# 2 * t - 1 from the highest down. Up to z = 11 its relative error is below 5e-8.
_ERFC = (
    *(-0.000233952659, 0.00038182531, 0.00149114635, -0.00322226378, -0.0107418377),
    *(0.0182184434, 0.139734782, 0.343580436, 0.510791372),
)


@_instead_of(ew.erfc)
def _erfc(x: Value) -> Value:
    """IREE has no lowering for it, and `1 - erf(x)` would lose its tail."""
    if x.element is not F32:
        return ew.erfc(x)
    z = ew.absolute(x)
    t = ew.div(2, ew.add(z, 2))
    u = ew.sub(ew.add(t, t), 1)
    total = ew.mul(u, _ERFC[0])
    for coefficient in _ERFC[1:-1]:
        total = ew.mul(ew.add(total, coefficient), u)
    scale = ew.mul(t, ew.exp(ew.negate(ew.mul(z, z))))
    tail = ew.mul(ew.add(total, _ERFC[-1]), scale)
    return ew.select(ew.greater(0, x), ew.sub(2, tail), tail)


@_instead_of(ew.log10)
def _log10(x: Value) -> Value:
    """It is missing when IREE links."""
    return ew.div(ew.log(x), math.log(10))


@_instead_of(ew.isinf)
def _isinf(x: Value) -> Value:
    """IREE has no lowering for it."""
    return ew.equal(ew.absolute(x), math.inf)


@_instead_of(ew.isnan)
def _isnan(x: Value) -> Value:
    """IREE lowers this and `isfinite` only on vectors of one axis."""
    return ew.not_equal(x, x)


@_instead_of(ew.isfinite)
def _isfinite(x: Value) -> Value:
    return ew.greater(math.inf, ew.absolute(x))


@_instead_of(ew.power)
def _power(x: Value, y: Value) -> Value:
    """IREE computes `exp(y * log(x))`: NaN for a negative x, for 0 ** 0 and 1 ** inf."""
    base, exponent = splat_of(x), splat_of(y)
    if x.op is ew.absolute or (base is not None and 0 < base != 1):
        return ew.power(x, y)
    if exponent is not None and exponent % 1 > 0:
        return ew.power(x, y)
    size, half = ew.power(ew.absolute(x), y), ew.mul(y, 0.5)
    whole, even = ew.equal(ew.floor(y), y), ew.equal(ew.floor(half), half)
    negative = ew.and_(ew.greater(0, x), ew.greater(x, -math.inf))
    signed = ew.select(even, size, ew.copysign(size, x))
    found = ew.select(whole, signed, ew.select(negative, math.nan, size))
    unit = ew.or_(ew.equal(x, 1), ew.and_(ew.equal(x, -1), even))
    return ew.select(ew.or_(unit, ew.equal(y, 0)), 1, found)


@_instead_of(ew.atan2)
def _atan2(y: Value, x: Value) -> Value:
    """IREE gives NaN for two zeros or two infinities, and ignores the sign of a zero y."""
    zeros = ew.and_(ew.equal(x, 0), ew.equal(y, 0))
    endless, one = ew.and_(_isinf(x), _isinf(y)), scalar(1, x)
    across = ew.select(ew.or_(zeros, endless), ew.copysign(one, x), x)
    return ew.copysign(ew.atan2(ew.select(endless, one, y), across), y)


@_instead_of(ew.cbrt)
def _cbrt(x: Value) -> Value:
    """IREE gives NaN for an infinity."""
    return ew.select(_isinf(x), x, ew.cbrt(x))


@_instead_of(ew.asinh)
def _asinh(x: Value) -> Value:
    """IREE computes `log(x + sqrt(x * x + 1))`, which cancels where x is negative."""
    return ew.copysign(ew.asinh(ew.absolute(x)), x)


def _past_nan(combine: Op[...], x: Value, y: Value) -> Value:
    """These are missing when IREE links, at least for f16."""
    return combine(*(ew.select(_isnan(a), b, a) for a, b in ((x, y), (y, x))))


_INSTEAD[ew.max_number] = functools.partial(_past_nan, ew.maximum)
_INSTEAD[ew.min_number] = functools.partial(_past_nan, ew.minimum)
_INSTEAD[ew.acosh] = ew.acosh  # in f16 it overflows


def computes(op: Op[...], element: Element) -> bool:
    """Whether IREE gets an elementwise op right, once mended, on operands of this type."""
    if element.kind == "complex":
        parts = (ew.real, ew.imaginary, ew.conjugate, ew.equal, ew.not_equal, ew.select)
        return op in (ew.add, ew.sub, ew.mul, ew.div, ew.negate, *parts)
    return element is not F64 or op is ew.rsqrt or ew.KINDS[op].work < 12


def _replaced(term: Value) -> Value:
    if term.op not in _INSTEAD or not term.args[0].element.is_float:
        return term
    wide = [ew.cast(x, F32) if x.element.bits < 32 else x for x in term.args]
    return ew.cast(_INSTEAD[term.op](*wide), term.element)


def with_sound_functions(v: Value) -> Value:
    """A structured op whose body has none of these functions. Other terms stay."""
    if v.op is not structured:
        return v
    terms = postorder(v.form.body, constants=False)
    if not any(term.op in _INSTEAD for term in terms):
        return v
    built: dict[Value, Value] = {}
    for term in terms:
        args = tuple(built.get(a, a) for a in term.args)
        built[term] = _replaced(term.op.build(args, term.attrs))
    body = tuple(built.get(term, term) for term in v.form.body)
    if body == v.form.body:
        return v
    return structured(v.args, v.form.generic._replace(body=body), v.type)
