"""Ops that move elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from eqsat.errors import require
from eqsat.ir.affine import AffineMap
from eqsat.ops import movement as mv
from eqsat.prover import constants, reshapes
from eqsat.prover.indices import (
    ZERO,
    Poly,
    at_least,
    equal,
    every,
    implies,
    product,
    some,
    within,
)
from eqsat.prover.meanings.elementwise import broadcast_shape
from eqsat.prover.meanings.registry import means
from eqsat.prover.paths import NoProof
from eqsat.prover.sums import Sum, choice
from eqsat.prover.symbols import Count, agree, are_static
from eqsat.prover.tables import Index, Table, as_table
from eqsat.prover.tensors import Tensor


def _moved(
    made_of: Sequence[Any], dims: Sequence[Any], place: Callable[[Index], Index]
) -> Tensor:
    x = made_of[1]
    return Tensor(x.world, made_of, dims, x.of, lambda i: x.read(place(i)), moves=True)


def _filled(x: Tensor, dims: Sequence[Any]) -> list[Count]:
    """The sizes of a result, which must not be negative."""
    sizes = x.world.sizes(dims)
    x.path.need(every(*(at_least(n.value, 0) for n in sizes)))
    return sizes


def an_axis(x: Tensor, axis: int) -> None:
    if not 0 <= axis < x.rank:
        raise NoProof("an axis is out of range")


@means(mv.transpose)
def _(x: Tensor, perm: Sequence[int]) -> Tensor:
    require(sorted(perm) == list(range(x.rank)), "it does not permute the axes")
    return _moved(
        ["transpose", x, perm],
        [x.dims[i] for i in perm],
        lambda i: [i[perm.index(a)] for a in range(x.rank)],
    )


@means(mv.reverse)
def _(x: Tensor, axis: int) -> Tensor:
    require(0 <= axis < x.rank, "there is no such axis")
    last = x.extents[axis] - 1
    return _moved(
        ["reverse", x, axis], x.dims, lambda i: mv.replaced(i, axis, last - i[axis])
    )


@means(mv.broadcast)
def _(x: Tensor, to: Sequence[Any]) -> Tensor:
    require(len(to) == x.rank, "a broadcast keeps the rank")
    dims = _filled(x, to)
    for a, b in zip(x.dims, dims, strict=True):
        x.path.need(some(equal(a.value, 1), equal(a.value, b.value)), are_static(a))
    extents = [n.value for n in dims]
    return _moved(["broadcast", x, to], to, lambda i: x.broadcast(i, extents))


@means(mv.assume)
def _(x: Tensor, to: Sequence[Any]) -> Tensor:
    require(len(to) == x.rank, "the rank changes")
    dims = x.world.sizes(to)
    for a, b in zip(x.dims, dims, strict=True):
        x.path.need(equal(a.value, b.value))
    return _moved(["assume", x, dims], dims, lambda i: i)


@means(mv.reshape)
def _(x: Tensor, to: Sequence[Any]) -> Tensor:
    dims = _filled(x, to)
    new = [n.value for n in dims]
    x.path.need(equal(product(x.extents), product(new)), are_static(*x.dims, *dims))
    return _moved(
        ["reshape", x, dims], dims, lambda i: reshapes.source(x.path, i, new, x.extents)
    )


@means(mv.slice_)
def _(
    x: Tensor, starts: Sequence[Any], sizes: Sequence[Any], steps: Sequence[Any]
) -> Tensor:
    require(len(starts) == len(sizes) == x.rank, "a slice needs every axis")
    world, steps = x.world, steps or [1] * x.rank
    lists = world.sizes(starts), _filled(x, sizes), world.sizes(steps)
    for axis in zip(x.dims, *lists, strict=True):
        n, start, size, step = (item.value for item in axis)
        last = start + (size - 1) * step
        inside = every(at_least(start, 0), at_least(step, 1), at_least(n, last + 1))
        x.path.need(some(equal(size, 0), inside), are_static(*axis))

    def place(index: Index) -> Index:
        axes = zip(index, world.values(starts), world.values(steps), strict=True)
        return [i * step + start for i, start, step in axes]

    return _moved(["slice", x, lists], sizes, place)


def _shifted(
    x: Tensor, value: Tensor, low: Sequence[Any], dims: Sequence[Any], gaps: Any = ()
) -> Tensor:
    """x from these positions on, with gaps, and `value` around it."""
    world = x.world

    def read(index: Index) -> Any:
        place = [i - a for i, a in zip(index, world.values(low), strict=True)]
        steps = [gap + 1 for gap in world.values(gaps or [0] * x.rank)]
        sides = zip(place, index, x.extents, made.extents, strict=True)
        axes = [a for a, (i, j, n, m) in enumerate(sides) if i != j or n != m]
        extents = [x.path.simple(x.extents[a]) for a in axes]
        if not (world.has_sums and world.is_real(x.of)):
            at = [i // step for i, step in zip(place, steps, strict=True)]
            on_grid = (equal(at[a] * steps[a], place[a]) for a in axes)
            inside = every(within([at[a] for a in axes], extents), *on_grid)
            return choice(inside, x.read(at), value.read([]))
        # As a sum of at most one element, an axis with gaps takes no division.
        at, loops = [*place], []
        for a, n in zip(axes, extents, strict=True):
            if n.constant == 1:
                at[a] = ZERO
            elif steps[a].constant != 1:
                at[a] = reshapes.loop(x.path, n)
                loops.append(at[a])
        inner = Sum.of(x.read(at)).plus(value.read([]), -1)
        for a in axes:
            inner = inner.where_equal(at[a] * steps[a], place[a])
        inner = inner.where(within([at[a] for a in axes], extents))
        return inner.over(*loops).plus(value.read([]))

    made_of = ["pad", x, value, low, dims, gaps]
    made = Tensor(world, made_of, _filled(x, dims), x.of, read, moves=True)
    return made


@means(mv.pad)
def _(
    x: Tensor,
    value: Tensor,
    low: Sequence[Any],
    high: Sequence[Any],
    gaps: Sequence[Any],
) -> Tensor:
    require(not value.dims, "pad with a scalar")
    require(len(low) == len(high) == x.rank, "padding needs every axis")
    x.world.cases.require(x.world.cases.same(value.of, x.of))
    lists, dims = map(x.world.sizes, (low, high, gaps or [0] * x.rank)), []
    for n, a, b, gap in zip(x.dims, *lists, strict=True):
        dims.append(a + n + (n - 1) * gap + b if gaps else a + n + b)
        for side in (a, b):
            x.path.need(at_least(side.value, 0), are_static(side))
        x.path.need(at_least(gap.value, 0))
    return _shifted(x, value, low, dims, gaps)


@means(mv.pad_or_crop)
def _(x: Tensor, number: Any, low: Sequence[Any], high: Sequence[Any]) -> Tensor:
    """Its own source would take dozens of paths. A test holds it to this."""
    low, high = ([n.static() for n in x.world.sizes(side)] for side in (low, high))
    axes = zip(x.shape, low, high, strict=True)
    dims = [n if (a.value + b.value).constant == 0 else n + a + b for n, a, b in axes]
    return _shifted(x, constants.splat(x.world, (), number, x.of), low, dims)


@means(mv.concat)
def _(xs: Sequence[Tensor], axis: int) -> Tensor:
    first, *rest = xs
    an_axis(first, axis)
    require(all(x.rank == first.rank for x in rest), "they differ")
    for x in rest:
        x.world.cases.require(x.world.cases.same(x.of, first.of))
        x.path.assume(
            *(agree(x.dims[i], first.dims[i]) for i in range(x.rank) if i != axis)
        )
    ends = list(itertools.accumulate(x.dims[axis] for x in xs))

    def read(index: Index) -> Any:
        found = first.read(index)
        for x, start in zip(rest, ends, strict=False):
            i = index[axis] - start.value
            found = choice(at_least(i, 0), x.read(mv.replaced(index, axis, i)), found)
        return found

    dims = mv.replaced(first.dims, axis, ends[-1])
    return Tensor(first.world, ["concat", *xs, axis], dims, first.of, read, moves=True)


@means(mv.view)
def _(x: Tensor, indexing: AffineMap, to: Sequence[Any]) -> Tensor:
    require(len(indexing.results) == x.rank and indexing.rank == len(to), "wrong rank")
    path, dims = x.path, _filled(x, to)

    def place(index: Index) -> Index:
        loops = [Count(path, i) for i in index]
        return [
            n.value
            for n in x.world.sizes([r.evaluate(loops) for r in indexing.results])
        ]

    anywhere = [Poly.variable(path.name("j")) for _ in to]
    inside = within(anywhere, [n.value for n in dims])
    for i, n in zip(place(anywhere), x.extents, strict=True):
        path.need(implies(inside, within([i], [n])))
    return _moved(["view", x, indexing, to], to, place)


def picked(x: Tensor, axis: int, table: Table, index: Index) -> Index:
    """The index in x, at a position from a table that a type rule has checked."""
    position = table.at([index[axis]]).value
    listed = within([index[axis]], [table.shape[0].value])
    x.path.assume(implies(listed, within([position], [x.extents[axis]])))
    return mv.replaced(index, axis, position)


@means(mv.take)
def _(x: Tensor, axis: int, indices: Any) -> Tensor:
    an_axis(x, axis)
    table = as_table(x.path, indices)
    dims = mv.replaced(x.dims, axis, table.shape[0])
    return _moved(["take", x, axis, indices], dims, lambda i: picked(x, axis, table, i))


@means(mv.gather)
def _(operands: Sequence[Tensor]) -> Tensor:
    x, *indices = operands
    require(len(indices) == x.rank > 0, "gather needs an index for every axis")
    dims = broadcast_shape(x.path, [i.dims for i in indices])
    extents = [n.value for n in dims]

    def read(index: Index) -> Any:
        at = [Poly.atom(i.term(i.broadcast(index, extents))) for i in indices]
        return x.read(at)

    return Tensor(x.world, ["gather", *operands], dims, x.of, read, moves=True)
