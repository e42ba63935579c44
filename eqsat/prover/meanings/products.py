"""Matrix products and convolutions, as sums."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from eqsat.errors import require
from eqsat.ir.value import Op
from eqsat.ops import products as pr
from eqsat.prover.indices import Poly, at_least, equal, every, within
from eqsat.prover.meanings.elementwise import fit, keeps_values
from eqsat.prover.meanings.registry import means
from eqsat.prover.paths import NoProof
from eqsat.prover.reshapes import loop
from eqsat.prover.sums import Sum
from eqsat.prover.symbols import Count, agree, are_static
from eqsat.prover.tables import Index
from eqsat.prover.tensors import Tensor, World


def _factors(to: Any, *xs: Tensor) -> None:
    """Check that these enter a sum in this type as they are."""
    xs[0].world.compute_with(*xs)
    if not all(x.world.has_sums and keeps_values(x, to) for x in xs):
        raise NoProof("the types of a product are not modelled")


@means(pr.matmul)
def _(a: Tensor, b: Tensor, widen: Any) -> Tensor:
    require(a.rank == b.rank and a.rank in (2, 3), "matmul takes rank 2 or 3")
    if widen is None:
        a.world.cases.require(a.world.cases.same(a.of, b.of))
    to = a.of if widen is None else widen
    a.path.assume(*map(agree, [*a.dims[:-2], a.dims[-1]], b.dims))
    k = loop(a.path, a.extents[-1])

    def read(index: Index) -> Sum:
        _factors(to, a, b)
        *batch, i, j = index
        return Sum.of(a.read([*batch, i, k])).times(b.read([*batch, k, j])).over(k)

    return Tensor(a.world, ["matmul", a, b, to], [*a.dims[:-1], b.dims[-1]], to, read)


def _less(x: Tensor, index: Index, zero_point: Any, to: Any) -> Sum:
    return Sum.of(x.read(index)).plus(x.world.literal(zero_point, to), -1)


def window_count(x: Tensor, size: Count, *window: Any) -> Count:
    taps, stride, gap = x.world.sizes(window)
    x.path.need(every(at_least(stride.value, 1), at_least(gap.value, 1)))
    found: Count = (size - (taps - 1) * gap - 1) // stride + 1
    x.path.need(at_least(found.value, 0), are_static(found))
    return found


def _group_share(x: Tensor, w: Tensor) -> Poly:
    """How many filters a group has."""
    channels, filters, run = (n.static() for n in (x.dims[3], *w.dims[::3]))
    x.path.assume(at_least(channels.value, 1), at_least(run.value, 1))
    groups = channels.value // run.value
    x.path.assume(equal(channels.value % run.value, 0), at_least(groups, 1))
    x.path.assume(equal(filters.value % groups, 0))
    return filters.value // groups


def _convolution(
    kind: Op[...], x: Tensor, w: Tensor, bias: Tensor, window: Any, zero_points: Any
) -> Tensor:
    world, path, depthwise = x.world, x.path, kind is pr.depthwise_conv
    require((x.rank, w.rank) == (4, 4 - depthwise), "wrong shapes")
    share = _group_share(x, w) if kind is pr.grouped_conv else None
    path.assume(share is not None or agree(x.dims[3], w.dims[-1]))
    sides = [world.sizes(pair) for pair in window.padding]
    path.need(every(*(at_least(n.value, 0) for pair in sides for n in pair)))
    padded = (n + a + b for n, (a, b) in zip(x.dims[1:3], sides, strict=True))
    axes = zip(padded, w.dims[-3:-1], *window[:2], strict=True)
    counts = [window_count(x, *axis) for axis in axes]
    fit(bias, dims := [x.dims[0], *counts, w.dims[-1 if depthwise else 0]])
    *taps, channel = (loop(path, n) for n in w.extents[-3:])

    def read(index: Index) -> Sum:
        _factors(bias.of, x, w)
        n, *pixel, f = index
        geometry = map(world.values, (*window[:2], [a for a, _ in sides]))
        axes = zip(pixel, taps, *geometry, strict=True)
        place = [i * stride + k * gap - before for i, k, stride, gap, before in axes]
        c = channel if share is None else f // share * w.extents[3] + channel
        a = _less(x, [n, *place, f if depthwise else c], zero_points[0], bias.of)
        at = [*taps, f] if depthwise else [f, *taps, channel]
        total = a.where(within(place, x.extents[1:3]))
        total = total.times(_less(w, at, zero_points[1], bias.of))
        total = total.over(*taps, *[channel] * (not depthwise))
        return total.plus(bias.read(bias.broadcast(index, made.extents)))

    made = Tensor(world, [kind, x, w, bias, window, zero_points], dims, bias.of, read)
    return made


for _kind in pr.CONVOLUTIONS:
    means(_kind)(functools.partial(_convolution, _kind))


def _spread(
    world: World, image: Sequence[Count], size: Sequence[Count], *window: Any
) -> list[Count]:
    axes = zip(image, size, *window, strict=True)
    found = [(n - 1) * stride + k + a + b for n, k, stride, (a, b) in axes]
    world.path.need(every(*(at_least(n.value, 0) for n in found)))
    return found


def _landing(
    world: World, total: Sum, loops: Index, pixel: Index, strides: Any, padding: Any
) -> Sum:
    """The sum over the pixels and the taps that land on this pixel."""
    befores = world.values([side[0] for side in padding])
    axes = zip(loops[:2], loops[2:], world.values(strides), befores, pixel, strict=True)
    for i, k, stride, before, at in axes:
        total = total.where_equal(i * stride + k + before, at)
    return total.over(*loops)


@means(pr.overlap_add)
def _(x: Tensor, strides: Any, padding: Any) -> Tensor:
    require(x.rank == 6, "wrong shapes")
    _factors(x.of, x)
    size = _spread(x.world, x.dims[1:3], x.dims[3:5], strides, padding)
    loops = [loop(x.path, n) for n in x.extents[1:5]]

    def read(index: Index) -> Sum:
        n, *pixel, f = index
        column = Sum.of(x.read([n, *loops, f]))
        return _landing(x.world, column, loops, pixel, strides, padding)

    dims = [x.dims[0], *size, x.dims[5]]
    return Tensor(x.world, ["overlap", x, strides, padding], dims, x.of, read)


@means(pr.conv_transpose)
def _(x: Tensor, w: Tensor, bias: Tensor, window: Any, zero_points: Any) -> Tensor:
    require(x.rank == w.rank == 4, "wrong shapes")
    world, (strides, gaps, padding) = x.world, window
    x.path.assume(
        agree(x.dims[3], w.dims[3]), *(n.equals(1) for n in world.sizes(gaps))
    )
    size = _spread(world, x.dims[1:3], w.dims[1:3], strides, padding)
    fit(bias, dims := [x.dims[0], *size, w.dims[0]])
    *loops, c = (loop(x.path, n) for n in (*x.extents[1:3], *w.extents[1:]))

    def read(index: Index) -> Sum:
        _factors(bias.of, x, w)
        n, *pixel, f = index
        a = _less(x, [n, *loops[:2], c], zero_points[0], bias.of)
        total = a.times(_less(w, [f, *loops[2:], c], zero_points[1], bias.of))
        total = _landing(world, total, loops, pixel, strides, padding).over(c)
        return total.plus(bias.read(bias.broadcast(index, made.extents)))

    made_of = ["transposed", x, w, bias, window, zero_points]
    made = Tensor(world, made_of, dims, bias.of, read)
    return made
