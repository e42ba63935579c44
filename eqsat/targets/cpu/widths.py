"""Arithmetic on integers, in the narrowest lanes that keep every bit."""

from __future__ import annotations

import operator

from eqsat.errors import require
from eqsat.ir.types import I8, I16, I32, I64, Element
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import scalar, splat_of
from eqsat.targets.cpu.kernels.functions import high_product
from eqsat.targets.cpu.ranges import MONOTONIC, Range, over, range_of, shifts_within

_CASTS = ew.cast, ew.cast_unsigned
_COMPARISONS = ew.equal, ew.not_equal, ew.greater, ew.greater_equal
#: The ops that `narrowed` takes.
OPS = *MONOTONIC, *_COMPARISONS, ew.select, ew.cast


def retyped(x: Value, to: Element) -> Value:
    """`cast(x, to)`, from as far up a chain of casts as gives the same."""
    while x.element is not to and x.op in _CASTS and x.args[0].element.kind == "int":
        [source], bits = x.args, x.element.bits
        values = range_of(source)
        is_same = values.fits(x.element) and (x.op is ew.cast or values.low >= 0)
        keeps_bits = to.bits <= min(bits, source.element.bits)
        # A tensor that the model has narrowed passes between kernels in few bytes.
        if not (is_same or keeps_bits) or bits < 32 <= source.element.bits:
            break
        x = source
    return ew.cast(x, to)


def _cast(x: Value, to: Element) -> Value:
    """Bytes pass through 16 bits, which is how the next product may want them."""
    is_staged = to is I8 and x.element.bits > 16 and range_of(x).fits(I8)
    return retyped(retyped(x, I16) if is_staged else x, to)


def _choices(bias: Value) -> tuple[Value | None, Value, Value]:
    """A condition, and the constants that it picks from."""
    if bias.is_constant:
        return None, bias, bias
    choice = bias.args[0] if bias.op is ew.cast else bias
    require(choice.op is ew.select, "it picks no constants")
    condition, first, second = choice.args
    require(first.is_constant and second.is_constant, "it picks no constants")
    return condition, ew.cast(first, I64), ew.cast(second, I64)


def _rescaled(total: Value, shift: Value) -> Value:
    """`(x * m + bias) >> shift`, of which only a first shift needs 64 bits."""
    require(total.op is ew.add and shift.is_constant, "it rescales nothing")
    product, bias = total.args[:: 1 if total.args[0].op is ew.mul else -1]
    require(product.op is ew.mul, "it rescales nothing")
    x, m = sorted(product.args, key=lambda factor: factor.is_constant)
    condition, *biases = _choices(bias)
    first = min(range_of(shift).low, 31)
    rests = {splat_of(ew.and_(each, (1 << first) - 1)) for each in biases}
    require(len(rests) == 1 and (rest := rests.pop()) is not None, "its biases differ")
    highs, later = [ew.shift_right(each, first) for each in biases], shift - first
    part = over(lambda a, b: a * b + rest >> first, range_of(x), range_of(m))
    sums = (over(operator.add, part, range_of(each)) for each in highs)
    needed = range_of(x), range_of(m), part, *sums, *map(range_of, highs)
    require(all(each.fits(I32) for each in needed), "it needs 64 bits")
    require(range_of(later).within(Range(0, 31)), "it shifts too far")
    x, factor = retyped(x, I32), splat_of(m)
    if factor is not None and not factor % (1 << first):
        found = x * scalar(factor >> first, x)
    else:
        found = high_product(x, retyped(m, I32), rest, first)
    high, other = (ew.cast(each, I32) for each in highs)
    found += ew.select(condition, high, other) if condition else high
    return ew.cast(ew.shift_right(found, ew.cast(later, I32)), I64)


def narrowed(v: Value) -> Value:
    """An equal term over the same operands. It declines where it knows none."""
    numbers = [x for x in v.args if x.element.kind == "int"]
    require(numbers and v.element.is_integer and v.rank, "it is not on integers")
    if v.op is ew.cast:
        require(v.element.kind == "int", "it gives truths")
        return _cast(numbers[0], v.element)
    if v.op is ew.clamp and v.shape == v.args[0].shape:
        x, low, high = map(range_of, v.args)
        if x.within(Range(low.high, high.low)):
            return v.args[0]
    require(numbers[0].element is I64, "it is narrow already")
    fit = all(range_of(x).fits(I32) for x in (*numbers, v) if x.element is I64)
    if fit and shifts_within(v, 32):
        operands = (retyped(x, I32) if x in numbers else x for x in v.args)
        return ew.cast(v.op(*operands), v.element)
    require(v.op is ew.shift_right and shifts_within(v, 64), "it needs 64 bits")
    found = _rescaled(*v.args)
    require(found.shape == v.shape, "its bias broadcasts it")
    return found
