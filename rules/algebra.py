"""Identities of elementwise arithmetic.

There is no general associativity, which makes an e-graph explode: only constants move.
No rule erases a NaN or an infinity, so `x * 0` and `x - x` are left alone on floats.
"""

from __future__ import annotations

import operator

import numpy as np

from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import Function, rule, variables
from eqsat.errors import require
from eqsat.ir.types import Element
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.arithmetic import add, cast, div, elementwise, mul, negate, power, sub
from eqsat.ops.constants import is_finite, magnitude, scalar, splat_of
from eqsat.ops.movement import unrepeated
from eqsat.ops.products import roomy

f, x, y, a, b, wide, to = variables("f x y a b wide to")
IDEMPOTENT = (
    ew.and_,
    ew.or_,
    ew.maximum,
    ew.minimum,
    ew.max_unsigned,
    ew.min_unsigned,
)


def _require_real(x: Value) -> None:
    require(x.element.kind in ("int", "float"), f"it is on {x.element}")


def require_normal(c: Value) -> None:
    """Decline unless a float constant is far from overflow and underflow, or is 0."""
    if c.element.is_float:
        require(is_finite(c), "a constant would not be finite")
        sizes = abs(unrepeated(c))
        tiny = c.element.limits.smallest_normal
        require(not np.any((sizes < tiny) & (sizes > 0)), "a constant would underflow")


def require_room(x: Value) -> None:
    """Decline where a new partial result of this type could overflow."""
    require(roomy(x.element) is x.element, f"a new step might overflow {x.element}")


def require_range(weights: Value, before: Value | None = None) -> None:
    """Decline unless new weights, made from those `before`, keep their precision."""
    require(is_finite(weights), "the weights might not be finite")
    floor = 1e-20 if roomy(weights.element) is weights.element else 1e-2
    least = min(floor, magnitude(before)) if before else floor
    require(magnitude(weights) >= least, "the weights might underflow")


def require_small(shift: Value) -> None:
    """Decline a constant whose rounding would show, were it to cancel data near 1."""
    most = min(64, Numerics().limit(shift.element) / shift.element.epsilon / 2)
    require(magnitude(shift) <= most, "the shift may cancel the data")


def _unwrapped(combine: Op[...], a: Value, b: Value) -> Value:
    """Integers combined. TOSA does not let them wrap round."""
    total = combine(a, b)
    given = (unrepeated(c).astype(object) for c in (a, b))
    exact = {add: operator.add, sub: operator.sub, mul: operator.mul}[combine](*given)
    require(np.all(exact == unrepeated(total)), "a constant would overflow")
    return total


@rule(mul(x, 1), name="drop-identity")
def times_one(x: Value) -> Value:
    """`x * 1`, `x / 1` and `x + 0` are x. Adding +0 changes -0, and so is not exact."""
    _require_real(x)
    return x


@rule(div(x, 1), name="drop-identity")
def over_one(x: Value) -> Value:
    _require_real(x)
    return x


@rule(add(x, -0.0), name="drop-identity")
def plus_negative_zero(x: Value) -> Value:
    _require_real(x)
    return x


@rule(add(x, 0), name="drop-identity", error=0)
def plus_zero(x: Value) -> Value:
    _require_real(x)
    return x


@rule(ew.and_(x, y), name="drop-identity")
def and_true(x: Value, y: Value) -> Value:
    require(x.element.kind == "bool" and splat_of(y), "the operand is not true")
    return x


@rule(mul(x, 0))
def times_zero(x: Value) -> Value:
    """An integer times 0 is 0."""
    require(x.element.is_integer, "NaN or an infinity times 0 is not 0")
    return scalar(0, x)


@rule(elementwise(f, x, x))
def with_itself(f: Function, x: Value) -> Value:
    """`max(x, x)` and the like are x, and on integers `x - x` and `x ^ x` are 0."""
    if f.op in IDEMPOTENT:
        return x
    require(f.op in (sub, ew.xor), "the op does not cancel")
    require(x.element.is_integer, "NaN or an infinity less itself is not 0")
    return scalar(0, x)


@rule(negate(negate(x)))
def cancel_negations(x: Value) -> Value:
    """A negation undoes itself."""
    return x


