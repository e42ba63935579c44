"""The work of each op, where eqsat writes the dispatches. What they leave is IREE's."""

from __future__ import annotations

import math
from collections.abc import Callable

from eqsat.extract.work import (
    Estimate,
    Model,
    Work,
    beyond_cache,
    count,
    multiplications,
    nbytes,
    passing,
    sizes,
    traffic,
    weights,
)
from eqsat.ir.types import F32
from eqsat.ir.value import Op, Value
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling, winograd
from eqsat.ops.containment import NO_TILE, contained
from eqsat.targets.cpu.kernels.attention import takes_values
from eqsat.targets.cpu.kernels.code import host
from eqsat.targets.cpu.kernels.forms import fits
from eqsat.targets.cpu.kernels.products import has_few_rows
from eqsat.targets.cpu.kernels.resizing import picks_rows
from eqsat.targets.cpu.kernels.rows import goes_by_rows
from eqsat.targets.cpu.kernels.tiles import best_tile
from eqsat.targets.cpu.kernels.windows import has_narrow_groups
from eqsat.targets.iree import ops as own
from eqsat.targets.iree.costs import IREE

DISPATCHES = Model(IREE)
#: With so many rows, half the time that weights take to arrive is hidden by the products.
_HIDING_ROWS = 16
#: Starting a tile and storing it take as long as this many of its steps.
_TILE_STEPS = 6


def _of(*ops: Op[...]) -> Callable[[Estimate], Estimate]:
    """Declare the work of the terms that a dispatch can compute."""

    def declare(estimate: Estimate) -> Estimate:
        DISPATCHES.of(*ops)(lambda v: estimate(v) if fits(v) else IREE(v))
        return estimate

    return declare


@_of(own.unpacked_matmul, own.padded_conv, own.conv_by_groups)
@_of(own.lengthened, own.unrolled_input, own.unrolled_output)
def _for_irees_own_loops(_: Value) -> Work:
    return {"op": math.inf}


@DISPATCHES.of(pr.depth_to_space)
def _by_definition(_: Value) -> None:
    return None


def _products(batch: int, m: int, k: int, n: int) -> float:
    """The multiplications that would take as long, were every tile whole and large."""
    lanes = host().lanes
    tile = best_tile(m, vectors := -(-n // lanes))
    tiles = -(-m // tile.rows) * -(-vectors // tile.vectors)
    return batch * tiles * (k + _TILE_STEPS) * tile.slots * lanes


def _product(v: Value, batch: int, m: int, k: int, n: int) -> Work:
    right, result = v.args[1], nbytes(v)
    return {
        **passing(result + nbytes(right) * (not right.is_constant)),
        "tile multiply": _products(batch, m, k, n),
        "weight": weights(right) * _HIDING_ROWS / (_HIDING_ROWS + m),
    }


@_of(pr.matmul)
def _matmul(v: Value) -> Work:
    *batch, m, k = sizes(v.args[0].shape)
    return _product(v, math.prod(batch), m, k, int(v.shape[-1]))


@DISPATCHES.of(own.dot_rows)
def _dots(v: Value) -> Work | None:
    a, b = v.args
    if a.element is not F32 or not has_few_rows(a, host().lanes):
        return None
    return {
        **passing(nbytes(b)),
        "vector": count(a) * sizes(b.shape)[1] + 16 * count(v),
    }


@_of(pr.conv)
def _conv(v: Value) -> Work:
    f, *depth = sizes(v.args[1].shape)
    work = _product(v, 1, count(v) // f, math.prod(depth), f)
    return {**work, "byte": work["byte"] + _padding(v)}


def _padding(v: Value) -> float:
    return 0 if v.window.padding == pr.NO_PADDING else _PAD_SHARE * nbytes(v.args[0])


#: The op before a `pad` mostly writes into it, so few of its bytes are copied.
_PAD_SHARE = 0.25


@_of(mv.pad)
def _pad(v: Value) -> Work | None:
    images = v.rank == 4 and v.shape[::3] == v.args[0].shape[::3] and not v.interior
    return {"byte": _PAD_SHARE * nbytes(v.args[0])} if images else IREE(v)


@_of(mv.view)
def _read_in_place(_: Value) -> Work:
    return {"op": 0.1}


@_of(mv.transpose)
def _transpose(v: Value) -> Work | None:
    """One that keeps rows whole only changes where a dispatch reads or writes them."""
    in_place = v.perm[-1] == v.rank - 1 and int(v.shape[-1]) >= host().lanes // 2
    return {"op": 0.2, "byte": nbytes(v) / 4} if in_place else IREE(v)


@_of(pr.depthwise_conv)
def _depthwise(v: Value) -> Work:
    return {
        **passing(traffic(v) + _padding(v)),
        "tile multiply": 1.5 * multiplications(v),
    }


@_of(pr.grouped_conv)
def _grouped(v: Value) -> Work | None:
    if not has_narrow_groups(v):
        return IREE(v)
    # With a stride, fewer taps share each shuffle of a pixel.
    shuffles = min(v.window.strides[1] / sizes(v.args[1].shape)[2], 1)
    return {
        **passing(traffic(v) + _padding(v)),
        "tile multiply": (1 + shuffles) * multiplications(v),
    }


@_of(winograd.winograd_input, winograd.winograd_output)
def _transform(v: Value) -> Work:
    return {"op": 1, "byte": traffic(v), "far byte": beyond_cache(traffic(v))}


@DISPATCHES.of(contained)
def _contained(v: Value) -> Work | None:
    """Winograd's check rides on its output transform."""
    return {"vector": 2 * count(v)} if fits(v) and v.tile != NO_TILE else None


@_of(mv.take, resampling.interpolate)
def _picked(v: Value) -> Work | None:
    return (
        passing(nbytes(v) + min(nbytes(v), traffic(v) - nbytes(v)))
        if picks_rows(v)
        else IREE(v)
    )


@_of(reductions.reduce)
def _reduced(v: Value) -> Work | None:
    if goes_by_rows(v) or v.axes[-1:] < (v.rank - 1,):
        return {"op": 0.5, "vector": 2 * count(v.args[0])}
    return IREE(v)


@DISPATCHES.of(*own.ATTENTIONS)
def _attend(v: Value) -> Work | None:
    scores, values = v.args
    if not (fits(v) and takes_values(values)):
        return None
    batch, m, k = sizes(scores.shape)
    products = _products(batch, m, k, int(v.shape[-1]))
    return {
        **passing(nbytes(values) + nbytes(v)),
        "tile multiply": products,
        "vector": 8 * count(scores),
    }
