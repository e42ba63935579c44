"""Products of integers, in the forms that kernels take. They keep every bit."""

from __future__ import annotations

import math
from collections.abc import Callable

from eqsat.errors import Declined, require
from eqsat.ir.sizes import product, static
from eqsat.ir.types import F32, I8, I16, I32, Element
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops.constants import array_of, constant, scalar, splat_of
from eqsat.ops.reductions import pool, reduce
from eqsat.targets.cpu.kernels import whole
from eqsat.targets.cpu.kernels.formats import Format
from eqsat.targets.cpu.kernels.layouts import VIEWS
from eqsat.targets.cpu.machine import machine
from eqsat.targets.cpu.ops import integer_product, no_bias
from eqsat.targets.cpu.ranges import Range, range_of
from eqsat.targets.cpu.widths import retyped

#: Every whole number up to this is an f32.
_EXACT = 1 << 24


def _beneath(x: Value, change: Callable[[Value], Value]) -> Value:
    """An elementwise change, made before the views and the padding that lead to x."""
    if x.is_constant or x.op not in (*VIEWS, mv.pad):
        return change(x)
    return x.op.build(tuple(_beneath(each, change) for each in x.args), x.attrs)


def _apart(x: Value) -> tuple[Value, Value]:
    """x as a tensor less its zero point, which is of rank 0."""
    if x.op in VIEWS and not x.is_constant:
        base, zero = _apart(x.args[0])
        return x.op.build((base,), x.attrs), zero
    if x.element is I32 and x.op in (ew.sub, ew.add) and x.args[1].type.size == 1:
        zero = mv.reshape(x.args[1], ())
        if range_of(x.args[0]).fits(I16):
            return x.args[0], zero if x.op is ew.sub else -zero
    return x, constant(0, I32)


def _format(values: Range, columns: Value) -> tuple[Format, int]:
    """The fastest that is exact, and what to take from the left operand to fit it."""
    require(columns.is_constant, "the weights are no constant")
    require(int(columns.shape[-1]) >= machine().lanes, "it is narrower than a vector")
    weights, how = range_of(columns), whole.BYTES.instruction_on(machine())
    if how and values.high - values.low < 256 and weights.fits(I8):
        allowed = Range(how.offset - 128, how.offset + 127)
        if not how.short_sums or whole.never_saturate(array_of(columns)):
            return whole.BYTES, 0 if values.within(allowed) else values.low - allowed[0]
    require(whole.WORDS.instruction_on(machine()), "the CPU has no instruction for it")
    require(values.fits(I16) and weights.fits(I16), "an operand is too wide")
    return whole.WORDS, 0


def _multiplied(rows: Value, zero: Value, columns: Value) -> tuple[Value, Value]:
    """`(rows - zero) @ columns`, as sums and a row to add to them."""
    form, shift = _format(range_of(rows), columns)
    if more := -int(rows.shape[-1]) % form.per_word:
        none, fill = [0] * rows.rank, range_of(rows).low
        rows = mv.pad_or_crop(rows, fill, none, [*none[1:], more])
        columns = mv.pad_or_crop(columns, 0, none, [*none[2:], more, 0])
    element: Element = I8 if form is whole.BYTES else I16

    def held(x: Value) -> Value:
        x = retyped(x, element)
        return x - scalar(shift, x) if shift else x

    totals = reduce(columns, ew.add, [columns.rank - 2])
    rest = mv.reshape(shift - zero, [1] * totals.rank) * totals
    return integer_product(_beneath(rows, held), columns, form), rest


def _in_floats(x: Value, zero: int) -> Value:
    def converted(x: Value) -> Value:
        return ew.cast(x, F32) - zero if zero else ew.cast(x, F32)

    return _beneath(x, converted)


def _require_exact(terms: int, *factors: tuple[Value, int]) -> None:
    """Of a sum in f32, of so many products of tensors less their zero points."""
    sizes = (max(abs(end - zero) for end in range_of(x)) for x, zero in factors)
    require(terms * math.prod(sizes) <= _EXACT, "f32 would round its sums")


def matmul(v: Value) -> Value:
    a, b = v.args
    try:
        return pr.plus_bias(*_multiplied(*_apart(a), ew.cast(b, I32)))
    except Declined:
        _require_exact(int(a.shape[-1]), (a, 0), (b, 0))
        return ew.cast(pr.matmul(_in_floats(a, 0), _in_floats(b, 0)), I32)


def convolution_in_floats(v: Value) -> Value:
    """For filters of so few taps that f32 sums them exactly."""
    (x, w, bias), (first, second) = v.args, v.zero_points
    _require_exact(int(w.type.size) // int(v.shape[3]), (x, first), (w, second))
    sums = v.op(_in_floats(x, first), _in_floats(w, second), no_bias(), v.window)
    return pr.plus_bias(ew.cast(sums, I32), bias)


def conv(v: Value) -> Value:
    """The image is padded with its zero point, and its patches are read in place."""
    (x, w, bias), (count, *size, channels) = v.args, static(v.args[1].shape)
    base, zero = _apart(x)
    base, zero = (base, zero) if zero.is_constant else (x, constant(0, I32))
    fill = splat_of(zero) + v.zero_points[0]
    require(Range(fill, fill).fits(base.element), "its zero point is out of range")
    (low, high), w = pr.sides(v.window.padding), pr.widened(w, v.zero_points[1], I32)

    def operands(more: int) -> tuple[Value, Value]:
        image = mv.pad_or_crop(base, fill, low, [*high[:3], more])
        filters = mv.pad_or_crop(w, 0, [0] * 4, [0, 0, 0, more])
        depth = product(filters.shape[1:])
        rows = pr.patches(image, tuple(size), v.window)
        return (
            mv.reshape(rows, (product(v.shape[:3]), depth)),
            mv.transpose(mv.reshape(filters, (count, depth)), (1, 0)),
        )

    try:
        rows, columns = operands(-channels % 4)
        form, _ = _format(range_of(rows), columns)
        rows, columns = operands(-channels % form.per_word)
        sums, rest = _multiplied(rows, constant(fill, I32), columns)
    except Declined:
        return convolution_in_floats(v)
    return pr.plus_bias(mv.reshape(sums, v.shape), bias + mv.along(rest, 3, 4))


def pooled(v: Value) -> Value:
    require(v.combine in (ew.add, ew.maximum), "it is no usual pooling")
    _require_exact(math.prod(v.window) if v.combine is ew.add else 1, (v.args[0], 0))
    found = pool.build((_in_floats(v.args[0], 0),), v.attrs)
    return ew.cast(ew.cast(found, I32), v.element)
