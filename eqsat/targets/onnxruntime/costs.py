"""What each op costs on ONNX Runtime, with its own optimizations on.

It runs a chain of convolutions in a blocked layout (NCHWc), and fuses each one's
activation and residual into it. Here such a chain is `planar` ops with nothing between
them, and the copies into and out of the blocked layout are the transposes at its ends.

Among the kinds of work, a "run" is the elements that one loop copies or computes, a
"branch" is PRelu's test of an element, a "tile point" is an element of Winograd's tiles
through one transform, and a "column" is an element of im2col or col2im.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from eqsat.extract.work import Model, Work, beyond_cache, count, nbytes, sizes, traffic
from eqsat.formats.onnx.dialect import whole_ends
from eqsat.formats.onnx.ops import enlarged, planar, prelu
from eqsat.formats.onnx.winograd import are_apart
from eqsat.ir.value import Value
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops.arithmetic import KINDS, clamp, maximum
from eqsat.ops.constants import splat_of
from eqsat.ops.containment import if_finite, sum_all, sum_squares
from eqsat.ops.reductions import pool
from eqsat.ops.winograd import winograd_input, winograd_output
from eqsat.targets.onnxruntime.banded_winograd import (
    POINTS,
    banded_winograd,
    bands,
    pooled_bands,
)
from eqsat.targets.onnxruntime.blocks import BLOCK, in_blocks, whole_blocks
from eqsat.targets.onnxruntime.planar_winograd import planar_winograd
from eqsat.targets.onnxruntime.pooled import pooled_tiles

#: On a few planes, a convolution adds each into the result, at the cost of so many taps.
_PLANE_TAPS = 9
#: With more points than this, a layer's tiles outgrow the cache of a core.
_NEAR_POINTS = 250_000
#: With more than this, they outgrow the shared cache too, and each step waits for memory.
_FAR_POINTS = 2_000_000
ONNXRUNTIME = Model()


def _passes(size: float, runs: float = 0, ops: int = 1) -> dict[str, float]:
    far = ops * beyond_cache(size / ops)
    return {"op": ops, "byte": size, "far byte": far, "run": runs}


def _spilled(near: float, far: float) -> Work:
    return {
        "far tile point": max(near - _NEAR_POINTS, 0),
        "distant tile point": max(far - _FAR_POINTS, 0),
    }


def _runs(shape: Sequence[int], other: Sequence[int]) -> float:
    """How many runs a tensor falls into, if they end where the shapes last differ."""
    differ = [i for i, (n, m) in enumerate(zip(shape, other, strict=True)) if n != m]
    return math.prod(shape[: differ[-1]]) if differ else 1


@ONNXRUNTIME.of(mv.reshape)
def _renamed(v: Value) -> Work:
    return {"op": 0.5}


@ONNXRUNTIME.of(*KINDS)
def _elementwise(v: Value) -> Work:
    if v.op in (maximum, clamp) and all(x.type.size == 1 for x in v.args[1:]):
        return _passes(traffic(v) / 10)  # mostly it is fused into the layer before
    shape, runs = sizes(v.shape), 1.0
    for operand in (sizes(x.shape) for x in v.args if x.type.size != 1):
        # A loop runs over the last axes, as far as an operand repeats on all or on none.
        repeats = [n != m for n, m in zip(operand, shape, strict=True) if m != 1]
        long = [m for m in shape if m != 1]
        ends = [i + 1 for i, each in enumerate(repeats) if each != repeats[-1]]
        runs = max(runs, math.prod(long[: max(ends, default=0)]))
    # A few instructions hide behind the loads and stores.
    steps = max(KINDS[v.op].work - 5, 0)
    return {**_passes(traffic(v), 4 * runs), "scalar": steps / 4 * count(v)}


@ONNXRUNTIME.of(mv.slice_, mv.pad, mv.broadcast)
def _copied(v: Value) -> Work:
    shape, size = sizes(v.shape), count(v) * v.element.dtype.itemsize
    runs = _runs(shape, sizes(v.args[0].shape))
    if v.op is mv.slice_ and v.steps:
        last = max(i for i, step in enumerate(v.steps) if step != 1)
        runs = max(runs, math.prod(shape[: last + 1]))
    return _passes(2 * size, 2 * runs)


@ONNXRUNTIME.of(mv.take, mv.reverse)
def _picked(v: Value) -> Work:
    return _passes(2 * nbytes(v), math.prod(sizes(v.shape[: v.axis + 1])))


@ONNXRUNTIME.of(in_blocks)
def _filled(v: Value) -> Work:
    """A Gather, and the copies out of the blocked layout and back."""
    return {**_picked(v), "op": 3, "transposed": count(v)}


@ONNXRUNTIME.of(mv.view)
def _gathered(v: Value) -> Work:
    return _passes(
        2 * nbytes(v), 2 * math.prod(sizes(v.shape[: v.rank - whole_ends(v)[1]])), 2
    )


@ONNXRUNTIME.of(mv.concat)
def _joined(v: Value) -> Work:
    return _passes(2 * nbytes(v), len(v.args) * math.prod(sizes(v.shape[: v.axis])))


@ONNXRUNTIME.of(mv.transpose)
def _transposed(v: Value) -> Work:
    moved = [i for i, axis in enumerate(v.perm) if i != axis]
    runs = math.prod(sizes(v.shape[: moved[-1] + 1])) if moved else 1
    rests = ([a for a in v.perm if a != one] for one in v.perm)
    if runs == count(v) and any(rest == sorted(rest) for rest in rests):
        return {**_passes(2 * nbytes(v)), "transposed": runs}  # one axis has moved
    return _passes(2 * nbytes(v), runs * (3 if runs == count(v) else 1.5))


@ONNXRUNTIME.of(enlarged)
def _resized(v: Value) -> Work:
    return _passes(traffic(v) * (3 if v.passes[0][2] else 1))


@ONNXRUNTIME.of(prelu)
def _leaky(v: Value) -> Work:
    if splat_of(v.args[1]) is None:
        return {**_passes(traffic(v)), "branch": count(v)}
    return _passes(traffic(v) / 10)  # a LeakyRelu, which is fused as a Relu is


@ONNXRUNTIME.of(pool)
def _pooled(v: Value) -> Work:
    return {**_passes(traffic(v)), "scalar": count(v) * math.prod(v.window) / 4}


@ONNXRUNTIME.of(pr.matmul)
def _matmul(v: Value) -> Work:
    (a, b), (*batch, rows, columns) = v.args, sizes(v.shape)
    multiplies = count(a) * whole_blocks(columns)
    # A batch of constants is a filter that Winograd has transformed.
    is_apart = b.is_constant and b.rank == 3 and are_apart(rows, *b.shape[1:])
    is_packed = is_apart or (b.is_constant and b.rank == 2)
    return {
        **_passes(nbytes(a) + nbytes(v), 25 * math.prod(batch)),
        "op": 4 * math.prod(batch) if is_apart else 1,
        "multiply": multiplies,
        "weight byte": sum(nbytes(x) for x in v.args if x.is_constant),
        "packed": 0 if is_packed else count(b),
    }


@ONNXRUNTIME.of(*pr.CONVOLUTIONS, pr.conv_transpose)
def _lowered(v: Value) -> Work:
    """The dialect prices these as `planar`, or else this stands for any other type."""
    return {
        "op": 1,
        "multiply": count(v) * count(v.args[1]) / max(sizes(v.shape)[3], 1),
    }


@ONNXRUNTIME.of(planar)
def _convolved(v: Value) -> Work:
    x, w = v.args[:2]
    (filters, run, *size), channels = sizes(w.shape), sizes(x.shape)[1]
    taps, work = math.prod(size), {**_passes(nbytes(v)), "weight byte": nbytes(w) / 2}
    if v.label == "ConvTranspose":
        pixels = count(x) / max(channels, 1)
        columns = pixels * run * taps
        return work | {
            "multiply": count(w) * whole_blocks(int(pixels)),
            "column": columns,
            "far byte": 2 * beyond_cache(4 * columns),
        }
    groups, pixels = channels // max(run, 1), count(v) / max(filters, 1)
    inner: float
    if groups == 1 and run < BLOCK:
        inner = run * (1 + _PLANE_TAPS / max(taps, 1))
    elif groups == 1 and run % 4 == 0:
        inner = whole_blocks(run)
    elif groups == filters == channels and channels % 4 == 0:
        inner = 4  # each product loads its own operand
    elif run % BLOCK == filters // max(groups, 1) % BLOCK == 0:
        inner = run
    else:
        patches = pixels * taps * channels * (taps > 1)
        return work | {
            "multiply": pixels * count(w),
            "column": patches,
            "packed": patches,
        }
    if groups == 1 and filters <= BLOCK <= run:
        inner *= 1.5  # with one block of filters, each product waits for a load
    pixels *= 1 + 1 / max(sizes(v.shape)[-1], 1)  # the ends of a row take longer
    return work | {"blocked multiply": pixels * taps * inner * whole_blocks(filters)}


@ONNXRUNTIME.of(sum_squares)
def _squares(v: Value) -> Work:
    """It is not vectorized, and takes about as long as two copies."""
    return {"op": 1, "byte": 4 * nbytes(v.args[0])}


@ONNXRUNTIME.of(sum_all)
def _summed(v: Value) -> Work:
    return _passes(traffic(v))


@ONNXRUNTIME.of(if_finite)
def _branched(_: Value) -> Work:
    """Many layers share one `If`, and the copy that it makes."""
    return {"op": 4}


@ONNXRUNTIME.of(planar_winograd)
def _by_rows(v: Value) -> Work:
    (x, u, _), (n, filters, h, w) = v.args, sizes(v.shape)
    channels = sizes(x.shape)[1]
    # With part of a block, its steps may leave the blocked layout.
    copies = 5 if channels % BLOCK or filters % BLOCK else 1
    row = 6 * 3 * whole_blocks(channels) * whole_blocks(filters)
    return {
        "op": 35,
        "blocked multiply": n * -(-h // 4) * (w + 1) * row,
        "weight byte": nbytes(u) / 2,
        "tile point": copies * (0.6 * count(x) + 2.2 * count(v)),
        **_spilled(count(x) + count(v), 2 * (count(x) + count(v))),
    }


@ONNXRUNTIME.of(banded_winograd, pooled_bands)
def _by_bands(v: Value) -> Work:
    (x, u, _), (down, across) = v.args, bands(v)
    (channels, filters), parts = sizes(u.shape[2:]), len(down) * len(across)
    rows = POINTS * sizes(x.shape)[0] * down[-1].stop * across[-1].stop
    points = rows * (channels + filters)
    # The bands are joined, twice if they were cut, and no activation fuses into them.
    moved = count(x) + count(v) * (3 + 2 * (len(across) > 1))
    return {
        **_passes(4 * moved),
        "distant tile point": max(moved / 2 - _FAR_POINTS, 0),
        "op": 50 * parts,
        "multiply": rows * channels * whole_blocks(filters),
        "weight byte": nbytes(u),
        # Filters that stay in the cache are quick to pack again.
        "packed": count(u) + 2 * parts * max(count(u) - 2 * _NEAR_POINTS, 0),
        "band point": points,
        "repacked": parts * count(u),
        "far tile point": max(points - parts * 2 * _NEAR_POINTS, 0),
    }


@ONNXRUNTIME.of(winograd_input, winograd_output, pooled_tiles)
def _transformed(v: Value) -> Work:
    """Gathers and small products, and an activation that a convolution would fuse."""
    tiles, image = (v, v.args[0]) if v.op is winograd_input else (v.args[0], v)
    points, channels = count(tiles), sizes(tiles.shape)[5]
    return {
        **_passes(
            2 * nbytes(image) * (image.shape[0] != 1), 2 * points / max(channels, 1), 30
        ),
        "tile point": points,
        **_spilled(points, points),
    }