@rule(cast(cast(x, wide), to))
def fuse_casts(x: Value, wide: Element, to: Element) -> Value:
    """A cast that loses nothing adds nothing to the next."""
    narrow = x.element
    require(
        narrow.kind == wide.kind and narrow.bits < wide.bits, "the first cast may lose"
    )
    require(to.kind == wide.kind and narrow.bits >= 8, "the second changes the kind")
    require(to is narrow or to.bits != narrow.bits, "no one cast joins these types")
    return cast(x, to)


@rule(sub(x, a))
def subtract_as_add(x: Value, a: Value) -> Value:
    """Subtracting a constant is adding its negation."""
    require(a.is_constant, "the subtrahend is not constant")
    _require_real(x)
    return add(x, negate(a) if a.element.is_float else _unwrapped(sub, scalar(0, a), a))


@rule(div(x, a), error=1)
def divide_as_multiply(x: Value, a: Value) -> Value:
    """Dividing by a constant is multiplying by its reciprocal."""
    require(a.is_constant and a.element.is_float, "the divisor is no float constant")
    require(is_finite(a), "the divisor is not finite")
    reciprocal = div(scalar(1, a), a)
    require_normal(reciprocal)
    return mul(x, reciprocal)


@rule(power(x, a), error=2)
def power_as_product(x: Value, a: Value) -> Value:
    """A square or a cube is a product."""
    exponent = splat_of(a)
    require(exponent in (1, 2, 3) and x.element.is_float, "the power is not 1, 2 or 3")
    return [x, mul(x, x), mul(mul(x, x), x)][int(exponent) - 1]


def _require_constants(*constants: Value) -> None:
    require(all(c.is_constant for c in constants), "an operand is not constant")
    _require_real(constants[0])
    require(all(map(is_finite, constants)), "a constant is not finite")


def summed(a: Value, b: Value, noise: float = 0) -> Value:
    """a and then b as one constant. `noise` is an error that is there anyway."""
    _require_constants(a, b)
    if a.element.is_integer:
        return _unwrapped(add, a, b)
    total = add(a, b)
    require(is_finite(total), "the sum would not be finite")
    # Adding and subtracting a large one is a way to round.
    require(
        magnitude(a) <= 64 * max(magnitude(total), 1), "the constants nearly cancel"
    )
    # Where a cancels the data, b is all that is left.
    first, second, both = (unrepeated(c).astype(float) for c in (a, b, total))
    allowed = max(Numerics().limit(a.element) / 2 * magnitude(b), noise)
    lost = abs(both - first - second).max(initial=0)
    require(lost <= allowed, "the second constant would be lost in the first")
    return total


def multiplied(a: Value, b: Value) -> Value:
    """Two constants as one."""
    _require_constants(a, b)
    if a.element.is_integer:
        return _unwrapped(mul, a, b)
    total = mul(a, b)
    require_normal(total)
    zeros = [unrepeated(c) == 0 for c in (total, a, b)]
    lost = np.any(zeros[0] & ~zeros[1] & ~zeros[2])
    require(not lost, "a constant would underflow")
    return total


def _require_no_nan(first: Op[...], a: Value, b: Value) -> None:
    """Decline where `first(x, a)` may overflow and b is 0, which makes a NaN that must stay."""
    if a.element.is_float:
        most = first(scalar(float(a.element.limits.max), a), ew.absolute(a))
        erased = np.any(np.isinf(unrepeated(most)) & (unrepeated(b) == 0))
        require(not erased, "0 times an overflow is NaN")


@rule(add(add(x, a), b), name="merge-constants", late=True, error=2)
def merge_addends(x: Value, a: Value, b: Value) -> Value:
    """Constants that are added or multiplied in turn become one scale and one shift."""
    require(0 not in (splat_of(a), splat_of(b)), "a constant is 0")
    return add(x, summed(a, b))


@rule(mul(mul(x, a), b), name="merge-constants", late=True, error=2)
def merge_factors(x: Value, a: Value, b: Value) -> Value:
    require(1 not in (splat_of(a), splat_of(b)), "a constant is 1")
    factor = multiplied(a, b)
    _require_no_nan(mul, a, b)
    return mul(x, factor)


@rule(add(mul(add(x, a), b), y), name="merge-constants", late=True, error=4)
def merge_shifts(x: Value, a: Value, b: Value, y: Value) -> Value:
    require(x.element.is_float, "the product may overflow where the input's does not")
    shift = multiplied(a, b)
    require_small(shift)
    _require_no_nan(add, a, b)
    return add(mul(x, b), summed(shift, y))
