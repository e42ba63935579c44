"""Copies that are not needed: parts joined only to be cut again, and copies of keys."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from eqsat.egraph.rule import each, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.extract.work import count
from eqsat.ir.sizes import Shape, static
from eqsat.ir.types import F32, F64, Element
from eqsat.ir.value import Value
from eqsat.ops.arithmetic import mul
from eqsat.ops.constants import scalar, splat_of
from eqsat.ops.movement import (
    Perm,
    broadcast,
    concat,
    replaced,
    reshape,
    reshape_groups,
    slice_,
    take,
    transpose,
)
from eqsat.ops.products import matmul
from eqsat.ops.regions import Span, cut, region_of
from eqsat.ops.resampling import MAX_POSITIONS
from eqsat.ops.sampling import Source, sample

x, w, xs, axis, indices, widen = variables("x w xs axis indices widen")
starts, sizes, steps, wide, to = variables("starts sizes steps wide to")
scale, perm = variables("scale perm")


@rule(slice_(concat([*xs], axis), starts, sizes, steps))
def slice_of_concat(
    xs: list[Value], axis: int, starts: Shape, sizes: Shape, steps: Shape
) -> Value:
    """A slice of a concat needs only the parts that it reaches."""
    region = region_of(starts, sizes, steps)
    (start, left, step), parts = region[axis], []
    for part in xs:
        length = part.shape[axis]
        # Differences are often static where the sizes themselves are not.
        if left != 0 and (start == 0 != length or start - length < 0):
            room = (length - start + step - 1) // step
            kept = left if room - left >= 0 else room
            parts.append(cut(part, replaced(region, axis, Span(start, kept, step))))
            start, left = start + kept * step, left - kept
        start -= length
    require(0 < len(parts) < len(xs), "it reaches every part")
    return concat(parts, axis)


def _pieces(s: Source) -> Value:
    whole, *attrs = sample(s, slice_, [None])
    region, axis = region_of(*attrs), s.axis(whole)
    size = int(region[axis].size)
    ends = sorted({0, size, s.below(size), s.below(size)})
    spans = [Span(a, b - a).within(region[axis]) for a, b in itertools.pairwise(ends)]
    spans = spans[::-1] if s.one_in(4) else spans
    return concat([cut(whole, replaced(region, axis, span)) for span in spans], axis)


@sampled_by(_pieces)
@rule(concat([each(slice_(x, starts, sizes, steps))], axis))
def concat_of_slices(
    x: Value, starts: list[Shape], sizes: list[Shape], steps: list[Shape], axis: int
) -> Value:
    """Slices that follow one another are one slice."""
    regions = list(map(region_of, starts, sizes, steps))
    total = Span(starts[0][axis], sum(shape[axis] for shape in sizes))
    offsets = itertools.accumulate([0, *(shape[axis] for shape in sizes)])
    for region, offset in zip(regions, offsets, strict=False):
        expected = Span(offset, region[axis].size).within(total)
        require(region == replaced(regions[0], axis, expected), "they do not adjoin")
    return cut(x, replaced(regions[0], axis, total))


def _joined(shape: Shape, to: Shape, axis: int) -> tuple[list[int], int]:
    """The axes, `axis` among them, that a reshape joins into one, and that one."""
    old, new = next(group for group in reshape_groups(shape, to) if axis in group[0])
    new = [j for j in new if to[j] != 1]
    require(len(new) == 1, "the reshape splits that axis")
    require(sum(shape[i] != 1 for i in old) > 1, "the reshape leaves that axis alone")
    require(to[new[0]] <= MAX_POSITIONS, "it has too many positions")
    return old, new[0]


def _take_after(x: Value, axis: int, indices: Sequence[int], to: Shape) -> Value:
    """`reshape(take(x, axis, indices), to)`, with the take last."""
    old, new = _joined(replaced(x.shape, axis, len(indices)), to, axis)
    group = static([x.shape[i] for i in old])
    positions = (
        np.arange(math.prod(group)).reshape(group).take(indices, old.index(axis))
    )
    flat = reshape(x, replaced(to, new, math.prod(group)))
    return take(flat, new, positions.ravel().tolist())


@rule(reshape(broadcast(x, wide), to), name="repeat-as-take")
def broadcast_as_take(x: Value, wide: Shape, to: Shape) -> Value:
    """A broadcast axis that is joined to another repeats that one's positions."""
    axes = [i for i, n in enumerate(x.shape) if n != wide[i]]
    require(len(axes) == 1 and x.shape[axes[0]] == 1, "it repeats several axes")
    require(0 < wide[axes[0]] <= MAX_POSITIONS, "it has too many positions")
    return _take_after(x, axes[0], [0] * int(wide[axes[0]]), to)


@rule(reshape(take(x, axis, indices), to), name="repeat-as-take")
def joined_take(x: Value, axis: int, indices: Sequence[int], to: Shape) -> Value:
    require(len(indices) > x.shape[axis], "it does not repeat the axis")
    return _take_after(x, axis, indices, to)


@rule(matmul(x, take(w, 0, indices), widen))
def share_operand(
    x: Value, w: Value, indices: Sequence[int], widen: Element | None
) -> Value:
    """Batches that have one right operand, as heads that share keys, are more rows."""
    require(x.rank == 3 and w.shape[0] != 0, "it has no batch")
    shared = int(w.shape[0])
    group = len(indices) // shared
    in_turn = group and list(indices) == [i // group for i in range(shared * group)]
    require(in_turn, "it does not repeat each batch in turn")
    rows = reshape(x, (shared, group * x.shape[1], x.shape[2]))
    return reshape(matmul(rows, w, widen), (*x.shape[:2], w.shape[2]))


def _scale_left(x: Value, w: Value, scale: Value, to: Shape) -> Value:
    number = splat_of(scale)
    require(x.element in (F32, F64), "it is not in f32 or f64")
    # A larger factor could hide an overflow, and a tiny one could flush x to 0.
    require(number and 2**-16 <= abs(number) <= 1, "the factor is no moderate fraction")
    require(mul(w, scale).shape == w.shape, "the factor broadcasts the operand")
    require(count(x) < count(w), "the other operand is no smaller")
    return matmul(mul(x, scalar(number, x)), reshape(w, to))


@rule(matmul(x, mul(w, scale)), name="spare-operand", error=2)
def scale_left(x: Value, w: Value, scale: Value) -> Value:
    """A large right operand, such as a cache, is neither scaled nor transposed.

    The small operand and the result are, so that the large one is only read, once.
    """
    return _scale_left(x, w, scale, w.shape)


@rule(matmul(x, reshape(mul(w, scale), to)), name="spare-operand", error=2)
def scale_left_of_reshape(x: Value, w: Value, scale: Value, to: Shape) -> Value:
    return _scale_left(x, w, scale, to)


@rule(matmul(x, transpose(w, perm), widen), name="spare-operand", error=1)
def transpose_left(x: Value, w: Value, perm: Perm, widen: Element | None) -> Value:
    require(perm in ((1, 0), (0, 2, 1)), "it moves the batch")
    product = matmul(w, transpose(x, perm), widen)
    require(count(x) + count(product) < count(w), "the others are no smaller")
    return transpose(product, perm)
