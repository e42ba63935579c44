"""The work of each neutral op, as IREE compiles it for a CPU with data tiling."""

from __future__ import annotations

import math

from eqsat.extract.work import (
    GENERIC,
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
from eqsat.formats.mlir.linalg.form import Form, structured
from eqsat.ir.value import Value
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling, winograd
from eqsat.ops.arithmetic import KINDS
from eqsat.targets.iree.dialect import divisor, padded_sizes, unpacked_batches

IREE = Model(GENERIC)
_LANES = 16


def _whole(size: int, tile: int) -> int:
    return size + -size % tile


@IREE.of(*KINDS)
def _elementwise(v: Value) -> Work:
    """It fuses into the op before it, so only a second tensor has to be read."""
    others = sorted(map(nbytes, v.args))[:-1]
    return {
        "byte": sum(others) / 2,
        "vector": KINDS[v.op].work * count(v) * v.element.dtype.itemsize / 4,
    }


@IREE.of(mv.slice_)
def _slice(v: Value) -> Work:
    """One plane of an outer axis, or every few, is read in place by the op after it."""
    cut = [i for i, n in enumerate(v.shape) if n != v.args[0].shape[i]]
    planes = len(cut) == 1 and (v.shape[cut[0]] == 1 or mv.steps_of(v)[cut[0]] > 1)
    return {"op": 0.1} if planes and cut[0] < v.rank - 1 else {"byte": nbytes(v)}


@IREE.of(mv.pad, mv.concat, mv.insert)
def _copy(v: Value) -> Work:
    return passing(2 * nbytes(v))


@IREE.of(mv.transpose)
def _transpose(v: Value) -> Work:
    keeps_rows = v.perm[-1] == v.rank - 1
    short = sizes(v.shape)[-1] < 8
    return {**passing(2 * nbytes(v)), "shuffle": count(v) * (short or not keeps_rows)}


@IREE.of(mv.view)
def _patches(v: Value) -> Work:
    return {
        **passing(1.5 * nbytes(v)),
        "shuffle": count(v) * (1 < sizes(v.shape)[-1] < 8),
    }


@IREE.of(mv.take, resampling.interpolate)
def _resampled(v: Value) -> Work:
    taps, inner = 1 if v.op is mv.take else 2, sizes(v.shape)[-1]
    lanes = 1 if v.axis == v.rank - 1 else divisor(inner or 1, _LANES)
    return {**passing(traffic(v)), "shuffle": 2 * taps * count(v) / lanes}


@IREE.of(resampling.resize, reductions.softmax)
def _by_definition(_: Value) -> None:
    return None


@IREE.of(reductions.reduce, reductions.pool)
def _reduced(v: Value) -> Work:
    taps = math.prod(v.window) if v.op is reductions.pool else 0
    across = v.op is reductions.pool and v.window[-1] > 1  # then no axis is a vector
    return {**passing(traffic(v)), "shuffle" if across else "vector": taps * count(v)}


@IREE.of(pr.overlap_add, pr.depth_to_space)
def _overlapped(v: Value) -> Work:
    lanes = divisor(sizes(v.shape)[-1] or 1, _LANES)
    return {**passing(traffic(v)), "shuffle": 4 * count(v.args[0]) / lanes}


@IREE.of(winograd.winograd_input, winograd.winograd_output)
def _transformed(v: Value) -> Work:
    tiled = v if v.op is winograd.winograd_input else v.args[0]
    return {
        "op": 2,
        "transform": nbytes(tiled),
        "far byte": 2 * beyond_cache(traffic(v)),
    }


@IREE.of(structured)
def _mixed(v: Value) -> Work | None:
    """Half of a transform as it is written: planes times the columns of a matrix."""
    form: Form = v.form
    read = list(zip(v.args[: form.inputs], form.maps, strict=False))
    columns = [m.projection for x, m in read if x.is_constant and x.rank == 1]
    rows = max(columns, key=columns.count, default=None)
    if form.reductions or not rows:
        return None
    planes = [
        x
        for x, m in read
        if not x.is_constant and rows[0] not in (m.projection or rows)
    ]
    if min(len(planes), columns.count(rows)) < 3:
        return None
    size = sum(map(nbytes, planes))
    # The two halves together read five thirds of the tiles' bytes.
    return {
        "op": 1,
        "transform": 0.6 * size,
        "far byte": beyond_cache(size + nbytes(v)),
    }


def _product(batch: int, m: int, k: int, n: int, item: int, packed: bool) -> Work:
    moved = batch * m * (k + n) * item
    if not packed:
        return {
            **passing(moved),
            "plain multiply": batch * _whole(m, 4) * k * _whole(n, _LANES),
        }
    rows = m if m == 1 else _whole(m, min(_LANES, 1 << (m - 1).bit_length()))
    return {
        **passing(moved),
        "op": 2,
        "packed multiply": batch * rows * k * _whole(n, _LANES) * item / 4,
        "pack": moved,
    }


@IREE.of(pr.matmul)
def _matmul(v: Value) -> Work:
    *batch, m, k = sizes(v.args[0].shape)
    b, item = v.args[1], v.element.dtype.itemsize
    work = dict(
        _product(
            math.prod(batch), m, k, sizes(b.shape)[-1], item, not unpacked_batches(v)
        )
    )
    return {
        **work,
        "weight": weights(b),
        "pack": work.get("pack", 0) + 2 * nbytes(b) * (not b.is_constant),
    }


@IREE.of(pr.conv)
def _conv(v: Value) -> Work:
    (n, h, w, f), (_, kh, kw, c) = sizes(v.shape), sizes(v.args[1].shape)
    x, filters, _ = v.args
    if (kh, kw) == (1, 1):
        work = _product(1, n * h * w, c, f, v.element.dtype.itemsize, True)
        sliced = nbytes(x) / math.prod(v.window.strides) * (v.window.strides != (1, 1))
        return {**work, "byte": work["byte"] + sliced, "weight": weights(filters)}
    copied = 2 * nbytes(x) * (v.window.padding != pr.NO_PADDING)
    work = {**passing(copied + nbytes(x) + nbytes(v)), "weight": weights(filters)}
    if 1 in (kh, kw, c, h, w, f) or v.element.name != "f32":
        # Without its axes of size 1 it is no convolution to IREE, and is not vectorized.
        return {**work, "scalar multiply": multiplications(v)}
    w, f = padded_sizes(w, f) if filters.is_constant else (w, f)
    tiles = n * h * w / divisor(w or 1, 8)
    return {
        **work,
        "convolution multiply": n * h * w * kh * kw * c * _whole(f, _LANES),
        # Each tile of pixels reads all the filters again, from wherever they fit.
        "filter reread": tiles * nbytes(filters) * min(nbytes(filters) / (1 << 21), 1),
        "convolution step": tiles * kh * kw * c * f / divisor(f or 1, 2 * _LANES),
    }


@IREE.of(pr.depthwise_conv)
def _depthwise(v: Value) -> Work:
    copied = 2 * nbytes(v.args[0]) * (v.window.padding != pr.NO_PADDING)
    return {**passing(copied + traffic(v)), "vector": multiplications(v)}


@IREE.of(pr.conv_transpose)
def _transposed(_: Value) -> None:
    return None
