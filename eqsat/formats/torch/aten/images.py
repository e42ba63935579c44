"""Convolutions, pools and resizes. The axes of an image are a tensor's last."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from eqsat.errors import require
from eqsat.formats.graph.images import blended, convolved, convolved_back
from eqsat.formats.graph.lookups import counting, number, taken
from eqsat.formats.torch.aten.call import Call, lifts
from eqsat.formats.torch.elements import widened
from eqsat.ir.sizes import Dim, larger, static
from eqsat.ir.types import F32, F64, I64, INDEX
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import constant
from eqsat.ops.reductions import identity, pool, reduce


def _each(given: Sequence[Dim], count: int) -> list[int]:
    """One number stands for the same along every axis."""
    return [*static([*given] * count if len(given) == 1 else [*given])]


def _dimensions(n: Call) -> int:
    """The digit in the op's name."""
    return int(next(filter(str.isdigit, n.name)))


def _require_pixels(n: Call, count: int) -> None:
    for size in n.shape[-count:]:
        n.conditions.at_least(size, 1)


@lifts("convolution")
def _convolution(n: Call, x: Value, w: Value, bias: Value | None, *rest: Any) -> Value:
    *geometry, is_transposed, extra, groups = rest
    count = x.rank - 2
    strides, padding, dilations = (_each(each, count) for each in geometry)
    _require_pixels(n, count)
    x, w, bias = n.floats(x), n.floats(w), bias and n.floats(bias)
    if not is_transposed:
        return convolved(x, w, bias, strides, dilations, padding, padding)
    high = [p - e for p, e in zip(padding, _each(extra, count), strict=True)]
    return convolved_back(x, w, bias, strides, dilations, padding, high, int(groups))


