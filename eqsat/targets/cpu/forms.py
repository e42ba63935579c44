"""Ops in the few forms that dispatches are written for. No sum or rounding changes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence

from eqsat.errors import Declined, require
from eqsat.ir.affine import inverse
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import is_static, product, static
from eqsat.ir.types import BF16, F16, F32, I32
from eqsat.ir.value import Op, Value, expand
from eqsat.ir.walks import postorder, rebuild
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, winograd
from eqsat.ops.constants import array_of, constant, is_zero
from eqsat.ops.containment import contained
from eqsat.ops.outliers import hadamard
from eqsat.search.steps import exactly
from eqsat.targets.cpu import integers, widths
from eqsat.targets.cpu.halves import from_half_table
from eqsat.targets.cpu.kernels import exact
from eqsat.targets.cpu.kernels.prepared import Arrangement
from eqsat.targets.cpu.machine import machine
from eqsat.targets.cpu.ops import (
    checked_output,
    cropped_output,
    integer_product,
    matmul_in,
    multiplied,
    no_bias,
    prepared,
)
from eqsat.targets.iree.ops import dot_rows

#: An image with fewer channels is padded plane by plane, as it came in.
_FEW_CHANNELS = 8
_LONGEST = 1 << 14
_FORMS: Registry[Op[...], Callable[[Value], Value]] = Registry()


#: These also take rows of a dynamic length.
_ANY_LENGTH = (pr.matmul, dot_rows, reductions.softmax)


def fits(v: Value) -> bool:
    """Whether a kernel can compute a term: in f32, and mostly in rows of a known length."""
    if v.op in (multiplied, integer_product):
        return True
    plain = all(x.element is F32 and 0 not in x.shape for x in (v, *v.args))
    return (
        plain and v.rank > 0 and (isinstance(v.shape[-1], int) or v.op in _ANY_LENGTH)
    )


def _image(v: Value) -> Value:
    return _planes_first(pr.pad_image(v.args[0], v.window.padding))


@_FORMS.of(pr.conv)
def as_matmul(v: Value) -> Value:
    """The patches are a view, which the product reads in place."""
    w, depth = v.args[1], product(v.args[1].shape[1:])
    patches = pr.patches(_image(v), w.shape[1:3], v.window)
    rows = mv.reshape(patches, (product(v.shape[:3]), depth))
    filters = mv.transpose(mv.reshape(w, (w.shape[0], depth)), (1, 0))
    return pr.by_matmul(v, rows, filters, lambda sums: mv.reshape(sums, v.shape))


@_FORMS.of(pr.depthwise_conv, pr.grouped_conv)
def _bare(v: Value) -> Value:
    window = v.window._replace(padding=pr.NO_PADDING)
    return pr.plus_bias(v.op(_image(v), v.args[1], no_bias(), window), v.args[2])


def in_format(v: Value, factors: Value | None = None) -> Value:
    """A `matmul_in`, with its rows prepared by a kernel of their own if its format asks."""
    (a, b), lanes = v.args, machine().lanes
    inner, columns = static(b.shape[-2:])
    require(v.form.instruction_on(machine()), "the CPU has no instruction for it")
    require(fits(v) and min(inner, columns) >= lanes, "it is narrower than a vector")
    if not v.form.row:
        return v
    require(inner <= _LONGEST, "a row would not fit on the stack")
    a, rotation = (a.args[0], a.block) if a.op is hadamard else (a, 1)
    order = Arrangement.of(a, b, v.form, rotation)
    if factors:
        return multiplied([prepared(a * factors, order), b, factors], order)
    return multiplied([prepared(a, order), b], order)


@_FORMS.of(matmul_in)
def _balanced(v: Value) -> Value:
    if v.form is not exact.PAIRED:
        return in_format(v)
    factors = exact.balance(weights := array_of(v.args[1]))
    if not exact.is_dense(weights, factors):
        return pr.matmul(v.args[0], v.args[1])
    return in_format(v, constant(factors[..., None, :], F32))


@_FORMS.of(mv.pad)
def _planes_first(v: Value) -> Value:
    turned = v.op is mv.pad and v.args[0].op is mv.transpose and not v.interior
    if not (turned and fits(v) and int(v.shape[-1]) < _FEW_CHANNELS):
        return v
    image, value = v.args
    low, high = ([side[i] for i in inverse(image.perm)] for side in (v.low, v.high))
    return mv.transpose(mv.pad(image.args[0], value, low, high), image.perm)


@_FORMS.of(winograd.winograd_output)
def _without_bias(v: Value) -> Value:
    return pr.plus_bias(cropped_output(v.args[0], v.tiles, v.shape), v.args[1])


@_FORMS.of(mv.slice_)
def _cropped(v: Value) -> Value:
    [x] = v.args
    whole, *bias = x.args if x.op is ew.add else [x]
    corner = set(v.starts) == {0} and not v.steps and v.shape[::3] == x.shape[::3]
    if not (whole.op is cropped_output and corner and whole.shape == x.shape):
        return v
    part = cropped_output(whole.args[0], whole.tiles, v.shape)
    for b in bias:
        part += mv.slice_(
            b,
            [0] * 4,
            [n if m != 1 else 1 for n, m in zip(v.shape, b.shape, strict=True)],
        )
    return part


@_FORMS.of(contained)
def _checked(v: Value) -> Value:
    """Winograd's output transform has its own check, pixel by pixel."""
    fast, x, w, bias = v.args
    whole = fast.args[0] if fast.op is ew.add and not is_zero(bias) else fast
    if (v.kind, whole.op, whole.shape) != (pr.conv, cropped_output, v.shape):
        return v
    sums = checked_output(whole.args[0], x, w, whole.tiles, v.window.padding)
    return pr.plus_bias(sums, bias)


