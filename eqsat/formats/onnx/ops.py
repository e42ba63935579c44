"""The ONNX ops that are cheaper whole than as the neutral terms that they stand for."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.errors import require
from eqsat.ir.sizes import static
from eqsat.ir.types import Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops import products as pr
from eqsat.ops.constants import is_zero
from eqsat.ops.movement import (
    along,
    broadcast,
    full,
    reshape,
    take,
    transpose,
    unbroadcast,
)
from eqsat.ops.resampling import interpolate
from eqsat.ops.sampling import Arguments, Source

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def _neutral(operands: Sequence[Value], label: str, window: pr.Window) -> Value:
    x, w, *given = operands
    if x.rank == w.rank == 3:
        rows = (reshape(v, (*v.shape[:2], 1, v.shape[2])) for v in (x, w))
        found = _neutral([*rows, *given], label, window)
        return reshape(found, (*found.shape[:2], found.shape[3]))
    require(x.rank == w.rank == 4, "it is not in one or two dimensions")
    require(all(v.element is x.element for v in operands), "the types differ")
    bias = along(given[0], 3, 4) if given else full([1] * 4, 0, x.element)
    image = transpose(x, TO_NHWC)
    if label == "ConvTranspose":
        found = pr.conv_transpose(image, transpose(w, (1, 2, 3, 0)), bias, window)
    else:
        found = pr.grouped_conv(image, transpose(w, TO_NHWC), bias, window)
    return transpose(found, TO_NCHW)


@op
def planar(operands: Sequence[Value], label: str, window: pr.Window) -> Type:
    """A `Conv` or a `ConvTranspose` on ONNX's own operands, with the channels first."""
    return _neutral(operands, label, window).type


planar.declare(Trait.SUMS | Trait.PRODUCT)
planar.define(_neutral)


def as_planar(v: Value) -> Value:
    """A neutral convolution of any kind, as `planar` between two transposes."""
    (x, w, bias), window = v.args, v.window
    require(x.element is w.element is bias.element, "the types differ")
    require(x.element.is_float, "it is not on floats")
    label = "ConvTranspose" if v.op is pr.conv_transpose else "Conv"
    if v.op is pr.conv_transpose:
        sides = zip(window.padding, window.strides, strict=True)
        require(all(a <= 0 and b < s for (a, b), s in sides), "it adds a border")
        w = transpose(w, (3, 0, 1, 2))
    else:
        if v.op is pr.depthwise_conv:
            w = transpose(reshape(w, (1, *w.shape)), (3, 1, 2, 0))
        w = transpose(w, TO_NCHW)
    operands, bias = [transpose(x, TO_NCHW), w], unbroadcast(bias)
    is_vector = bias.shape[:3] == (1, 1, 1)
    if is_vector and not is_zero(bias):
        operands.append(reshape(broadcast(bias, (1, 1, 1, v.shape[3])), v.shape[3:]))
    found = transpose(planar(operands, label, window), TO_NHWC)
    return found if is_vector else pr.plus_bias(found, bias)


@op
def prelu(x: Value, slope: Value) -> Type:
    """x, times `slope` where it is negative."""
    require(x.element.is_float, "it is not on floats")
    require(ew.mul(x, slope).type == x.type, "the slope broadcasts its operand")
    return x.type


prelu.declare(Trait.ANY_LAYOUT, roles="...->...")


@prelu.sample
def _(s: Source, x: Value | None, slope: Value | None) -> Arguments:
    x = x or (s.input(static(slope.shape), slope.element) if slope else s.input())
    return x, slope or s.operand(s.against(x.shape), x.element)


@prelu.define
def _(x: Value, slope: Value) -> Value:
    return ew.select(ew.greater(0, x), ew.mul(x, slope), x)


#: An axis, and for each output the pixel to take, or two pixels and the second's weight.
Pass = tuple[int, Sequence[int], Sequence[int], Sequence[float]]


def _in_passes(x: Value, label: str, passes: Sequence[Pass]) -> Value:
    for axis, low, high, weight in passes:
        x = interpolate(x, axis, low, high, weight) if len(high) else take(x, axis, low)
    return x


@op
def enlarged(x: Value, label: str, passes: Sequence[Pass]) -> Type:
    """A `Resize`, which does all of its axes at once."""
    return _in_passes(x, label, passes).type


enlarged.define(_in_passes)

#: A node that is read as one of these has it as its spelling, and its definition as terms.
SPELLED = (planar, enlarged)
