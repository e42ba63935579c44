"""Ops that read or write elements at given positions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eqsat.errors import require
from eqsat.ir.affine import AffineMap
from eqsat.ir.roles import WHOLE, signature
from eqsat.ir.sizes import Dim
from eqsat.ir.types import Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops.movement.parts import on_one_axis, reverse, slice_axis
from eqsat.ops.movement.shapes import (
    broadcast,
    broadcast_shape,
    replaced,
)
from eqsat.ops.sampling import Arguments, Source, along_an_axis


@op
def view(x: Value, indexing: AffineMap, to: Sequence[Dim]) -> Type:
    """Element i of the result is `x[indexing(i)]`, for a map without divisions."""
    require(len(indexing.results) == x.rank and indexing.rank == len(to), "wrong rank")
    require(all(r.linear is not None for r in indexing.results), "the map divides")
    return x.type.with_shape(to)


@view.numpy
def _(v: Value, x: str) -> str:
    results = v.indexing.results
    steps = tuple(tuple(r.linear.get(i, 0) for r in results) for i in range(v.rank))
    return f"view({x}, {v.to}, {tuple(r.offset for r in results)}, {steps})"


@op
def take(x: Value, axis: int, indices: Sequence[int]) -> Type:
    """The elements at these fixed positions along an axis."""
    require(all(0 <= i < x.shape[axis] for i in indices), "an index is out of range")
    return x.type.with_shape(replaced(x.shape, axis, len(indices)))


take.declare(Trait.REARRANGES | Trait.ANY_LAYOUT, roles=on_one_axis, axis="axis")
take.declare_linear(0)


@take.sample
def _(s: Source, x: Value | None) -> Arguments:
    x, axis = along_an_axis(s, x)
    size = int(x.shape[axis])
    return x, axis, s.positions(size, s.pick([2 * size, 3, 5]))


@take.simplify
def _(x: Value, axis: int, indices: Sequence[int]) -> Value | None:
    n = len(indices)
    if x.shape[axis] == 1:
        return broadcast(x, replaced(x.shape, axis, n))
    steps = set(np.diff(indices).tolist()) or {1}
    if n and len(steps) == 1 and (step := steps.pop()):
        part = slice_axis(x, axis, min(indices), n, abs(step))
        return part if step > 0 else reverse(part, axis)
    return None


@take.numpy
def _(v: Value, x: str) -> str:
    return f"np.take({x}, {v.indices}, {v.axis})"


@op
def gather(operands: Sequence[Value]) -> Type:
    """`x[i, j, ...]` for operands x, i, j, ...: indices of one rank, which broadcast."""
    x, *indices = operands
    require(len(indices) == x.rank > 0, "gather needs an index for every axis")
    require(all(i.element.name == "index" for i in indices), "indices must be `index`")
    return x.type.with_shape(broadcast_shape([i.shape for i in indices]))


def _gathered(operands: Sequence[Value]) -> str:
    x, *indices = operands
    return signature([WHOLE * x.rank, *["..."] * len(indices)], "...")


gather.declare(Trait.REARRANGES, roles=_gathered)


@gather.numpy
def _(v: Value, x: str, *indices: str) -> str:
    return f"gather({x}, {', '.join(indices)})"


@op
def scatter(x: Value, indices: Value, updates: Value) -> Type:
    """x (N, K, C) with row `indices[n, w]` set to `updates[n, w]`."""
    return x.type


scatter.declare(Trait.ASSEMBLES)


@scatter.numpy
def _(v: Value, x: str, indices: str, updates: str) -> str:
    return f"insert({x}, (np.arange(len({x}))[:, None], {indices}), {updates})"
