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
from eqsat.ops.arithmetic import KINDS, add
from eqsat.targets.iree import ops as own
from eqsat.targets.iree.ops import LANES, divisor

IREE = Model(GENERIC)
#: The bytes that stay in the nearest cache.
_NEAR = 1 << 16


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


@IREE.of(*own.ATTENTIONS, own.dot_rows)
def _for_own_dispatches(_: Value) -> Work:
    return {"op": math.inf}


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


@IREE.of(pr.depth_to_space)
def _interleaved(v: Value) -> Work:
    """IREE joins it to a transpose or a concat after it, and then moves single elements."""
    return {**passing(2 * nbytes(v)), "shuffle": count(v)}


@IREE.of(mv.view)
def _patches(v: Value) -> Work:
    return {
        **passing(1.5 * nbytes(v)),
        "shuffle": count(v) * (1 < sizes(v.shape)[-1] < 8),
    }


@IREE.of(mv.take, resampling.interpolate)
def _resampled(v: Value) -> Work:
    taps, inner = 1 if v.op is mv.take else 2, sizes(v.shape)[-1]
    lanes = 1 if v.axis == v.rank - 1 else divisor(inner or 1, LANES)
    return {**passing(traffic(v)), "shuffle": 2 * taps * count(v) / lanes}


@IREE.of(resampling.resize, reductions.softmax, pr.conv_transpose)
@IREE.of(
    pr.overlap_add,
    own.conv_by_groups,
    own.padded_conv,
    own.lengthened,
)
@IREE.of(winograd.winograd_input, winograd.winograd_output)
def _by_definition(_: Value) -> None:
    return None


@IREE.of(reductions.reduce)
def _reduced(v: Value) -> Work:
    """IREE joins leading axes into one long reduction, and then does not vectorize it."""
    axes = [i for i in v.axes if v.args[0].shape[i] != 1]
    joined = len(axes) > 1 and any(n != 1 for n in v.shape[axes[-1] :])
    slow = {"op": len(axes), "scalar multiply": count(v.args[0])} if joined else {}
    # A row that ends within a vector has all its loads masked, and so has what fuses with it.
    row = sizes(v.args[0].shape)[-1] if v.rank - 1 in axes else 0
    masked = count(v.args[0]) * (row > LANES and row % LANES > 0)
    return {**passing(traffic(v)), "shuffle": 8 * masked, **slow}


@IREE.of(reductions.pool)
def _pooled(v: Value) -> Work:
    kind = "shuffle" if v.window[-1] > 1 else "vector"  # then no axis is a vector
    return {**passing(traffic(v)), kind: math.prod(v.window) * count(v)}


@IREE.of(own.gathered_overlap_add)
def _overlapped(v: Value) -> Work:
    lanes = divisor(sizes(v.shape)[-1] or 1, LANES)
    return {**passing(traffic(v)), "shuffle": 4 * count(v.args[0]) / lanes}


@IREE.of(own.unrolled_input, own.unrolled_output)
def _transformed(v: Value) -> Work:
    tiled = v if v.op is own.unrolled_input else v.args[0]
    return {
        "op": 2,
        "transform": nbytes(tiled),
        "far byte": 2 * beyond_cache(traffic(v)),
    }


@IREE.of(structured)
def _written(v: Value) -> Work | None:
    """The ops of this target cost the same when they are read again, as generics."""
    if v.form.maps == own.UNPACKED_MAPS and v.form.body[0].op is add:
        *batches, k, n = sizes(v.args[1].shape)
        return _plain_product(v, math.prod(batches), k, n)
    return _mixed(v)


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


def _packed(batch: int, m: int, k: int, n: int, item: int) -> Work:
    moved = batch * m * (k + n) * item
    rows = m if m == 1 else _whole(m, min(LANES, 1 << (m - 1).bit_length()))
    return {
        **passing(moved),
        "op": 2,
        "packed multiply": batch * rows * k * _whole(n, LANES) * item / 4,
        "pack": moved,
    }


@IREE.of(pr.matmul)
def _matmul(v: Value) -> Work:
    (*batch, m, k), b = sizes(v.args[0].shape), v.args[1]
    item = v.element.dtype.itemsize
    work = _packed(math.prod(batch), m, k, sizes(b.shape)[-1], item)
    return {
        **work,
        "weight": weights(b),
        "pack": work["pack"] + 2 * nbytes(b) * (not b.is_constant),
    }


@IREE.of(own.unpacked_matmul)
def _unpacked(v: Value) -> Work:
    (k, n), batch = sizes(v.args[1].shape[-2:]), math.prod(own.batch_axes(v.args[0]))
    return _plain_product(v, batch, k, n)


def _plain_product(v: Value, batch: int, k: int, n: int) -> Work:
    m, item = count(v) // max(batch * n, 1), v.element.dtype.itemsize
    # IREE's tiles are 8 rows by 16 columns by 4 steps, and what is left over is scalar.
    spare = k % 4 * n + k * (n % 8) * (n > LANES)
    if k % 4 and n % LANES and n > LANES:  # then every tile is masked
        spare = k * n // 2
    # The parts of a lone matrix are joined again, and no activation fuses across that.
    results = 3 if batch == own.PARTS else 1
    return {
        **passing(batch * m * (k + results * n) * item),
        "op": 2,
        "plain multiply": batch * _whole(m, 4) * k * _whole(n, LANES),
        "scalar multiply": batch * m * spare,
        "weight": batch * k * n * item,
        # Each tile of rows reads the weights again, and not in their order.
        "filter reread": batch * -(-m // 8) * max(k * n * item - _NEAR, 0),
    }


@IREE.of(pr.conv)
def _conv(v: Value) -> Work:
    (n, h, w, f), (_, kh, kw, c) = sizes(v.shape), sizes(v.args[1].shape)
    x, filters, _ = v.args
    if (kh, kw) == (1, 1):
        work = _packed(1, n * h * w, c, f, v.element.dtype.itemsize)
        # A matmul whose rows have a stride is not vectorized.
        scalar = multiplications(v) * (v.window.strides != (1, 1))
        return {**work, "weight": weights(filters), "scalar multiply": scalar}
    copied = 2 * nbytes(x) * (v.window.padding != pr.NO_PADDING)
    work = {**passing(copied + nbytes(x) + nbytes(v)), "weight": weights(filters)}
    if 1 in (kh, kw, c, h, w, f) or v.element.name != "f32":
        # Without its axes of size 1 it is no convolution to IREE, and is not vectorized.
        return {**work, "scalar multiply": multiplications(v)}
    tiles = n * h * w / divisor(w or 1, 8)
    # Filters past the last whole vector go in pieces, each a power of two.
    vectors = f // LANES + 0.75 * (f % LANES).bit_count() + 0.5 * (f % 2)
    return {
        **work,
        "convolution multiply": n * h * w * kh * kw * c * LANES * vectors,
        # Each tile of pixels reads all the filters again, from wherever they fit.
        "filter reread": tiles * nbytes(filters) * min(nbytes(filters) / (1 << 21), 1),
        "convolution step": tiles * kh * kw * c * f / divisor(f or 1, 2 * LANES),
    }


@IREE.of(pr.depthwise_conv)
def _depthwise(v: Value) -> Work:
    copied = 2 * nbytes(v.args[0]) * (v.window.padding != pr.NO_PADDING)
    return {**passing(copied + traffic(v)), "vector": multiplications(v)}
