"""Resizing of images, and interpolation along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eqsat.errors import require
from eqsat.ir.sizes import Dim, is_static
from eqsat.ir.types import BF16, F16, F32, F64, I8, I32, Array, Element, Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import array_of, constant, extent, iota, scalar
from eqsat.ops.movement import (
    along,
    broadcast,
    gather,
    on_one_axis,
    replaced,
    reshape,
    shrunk,
    take,
)
from eqsat.ops.sampling import Arguments, Source, sample

#: Positions become attributes, so long tables of them stay gathers.
MAX_POSITIONS = 1 << 14


@op
def interpolate(
    x: Value,
    axis: int,
    low: Sequence[int],
    high: Sequence[int],
    weight: Sequence[float],
) -> Type:
    """Along an axis, `x[low] * (1 - weight) + x[high] * weight`."""
    require(x.element.is_float, "only floats are interpolated")
    require(len(low) == len(high) == len(weight), "the tables differ in length")
    return take.type_rule(x, axis, (*low, *high)).with_shape(
        replaced(x.shape, axis, len(low))
    )


# At some sizes its kernel is a matrix product, which may round once and not twice.
interpolate.declare(
    Trait.SUMS | Trait.ANY_LAYOUT | Trait.CARRIES_INFINITY,
    roles=on_one_axis,
    axis="axis",
)
interpolate.declare_linear(0)


@interpolate.sample
def _(s: Source, x: Value | None) -> Arguments:
    x, axis, low = sample(s, take, [x])
    high = s.positions(int(x.shape[axis]), len(low))
    return x, axis, low, high, [s.below(5) / 4 for _ in low]


@interpolate.numpy
def _(v: Value, x: str) -> str:
    return f"interpolate({x}, {v.axis}, {v.low}, {v.high}, {v.weight})"


@interpolate.define
def _(
    x: Value,
    axis: int,
    low: Sequence[int],
    high: Sequence[int],
    weight: Sequence[float],
) -> Value:
    near, far = (
        along(constant(w, x.element), axis, x.rank)
        for w in (1 - np.array(weight), weight)
    )
    return ew.add(ew.mul(take(x, axis, low), near), ew.mul(take(x, axis, high), far))


class Sampling(NamedTuple):
    """Output position i reads input position `(i * denominator + offset) / numerator`."""

    numerator: int
    denominator: int
    offset: int
    border: int

    def resized(self, size: Dim) -> Dim:
        span = (size - 1) * self.numerator - self.offset + self.border
        return span // self.denominator + 1

    def taps(self, size: Dim) -> tuple[Value, Value, Value]:
        """For each output: the pixel before, the pixel after, and the remainder."""
        position = iota(self.resized(size))
        scale, step, offset = (scalar(n, position) for n in self[:3])
        position = ew.add(ew.mul(position, step), offset)
        # The specification floors: a position left of pixel 0 is not truncated.
        pixel = ew.floor_div(position, scale)
        first, last = scalar(0, pixel), reshape(extent(size - 1), [1])
        before, after = (
            ew.clamp(p, first, last) for p in (pixel, ew.add(pixel, scalar(1, pixel)))
        )
        return before, after, ew.sub(position, ew.mul(pixel, scale))


@op
def resize(
    x: Value, rows: Sampling, columns: Sampling, bilinear: bool, to: Element
) -> Type:
    """`tosa.resize` of an NHWC image. Bilinear integers are scaled by the numerators."""
    n, h, w, c = x.shape
    return Type((n, rows.resized(h), columns.resized(w), c), to)


resize.declare(roles="n**c->n**c")
resize.declare_linear(0)


@resize.sample
def _(s: Source, x: Value | None) -> Arguments:
    x = x or s.input(s.shape(4))
    require(x.rank == 4 and x.element in (F32, F16, BF16, I8), "TOSA cannot resize it")
    scales = [(2, 1, 0, 1), (4, 2, -1, 1), (1, 1, 0, 0), (3, 1, 0, 0), (6, 2, -2, 2)]
    axes, bilinear = [Sampling(*s.pick(scales)) for _ in range(2)], s.one_in(2)
    return x, *axes, bilinear, I32 if bilinear and x.element.is_integer else x.element


def _pick(x: Value, axis: int, indices: Value) -> Value:
    if indices.is_constant and is_static([x.shape[axis]]):
        return take(x, axis, array_of(indices).tolist())
    whole = [along(iota(n), i, x.rank) for i, n in enumerate(x.shape)]
    return gather([x, *replaced(whole, axis, along(indices, axis, x.rank))])


def _resize_axis(x: Value, axis: int, sampling: Sampling, bilinear: bool) -> Value:
    size = x.shape[axis]
    if size == 1:
        if bilinear and x.element.is_integer and sampling.numerator != 1:
            x = ew.mul(x, scalar(sampling.numerator, x))
        return broadcast(x, replaced(x.shape, axis, sampling.resized(size)))
    before, after, rest = sampling.taps(size)
    scale = scalar(sampling.numerator, rest)
    if not bilinear:
        later = ew.greater_equal(ew.add(rest, rest), scale)
        return _pick(x, axis, ew.select(later, after, before))
    if x.element.is_integer:
        weights = [ew.cast(w, x.element) for w in (ew.sub(scale, rest), rest)]
    else:
        far = ew.div(ew.cast(rest, x.element), ew.cast(scale, x.element))
        if far.is_constant:
            low, high, weight = (array_of(t).tolist() for t in (before, after, far))
            return interpolate(x, axis, low, high, weight)
        weights = [ew.sub(scalar(1, far), far), far]
    near, far = (
        ew.mul(_pick(x, axis, pixels), along(weight, axis, x.rank))
        for pixels, weight in zip((before, after), weights, strict=True)
    )
    return ew.add(near, far)


@resize.define
def _(
    x: Value, rows: Sampling, columns: Sampling, bilinear: bool, to: Element
) -> Value:
    if bilinear and x.shape[1:3] != (1, 1) and to.is_float:
        x = ew.cast(x, F64 if to is F64 else F32)
    else:
        x = ew.cast(x, to)
    x = _resize_axis(_resize_axis(x, 2, columns, bilinear), 1, rows, bilinear)
    return ew.cast(x, to)


def takes(x: Value, indices: Sequence[Array]) -> Value:
    for axis, index in enumerate(indices):
        require(is_static([x.shape[axis]]), "an axis has a dynamic size")
        x = take(x, axis, index.tolist())
    return x


def as_takes(x: Value, indices: Sequence[Value]) -> Value:
    """A gather whose constant indices each vary along their own axis; else declines."""
    require(all(index.is_constant for index in indices), "an index is not constant")
    shape = gather([x, *indices]).shape
    require(len(shape) == x.rank and 0 not in shape, "it changes the rank")
    lines = []
    for axis, index in enumerate(map(shrunk, indices)):
        require(
            index.type.size == index.shape[axis], "an index varies along another axis"
        )
        lines.append(np.broadcast_to(array_of(index).ravel(), int(shape[axis])))
    require(sum(map(len, lines)) <= MAX_POSITIONS, "it has too many positions")
    return takes(x, lines)


def blend_weights(c: Value, axis: int, count: int) -> Array:
    require(c.is_constant and c.element.is_float, "the weights are not constant floats")
    require(c.type.size == c.shape[axis], "the weights vary along another axis")
    weights = np.broadcast_to(array_of(c).ravel().astype(np.float64), count)
    require(np.all((weights >= 0) & (weights <= 1)), "a weight is not between 0 and 1")
    return weights


def as_blend(
    x: Value,
    axis: int,
    low: tuple[int, ...],
    high: tuple[int, ...],
    near: Value,
    far: Value,
) -> Value:
    """`x[low] * near + x[high] * far` as an interpolation; else declines."""
    require(len(low) == len(high) and low < high, "the far side comes first")
    first, second = (blend_weights(c, axis, len(low)) for c in (near, far))
    require(
        abs(first + second - 1).max() <= x.element.epsilon,
        "the weights do not sum to 1",
    )
    return interpolate(x, axis, low, high, second.tolist())