class _Windows:
    def __init__(self, n: Call, x: Value, *geometry: Sequence[int]) -> None:
        count = _dimensions(n)
        size, strides, padding, dilations = geometry
        self._x, self.first, self.counts = x, x.rank - count, n.shape[-count:]
        self.size, self.low = _each(size, count), _each(padding, count)
        self.strides = _each(strides or size, count)
        self._dilations = _each(dilations, count)
        _require_pixels(n, count)

    def pooled(self, combine: Op[...], may_overhang: bool) -> Value:
        x, ones = self._x, [1] * self.first
        sizes, strides, high = [*self.size], [*self.strides], list[Dim](self.low)
        for i, pixels in enumerate(x.shape[self.first :] if may_overhang else ()):
            reach, gap = pixels + self.low[i], self._dilations[i]
            if self.counts[i] == 1 and isinstance(reach, int):
                # The only window may be far larger than the image.
                sizes[i] = strides[i] = min(sizes[i], -(-reach // gap))
            span = (self.counts[i] - 1) * self.strides[i] + (sizes[i] - 1) * gap + 1
            high[i] = larger(span - reach, 0)
        fill, zeros = (
            constant(identity(combine, x.element), x.element),
            [0] * self.first,
        )
        padded = mv.pad(x, fill, zeros + self.low, [*zeros, *high])
        geometry = (ones + each for each in (sizes, strides, self._dilations))
        found = pool(padded, combine, *geometry)
        return mv.slice_(found, [0] * x.rank, (*x.shape[: self.first], *self.counts))

    def members(self, with_padding: bool) -> Value:
        """How many pixels each window holds."""
        x, lengths = self._x, []
        for i, pixels in enumerate(x.shape[self.first :]):
            at = counting(self.counts[i], self.first + i, x.rank)
            start, edge = at * self.strides[i] - self.low[i], self.low[i] * with_padding
            end = ew.minimum(start + self.size[i], number(pixels + edge, x.rank))
            lengths.append(end - ew.maximum(start, -edge))
        found = ew.cast(functools.reduce(operator.mul, lengths), x.element)
        return mv.shrunk(found) if found.is_constant else found


@lifts("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(n: Call, x: Value, *rest: Any) -> list[Value | None]:
    return [_Windows(n, widened(x), *rest[:4]).pooled(ew.maximum, rest[4]), None]


@lifts("avg_pool1d avg_pool2d avg_pool3d")
def _average_pool(n: Call, x: Value, *rest: Any) -> Value:
    windows = _Windows(n, n.floats(x), *rest[:3], [1])
    overhangs, with_padding, fixed = *rest[3:5], next(iter(rest[5:]), None)
    total = windows.pooled(ew.add, overhangs)
    if not (fixed or overhangs) and (with_padding or not any(windows.low)):
        fixed = functools.reduce(operator.mul, windows.size)
    return total / (fixed or windows.members(with_padding))


@lifts("_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_avg_pool1d")
def _adaptive_pool(n: Call, x: Value, _: Any) -> Value:
    x, first = n.floats(x), x.rank - _dimensions(n)
    pairs = list(zip(static(x.shape[first:]), static(n.shape[first:]), strict=True))
    window = [1] * first + [1 if old % new else old // new for old, new in pairs]
    if max(window) > 1:
        total = pool(x, ew.add, window, window, [1] * x.rank)
        x = total / functools.reduce(operator.mul, window)
    for axis, (old, new) in enumerate(pairs, first):
        if old % new:
            x = _uneven_means(x, axis, old, new)
    return x


def _uneven_means(x: Value, axis: int, old: int, new: int) -> Value:
    """Each window is read as long as the longest, and what it lacks counts as 0."""
    step, longest = counting(new, 0, 2), -(-old // new) + 1
    start, end = step * old / new, ((step + 1) * old + (new - 1)) / new
    at, after = start + counting(longest, 1, 2), [1] * (x.rank - axis - 1)
    windows = taken(x, axis, ew.cast(ew.minimum(at, old - 1), INDEX))
    inside = mv.reshape(ew.greater(end, at), (*[1] * axis, new, longest, *after))
    total = reduce(ew.select(inside, windows, 0), ew.add, [axis + 1])
    lengths = mv.along(ew.cast(end - start, x.element), axis, x.rank)
    return mv.reshape(total, mv.replaced(x.shape, axis, new)) / lengths


def _resized(
    n: Call, x: Value, factors: Sequence[float | None], corners: bool, linear: bool
) -> Value:
    element = F64 if x.element is F64 and linear else F32
    for axis in reversed(range(2, x.rank)):
        old, new = x.shape[axis], n.shape[axis]
        if old == new:
            continue
        n.conditions.at_least(old, 1)
        if corners:
            step = number(old - 1, 1, element) / number(larger(new - 1, 1), 1, element)
        elif factor := factors[axis - 2]:
            step = constant([1 / factor], element)
        else:
            step = number(old, 1, element) / number(new, 1, element)
        at = ew.cast(counting(new, 0, 1), element)
        if linear and not corners:
            at = ew.maximum((at + 0.5) * step - 0.5, 0)
        else:
            at = (at + 0.5 if "exact" in n.name else at) * step
        low = ew.minimum(ew.cast(at, I64), number(old - 1, 1))
        x = blended(x, axis, at, low) if linear else taken(x, axis, ew.cast(low, INDEX))
    return x


def _in_both_forms(names: str) -> str:
    return " ".join(f"{name} {name}.vec" for name in names.split())


def _factors(given: Sequence[Any]) -> Sequence[float | None]:
    """One form takes a list of them or None, and the other each by itself."""
    factors = given[0] if isinstance(given[0], list) else given
    require(not any(isinstance(factor, Value) for factor in factors), "it is computed")
    return [*factors, None, None]


@lifts(_in_both_forms("upsample_nearest1d upsample_nearest2d upsample_nearest3d"))
@lifts(_in_both_forms("_upsample_nearest_exact1d _upsample_nearest_exact2d"))
@lifts(_in_both_forms("_upsample_nearest_exact3d"))
def _nearest(n: Call, x: Value, _: Any, *factors: Any) -> Value:
    return _resized(n, x, _factors(factors), corners=False, linear=False)


@lifts(_in_both_forms("upsample_linear1d upsample_bilinear2d upsample_trilinear3d"))
def _linear(n: Call, x: Value, _: Any, corners: bool, *factors: Any) -> Value:
    return _resized(n, n.floats(x), _factors(factors), corners, linear=True)
