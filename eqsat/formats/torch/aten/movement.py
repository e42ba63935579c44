"""Ops that make tensors, and that move elements by their positions alone."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from eqsat.errors import require
from eqsat.formats.graph.lookups import counting, number
from eqsat.formats.graph.moves import bordered, from_start, tiled
from eqsat.formats.torch.aten.call import Call, Operand, along, lifts, ranked
from eqsat.ir.affine import Affine, AffineMap
from eqsat.ir.sizes import Dim, larger, product, smaller
from eqsat.ir.types import INDEX
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.reductions import window_count


@lifts("full full_like")
def _full(n: Call, _: Any, value: Operand) -> Value:
    return n.expanded(n.tensor(value), n.shape)


@lifts("empty.memory_format empty_strided empty_permuted empty_like scalar_tensor")
def _new(n: Call, first: Any, *_: Any) -> Value:
    return n.expanded(n.tensor(first if n.name == "scalar_tensor" else 0), n.shape)


@lifts("arange arange.start arange.start_step")
def _range(n: Call, *given: Operand) -> Value:
    start, _, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    dtype = torch.float64 if n.dtype.is_floating_point else torch.int64
    found = n.tensor(counting(n.shape[0], 0, 1), dtype)
    found = found if step == 1 else found * ranked(n.tensor(step, dtype), 1)
    return found if start == 0 else found + ranked(n.tensor(start, dtype), 1)


@lifts("view _unsafe_view reshape view_copy unsqueeze squeeze squeeze.dim squeeze.dims")
def _reshape(n: Call, x: Value, *_: Any) -> Value:
    n.conditions.same(x.type.size, product(n.shape))
    return mv.reshape(x, n.shape)


@lifts("permute permute_copy")
def _permute(n: Call, x: Value, order: Sequence[int]) -> Value:
    return mv.transpose(x, [axis % x.rank for axis in order])


@lifts("expand expand_copy")
def _expand(n: Call, x: Value, *_: Any) -> Value:
    return n.expanded(x, n.shape)


@lifts("repeat")
def _repeat(n: Call, x: Value, times: Sequence[Dim]) -> Value:
    return tiled(ranked(x, len(times)), times)


@lifts("flip")
def _flip(n: Call, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = mv.reverse(*along(x, axis))
    return x


def _start(position: Dim | None, size: Dim) -> Dim:
    return (
        0 if position is None else smaller(larger(from_start(position, size), 0), size)
    )


def _part(n: Call, x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
    _require_inside(n, x.shape[axis], start, count, step)
    return mv.slice_axis(x, axis, start, count, step)


def _require_inside(n: Call, size: Dim, start: Dim, count: Dim, step: int) -> None:
    n.conditions.at_least(start, 0)
    n.conditions.at_least(size, start + (count - 1) * step + 1)


@lifts("slice.Tensor slice_copy.Tensor")
def _slice(
    n: Call, x: Value, axis: int, start: Dim | None, end: Dim | None, step: Dim
) -> Value:
    axis, size = axis % x.rank, x.shape[axis]
    return _part(n, x, axis, _start(start, size), n.shape[axis], int(step))


@lifts("select.int select_copy.int")
def _select(n: Call, x: Value, axis: int, position: Dim) -> Value:
    return _part(n, x, axis % x.rank, from_start(position, x.shape[axis]), 1)


@lifts("split_with_sizes split_with_sizes_copy")
def _split(n: Call, x: Value, sizes: Sequence[Dim], axis: int) -> list[Value]:
    n.conditions.same(sum(sizes), x.shape[axis])
    spans = zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    return [_part(n, x, axis % x.rank, *span) for span in spans]


def _inserted(
    n: Call, x: Value, part: Value, axis: int, start: Dim, step: int
) -> Value:
    count = part.shape[axis]
    _require_inside(n, x.shape[axis], start, count, step)
    part = n.expanded(n.tensor(part), mv.replaced(x.shape, axis, count))
    if part.shape == x.shape:
        return part
    steps = mv.replaced([1] * x.rank, axis, step)
    return mv.insert(x, part, mv.replaced([0] * x.rank, axis, start), steps)


@lifts("slice_scatter")
def _slice_scatter(
    n: Call, x: Value, part: Value, axis: int, start: Dim | None, _: Any, step: Dim
) -> Value:
    if 0 in part.shape:
        return x
    return _inserted(n, x, part, axis % x.rank, _start(start, x.shape[axis]), int(step))


@lifts("appended")
def _appended(n: Call, stack: Value, slot: int, new: Value, length: Dim) -> Value:
    *batch, count, width = new.shape
    n.conditions.at_least(stack.shape[-2], length, "the cache has no room")
    n.conditions.at_least(length, count, "the mask is shorter than the new tokens")
    for sizes in zip(stack.shape[1:], batch, strict=False):
        n.conditions.same(*sizes)
    shape, zeros = (*batch, length, width), [0] * len(batch)
    held = mv.reshape(mv.slice_(stack, (slot, *zeros, 0, 0), (1, *shape)), shape)
    return mv.insert(held, new, (*zeros, length - count, 0))


@lifts("select_scatter")
def _select_scatter(n: Call, x: Value, part: Value, axis: int, position: Dim) -> Value:
    axis %= x.rank
    part = mv.reshape(part, (*part.shape[:axis], 1, *part.shape[axis:]))
    return _inserted(n, x, part, axis, from_start(position, x.shape[axis]), 1)


@lifts("cat")
def _concatenate(n: Call, xs: Sequence[Value], axis: int) -> Value:
    shape, axis = n.shape, axis % len(n.shape)
    parts = [n.tensor(x) for x in xs if 0 not in x.shape]
    fitted = (n.expanded(x, mv.replaced(shape, axis, x.shape[axis])) for x in parts)
    return mv.concat([*fitted], axis)


@lifts("constant_pad_nd")
def _pad(n: Call, x: Value, amounts: Sequence[Dim], value: Operand) -> Value:
    low, high = ([*amounts[i::2], *[0] * x.rank][: x.rank][::-1] for i in (0, 1))
    for axis, sides in enumerate(zip(low, high, strict=True)):
        before, after = (larger(-amount, 0) for amount in sides)
        if (before, after) != (0, 0):
            x = _part(n, x, axis, before, x.shape[axis] - before - after)
    low, high = ([larger(amount, 0) for amount in side] for side in (low, high))
    return mv.pad(x, n.tensor(value), low, high)


@lifts("reflection_pad1d reflection_pad2d reflection_pad3d")
@lifts("replication_pad1d replication_pad2d replication_pad3d")
def _pad_with_own(n: Call, x: Value, amounts: Sequence[Dim]) -> Value:
    for i, (low, high) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        reflects = n.name.startswith("reflection")
        x = bordered(n.conditions, x, x.rank - 1 - i, low, high, reflects)
    return x


@lifts("diagonal diagonal_copy")
def _diagonal(n: Call, x: Value, offset: int, first: int, second: int) -> Value:
    shape, first, second = n.shape, first % x.rank, second % x.rank
    others = iter(range(x.rank))
    starts = {first: max(-offset, 0), second: max(offset, 0)}
    at = []
    for axis, size in enumerate(x.shape):
        own = len(shape) - 1 if axis in starts else next(others)
        n.conditions.at_least(size, starts.get(axis, 0) + shape[own])
        at.append(counting(shape[own], own, len(shape)) + starts.get(axis, 0))
    return mv.gather([x, *(ew.cast(i, INDEX) for i in at)])


@lifts("unfold unfold_copy")
def _windows(n: Call, x: Value, axis: int, size: Dim, step: int) -> Value:
    x, axis = along(x, axis)
    count, first = window_count(x.shape[axis], size, step, 1), Affine.loop(axis)
    n.conditions.at_least(x.shape[axis], size)
    place = first.times(step).plus(Affine.loop(x.rank))
    at = mv.replaced(AffineMap.identity(x.rank).results, axis, place)
    return mv.view(
        x, AffineMap(x.rank + 1, at), (*mv.replaced(x.shape, axis, count), size)
    )


def _owner(node: Node) -> Node:
    """The tensor whose storage a view shares."""
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    is_view = getattr(maker.target, "is_view", False)
    return _owner(maker.all_input_nodes[0]) if is_view else node


@lifts("as_strided as_strided_copy")
def _strided(
    n: Call, x: Value, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None
) -> Value:
    """It reads the storage, which the tensor that owns it fills in the order of its strides."""
    owner = _owner(n.node.all_input_nodes[0])
    traced, whole = owner.meta["val"], n.value_of(owner)
    order = traced.dim_order()
    is_dense = traced.permute(order).is_contiguous() and traced.dtype == n.dtype
    require(is_dense and statically_known_true(traced.storage_offset() == 0), "gaps")
    flat = mv.reshape(mv.transpose(whole, order), [whole.type.size])
    [first] = n.sizes([n.argument(0).storage_offset()]) if offset is None else [offset]
    rank = max(len(shape), 1)
    at, last = number(first, rank), first
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        at += counting(size, axis, rank) * number(stride, rank)
        last += (size - 1) * stride
    n.conditions.at_least(flat.shape[0], last + 1)
    return mv.gather([flat, ew.cast(at, INDEX)])
