"""Reductions over whole axes and over sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.errors import require
from eqsat.ir.roles import WINDOW, apart_from, letters, signature
from eqsat.ir.sizes import Dim
from eqsat.ir.types import I32, INDEX, Element, Type
from eqsat.ir.value import Op, Trait, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import dtype_source, iota, scalar
from eqsat.ops.movement import along, on_one_axis
from eqsat.ops.sampling import Arguments, Source, along_an_axis

#: The ops that may combine elements, each with its ufunc.
COMBINERS: dict[Op[...], str] = {
    ew.add: "np.add",
    ew.mul: "np.multiply",
    ew.maximum: "np.maximum",
    ew.minimum: "np.minimum",
    ew.max_number: "np.fmax",
    ew.min_number: "np.fmin",
    ew.and_: "np.bitwise_and",
    ew.or_: "np.bitwise_or",
    ew.xor: "np.bitwise_xor",
}
_COMBINES = Trait.SUMS | Trait.ANY_LAYOUT


def can_combine(combine: Op[...], element: Element) -> bool:
    """Whether `reduce` and `pool` take this op on this type."""
    logical = combine in (ew.and_, ew.or_, ew.xor)
    if combine not in COMBINERS or element.kind == "bool":
        return logical
    return element.kind in ew.KINDS[combine].scalar


def identity(combine: Op[...], element: Element) -> Any:
    """The number that a reduction starts from."""
    if combine in (ew.maximum, ew.minimum):
        top = 1 << element.bits - 1
        low, high = (-top, top - 1) if element.is_integer else (-np.inf, np.inf)
        return low if combine is ew.maximum else high
    starts = {ew.mul: 1, ew.and_: -1, ew.max_number: np.nan, ew.min_number: np.nan}
    return starts.get(combine, 0)


def wrapped(v: Value, source: str) -> str:
    narrow = v.element.kind == "int" and v.element.bits < 8 * v.element.dtype.itemsize
    return f"wrap({source}, {v.element.bits})" if narrow else source


@op
def reduce(x: Value, combine: Op[...], axes: Sequence[int]) -> Type:
    """Combine the elements along `axes`, in any order. The axes stay, with size 1."""
    require(can_combine(combine, x.element), f"cannot reduce {x.element} by {combine}")
    require(list(axes) == sorted(set(axes) & set(range(x.rank))), "wrong axes")
    return x.type.with_shape([1 if i in axes else n for i, n in enumerate(x.shape)])


def _reduced(x: Value, combine: Op[...], axes: Sequence[int]) -> str:
    kept = letters(x.rank, axes)
    return signature([letters(x.rank) if combine is ew.add else kept], kept)


reduce.declare(_COMBINES, roles=_reduced, axis="axes")
reduce.declare_linear(0, combine=ew.add)


@reduce.sample
def _(s: Source, x: Value | None) -> Arguments:
    x, combine = x or s.input(), s.pick([ew.add, ew.maximum, *COMBINERS])
    return x, combine, sorted({s.axis(x) for _ in range(1 + s.one_in(3))})


@reduce.numpy
def _(v: Value, x: str) -> str:
    start = identity(v.combine, v.element)
    text = str(start).replace("inf", "np.inf").replace("nan", "np.nan")
    return wrapped(v, f"reduce({COMBINERS[v.combine]}, {x}, {v.axes}, {text})")


@op
def argmax(x: Value, axis: int) -> Type:
    """The position of the first NaN or else the first maximum. The axis stays."""
    require(0 <= axis < x.rank, f"there is no axis {axis}")
    return Type(tuple(1 if i == axis else n for i, n in enumerate(x.shape)), INDEX)


argmax.declare(Trait.ANY_LAYOUT, roles=on_one_axis, axis="axis")


@argmax.sample
def _(s: Source, x: Value | None) -> Arguments:
    x, axis = along_an_axis(s, x)
    require(can_combine(ew.maximum, x.element), "its elements have no maximum")
    return x, axis


@argmax.numpy
def _(v: Value, x: str) -> str:
    return f"np.argmax({x}, {v.axis}, keepdims=True).astype({dtype_source(INDEX)})"


@argmax.define
def _(x: Value, axis: int) -> Value:
    hit = ew.or_(ew.equal(x, reduce(x, ew.maximum, [axis])), ew.not_equal(x, x))
    position = ew.cast(along(iota(x.shape[axis]), axis, x.rank), I32)
    candidates = ew.select(hit, position, scalar((1 << 31) - 1, position))
    return ew.cast(reduce(candidates, ew.minimum, [axis]), INDEX)


def window_count(size: Dim, window: Dim, stride: int, dilation: int) -> Dim:
    """How many whole windows fit along an axis."""
    count = (size - (window - 1) * dilation - 1) // stride + 1
    require(not isinstance(count, int) or count >= 0, "the window is too large")
    return count


@op
def pool(
    x: Value,
    combine: Op[...],
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Type:
    """Combine the elements of each window. Attributes have an entry for every axis."""
    require(can_combine(combine, x.element), f"cannot pool {x.element} by {combine}")
    axes = zip(x.shape, window, strides, dilations, strict=True)
    return x.type.with_shape([window_count(*axis) for axis in axes])


def _pooled(x: Value, combine: Op[...], *geometry: Sequence[int]) -> str:
    window, strides, _ = geometry
    sliding = [i for i in range(x.rank) if (window[i], strides[i]) != (1, 1)]
    return apart_from(x.rank, sliding, WINDOW)


pool.declare(_COMBINES, roles=_pooled, per_axis=("window", "strides", "dilations"))  # type: ignore[arg-type]
pool.declare_linear(0, combine=ew.add)


@pool.sample
def _(s: Source, x: Value | None) -> Arguments:
    x, combine = x or s.input(), s.pick([ew.add, ew.maximum, *COMBINERS])
    limits = 3, 2, 1 + s.one_in(4)
    return x, combine, *([1 + n for n in s.sides(x.rank, most)] for most in limits)


@pool.numpy
def _(v: Value, x: str) -> str:
    geometry = f"{v.window}, {v.strides}, {v.dilations}"
    return wrapped(v, f"pool({x}, {COMBINERS[v.combine]}, {geometry})")


@op
def softmax(x: Value, axis: int) -> Type:
    """`exp(x - max) / sum` along an axis."""
    require(x.element.is_float, "softmax takes floats")
    require(0 <= axis < x.rank, f"there is no axis {axis}")
    return x.type


softmax.declare(_COMBINES, roles=on_one_axis, axis="axis")
softmax.sample(along_an_axis)


@softmax.define
def _(x: Value, axis: int) -> Value:
    powers = ew.exp(ew.sub(x, reduce(x, ew.maximum, [axis])))
    return ew.div(powers, reduce(powers, ew.add, [axis]))


def safe_softmax(x: Value, axis: int) -> Value:
    """PyTorch's: a row that is masked throughout gives zeros, and not NaN."""
    masked = ew.equal(reduce(x, ew.maximum, [axis]), -np.inf)
    return ew.select(masked, 0, softmax(x, axis))
