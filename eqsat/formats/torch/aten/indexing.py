"""Lookups and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from eqsat.errors import require
from eqsat.formats.graph import lookups
from eqsat.formats.torch.aten.call import Call, Operand, along, lifts, ranked
from eqsat.formats.torch.elements import widened
from eqsat.ir.sizes import Dim, Shape
from eqsat.ir.types import I1, I64
from eqsat.ir.value import Op, Trait, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.reductions import identity

#: What a scatter combines by, under each name that PyTorch has for it.
_COMBINERS: dict[str, Op[...]] = {
    **dict.fromkeys(["add", "sum"], ew.add),
    **dict.fromkeys(["multiply", "prod"], ew.mul),
    "amax": ew.maximum,
    "amin": ew.minimum,
}


def _positions(n: Call, indices: Value, size: Dim, wraps: bool = False) -> Value:
    source = indices
    while Trait.REARRANGES in source.op.traits and len(source.args) == 1:
        source = source.args[0]
    holder = n.names.get(source, "a computed tensor")
    rows = f"table of {size} rows" if isinstance(size, int) else "table"
    message = f"{holder} holds an index outside its {rows}"
    return lookups.positions(n.conditions, indices, size, message, wraps)


@lifts("embedding")
def _embedding(n: Call, table: Value, ids: Value, *_: Any) -> Value:
    return lookups.taken(table, 0, _positions(n, ids, table.shape[0]))


@lifts("index_select")
def _index_select(n: Call, x: Value, axis: int, indices: Value) -> Value:
    x, axis = along(x, axis)
    return lookups.taken(x, axis, _positions(n, ranked(indices, 1), x.shape[axis]))


@lifts("one_hot")
def _one_hot(n: Call, classes: Value, _: Dim) -> Value:
    count, rank = n.shape[-1], classes.rank + 1
    message = "one_hot is given a class that does not exist"
    at = lookups.positions(n.conditions, classes, count, message, wraps=False)
    column = ew.cast(mv.reshape(at, (*at.shape, 1)), I64)
    return ew.equal(column, lookups.counting(count, rank - 1, rank))


def _elements(n: Call, x: Value, axis: int, indices: Value) -> list[Value]:
    own = _positions(n, indices, x.shape[axis])
    return lookups.elements_at(n.conditions, x, axis, own)


@lifts("gather")
def _gather(n: Call, x: Value, axis: int, indices: Value, _: bool) -> Value:
    x, axis = along(x, axis)
    return mv.gather([x, *_elements(n, x, axis, ranked(indices, x.rank))])


class _Subscript:
    """`x[i, :, j]`, for tensors of integers."""

    def __init__(self, n: Call, x: Value, indices: Sequence[Value | None]) -> None:
        traced = (i for i in n.argument(1) if i is not None)
        masks = any(i.dtype in (torch.bool, torch.uint8) for i in traced)
        require(not masks, "it selects by a mask")
        self.axes = [axis for axis, i in enumerate(indices) if i]
        given = n.together(*filter(None, indices))
        self.at = [
            _positions(n, i, x.shape[axis], wraps=True)
            for i, axis in zip(given, self.axes, strict=True)
        ]
        self.points: Shape = mv.broadcast_shape([i.shape for i in given])
        self.rest = [size for axis, size in enumerate(x.shape) if axis not in self.axes]
        adjacent = self.axes[-1] - self.axes[0] < len(self.axes)
        #: The result has so many of the other axes before those of the points.
        self.first = self.axes[0] if adjacent else 0
        self.shape = (*self.rest[: self.first], *self.points, *self.rest[self.first :])


@lifts("index.Tensor _unsafe_index.Tensor")
def _index(n: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    s = _Subscript(n, x, indices)
    if len(s.axes) == 1:
        return lookups.taken(x, s.axes[0], s.at[0])
    rank, after = len(s.shape), len(s.rest) - s.first
    own = (mv.reshape(i, (*[1] * s.first, *i.shape, *[1] * after)) for i in s.at)
    others = iter(
        lookups.followed(s.rest[: s.first], 0, rank)
        + lookups.followed(s.rest[s.first :], rank - after, rank)
    )
    return mv.gather(
        [x, *(next(own if i in s.axes else others) for i in range(x.rank))]
    )


def _scattered(
    n: Call,
    x: Value,
    axes: Sequence[int],
    at: Sequence[Value],
    updates: Value,
    combine: Op[...] | None,
) -> Value:
    require(not combine or n.dtype.itemsize > 2 or x.element.is_integer, "it rounds")
    return lookups.scattered(widened(x), axes, at, widened(updates), combine)


@lifts("index_put _unsafe_index_put")
def _index_put(
    n: Call, x: Value, indices: Sequence[Value | None], values: Value, adds: bool
) -> Value:
    values, (mask, *others) = n.tensor(values), filter(None, indices)
    if mask.element is I1 and not (others or adds):
        first = indices.index(mask)
        after = x.rank - first - mask.rank
        require(values.type.size == ranked(values, after).type.size, "it has rows")
        mask = mv.reshape(mask, (*mask.shape, *[1] * after))
        return ew.select(*n.together(mask, ranked(values, after), x))
    s = _Subscript(n, x, indices)
    points = range(s.first, s.first + len(s.points))
    order = [*points, *(i for i in range(len(s.shape)) if i not in points)]
    updates = mv.transpose(n.expanded(values, s.shape), order)
    return _scattered(n, x, s.axes, s.at, updates, ew.add if adds else None)


@lifts("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(n: Call, x: Value, axis: int, indices: Value, fill: Operand) -> Value:
    """Unlike `index_copy`, it takes an index from the end."""
    (x, axis), at = along(x, axis), ranked(indices, 1)
    rest = (size for i, size in enumerate(x.shape) if i != axis)
    updates = n.expanded(n.tensor(fill), (at.shape[0], *rest))
    places = [_positions(n, at, x.shape[axis], wraps=True)]
    return _scattered(n, x, [axis], places, updates, None)


@lifts("index_add index_copy")
def _index_add(
    n: Call, x: Value, axis: int, indices: Value, rows: Value, alpha: Operand = 1
) -> Value:
    (x, axis), at = along(x, axis), ranked(indices, 1)
    rows = n.expanded(rows, mv.replaced(x.shape, axis, at.shape[0]))
    if alpha != 1:
        rows = n.tensor(ew.mul(*n.operands(rows, alpha)))
    updates = mv.transpose(rows, [axis, *(i for i in range(x.rank) if i != axis)])
    combine = ew.add if n.name == "index_add" else None
    return _scattered(
        n, x, [axis], [_positions(n, at, x.shape[axis])], updates, combine
    )


@lifts("scatter.src scatter.value scatter.reduce scatter.value_reduce")
@lifts("scatter_add scatter_reduce.two")
def _scatter(
    n: Call,
    x: Value,
    axis: int,
    indices: Value,
    source: Operand,
    reduction: str = "",
    includes_own: bool = True,
) -> Value:
    reduction = "add" if n.name == "scatter_add" else reduction
    require(not reduction or reduction in _COMBINERS, "it takes a mean")
    (x, axis), combine = along(x, axis), _COMBINERS.get(reduction)
    indices, updates = ranked(indices, x.rank), ranked(n.tensor(source), x.rank)
    if updates.type.size != 1:
        for sizes in zip(updates.shape, indices.shape, strict=True):
            n.conditions.at_least(*sizes)
        updates = mv.slice_(updates, [0] * x.rank, indices.shape)
    axes, at = range(x.rank), _elements(n, x, axis, indices)
    if combine and not includes_own:
        x = widened(x)
        start = mv.full(indices.shape, identity(combine, x.element), x.element)
        x = lookups.scattered(x, axes, at, start, None)
    return _scattered(n, x, axes, at, mv.broadcast(updates, indices.shape), combine)