@_FORMS.of(reductions.reduce)
def _as_pool(v: Value) -> Value:
    """A reduction over neighbouring axes before the last is one tall window.

    An extreme over the last axis and others goes by rows first.
    """
    [x], first, last = v.args, v.axes[0], v.axes[-1]
    height = x.shape[first : last + 1]
    if first < last == x.rank - 1 and v.combine in (ew.maximum, ew.minimum):
        rows = reductions.reduce(x, v.combine, [last])
        return reductions.reduce(rows, v.combine, v.axes[:-1])
    joined = len(height) == len(v.axes) and is_static(x.shape[first:])
    if not (joined and v.combine in (ew.add, ew.maximum) and last < x.rank - 1):
        return v
    size = math.prod(static(height))
    columns = mv.reshape(
        x,
        (product(x.shape[:first]), size, product(x.shape[last + 1 : -1]), x.shape[-1]),
    )
    return mv.reshape(
        reductions.pool(columns, v.combine, (1, size, 1, 1), [1] * 4, [1] * 4), v.shape
    )


@_FORMS.of(reductions.softmax, pr.direct, pr.depth_to_space, dot_rows)
def _by_definition(v: Value) -> Value:
    definition = expand(v)
    assert definition
    return _formed([definition], {x: x for x in v.args})[definition]


def _in_f32(v: Value) -> Value:
    """A product of narrow floats, which is summed in f32 in any case."""
    require(all(x.element.bits <= 32 for x in v.args), "an operand is too wide")
    operands = tuple(ew.cast(x, F32) for x in v.args)
    wide = (
        pr.matmul(operands[0], operands[1])
        if v.op is pr.matmul
        else v.op.build(operands, v.attrs)
    )
    return ew.cast(wide, v.element)


_OF_INTEGERS: dict[Op[...], Callable[[Value], Value]] = {
    pr.matmul: integers.matmul,
    pr.conv: integers.conv,
    pr.depthwise_conv: integers.convolution_in_floats,
    pr.grouped_conv: integers.convolution_in_floats,
}


def _of_other_types(v: Value) -> Value:
    """A term that is not in f32, over ops that kernels compute. It declines the rest."""
    require(all(0 not in x.shape for x in (v, *v.args)), "it is empty")
    if v.op in widths.OPS:
        return widths.narrowed(v)
    if v.op is reductions.pool and v.element.kind == "int" and v.rank == 4:
        return integers.pooled(v)
    require(v.op in _OF_INTEGERS, "it is no product")
    if v.element in (F16, BF16, F32) and all(x.element.is_float for x in v.args):
        return _formed([found := _in_f32(v)], {x: x for x in v.args})[found]
    is_whole = all(x.element.kind == "int" and x.element.bits <= 32 for x in v.args)
    require(is_whole and v.element is I32, "it sums in another type")
    return _formed([found := _OF_INTEGERS[v.op](v)], {x: x for x in v.args})[found]


def form_of(v: Value) -> Value:
    """An equal term over the same operands, or v itself."""
    is_plain = not any(getattr(v, "zero_points", ())) and getattr(v, "axes", True)
    with contextlib.suppress(Declined):
        if v.op is exactly:
            return _by_definition(v)
        if v.op is mv.gather:
            return from_half_table(v)
        if any(x.element is not F32 for x in v.args):
            return _of_other_types(v)
        if v.op in _FORMS and is_plain and fits(v):
            return _FORMS[v.op](v)
    return pr.matmul(v.args[0], v.args[1]) if v.op is matmul_in else v


def _formed(roots: Sequence[Value], new: dict[Value, Value]) -> dict[Value, Value]:
    return rebuild(postorder(roots, new, constants=False), new, form_of)


def formed(roots: Sequence[Value]) -> dict[Value, Value]:
    """An equal term for each one under the roots."""
    return _formed(roots, {})
