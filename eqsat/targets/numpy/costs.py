"""The work of each neutral op, as eqsat's own lowering runs it in NumPy."""

from __future__ import annotations

import math
from collections import Counter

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
from eqsat.ir.sizes import is_static
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling, winograd
from eqsat.routines.arrays import BLOCK_BYTES, GEMM_ROWS, PANEL, SMALL_GEMM
from eqsat.targets.numpy.ops import KERNELS, matmul_panels, winograd_conv

NUMPY = Model(GENERIC)
#: The rates are fitted with the kernels in use, so they hold most of a kernel's gain
#: already. It gets only this edge over its definition.
_EDGE = 0.02
#: The elements that repay the Python in an elementwise kernel.
_BREAK_EVEN = 1000


def share(v: Value) -> float:
    """What an op costs as a share of its definition. Below 1, its kernel is taken."""
    if v.op not in KERNELS:
        return 1 + 1e-7
    if v.op is matmul_panels:
        m, (k, width) = v.shape[-2], sizes(v.args[1].shape[-2:])
        few_rows = isinstance(m, int) and 1 < m <= GEMM_ROWS
        gains = few_rows and width == PANEL and min(m, 48) * k * width <= SMALL_GEMM
    else:
        gains = (
            v.op is winograd_conv or not is_static(v.shape) or count(v) > _BREAK_EVEN
        )
    return 1 - _EDGE if gains else 1 + _EDGE


def _sum(*parts: Work) -> Work:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return total


def _copied(v: Value, run: float) -> Work:
    """A pass over v, whose inner loop covers `run` elements."""
    return {**passing(2 * nbytes(v)), "run": count(v) / max(run, 1)}


def _run(shape: tuple[int, ...], whole: tuple[int, ...]) -> int:
    """The elements of a slice that lie together."""
    run = 1
    for size, n in zip(shape[::-1], whole[::-1], strict=True):
        run *= size
        if size != n and run > 1:
            break
    return run


@NUMPY.of(*ew.KINDS)
def _elementwise(v: Value) -> Work | None:
    if v.op is ew.sigmoid:
        return None
    passes = {ew.clamp: 2, ew.select: 2, ew.erf: 8}.get(v.op, 1)
    return {
        **passing(passes * traffic(v) / 2),
        "vector": ew.KINDS[v.op].work * count(v),
    }


@NUMPY.of(mv.slice_)
def _slice(v: Value) -> Work:
    """A view, which its reader pays for."""
    run = _run(sizes(v.shape), sizes(v.args[0].shape))
    return {"op": 0.2, "run": count(v) / max(run, 1), "byte": nbytes(v) / 4}


@NUMPY.of(mv.pad, mv.concat, mv.insert)
def _placed(v: Value) -> Work:
    part = v.args[1] if v.op is mv.insert else v.args[0]
    return _copied(v, _run(sizes(part.shape), sizes(v.shape)))


@NUMPY.of(mv.transpose)
def _transpose(v: Value) -> Work:
    shape = sizes(v.shape)
    kept = next(
        (i for i in range(v.rank) if v.perm[v.rank - 1 - i] != v.rank - 1 - i), v.rank
    )
    run = math.prod(shape[v.rank - kept :])
    return (
        _copied(v, run) if run > 1 else {**_copied(v, shape[-1]), "shuffle": count(v)}
    )


@NUMPY.of(mv.view)
def _patches(v: Value) -> Work:
    return _sum(
        _copied(v, math.prod(sizes(v.shape)[-2:])),
        {"far byte": 2 * beyond_cache(nbytes(v))},
    )


@NUMPY.of(mv.take, resampling.interpolate)
def _resampled(v: Value) -> Work:
    inner = math.prod(sizes(v.shape)[v.axis + 1 :])
    taps = 1 if v.op is mv.take else 3
    return {
        **passing(traffic(v)),
        "shuffle": taps * count(v) / (1 if inner < 16 else 16),
    }


@NUMPY.of(reductions.reduce, reductions.pool)
def _reduced(v: Value) -> Work:
    across = v.op is reductions.pool and v.window[-1] > 1
    return {
        **_copied(v.args[0], sizes(v.args[0].shape)[-1] * 4),
        "shuffle": count(v.args[0]) * across,
    }


@NUMPY.of(resampling.resize, reductions.softmax, pr.overlap_add, pr.conv_transpose)
def _by_definition(_: Value) -> None:
    return None


@NUMPY.of(winograd.winograd_input, winograd.winograd_output)
def _transformed(v: Value) -> Work:
    tiled = v if v.op is winograd.winograd_input else v.args[0]
    return {
        "op": 20,
        "transform": nbytes(tiled),
        "run": count(tiled) / max(sizes(tiled.shape)[-1], 1) / 2,
    }


def _product(batch: float, m: float, k: int, n: int) -> Work:
    """BLAS packs both operands on each call, and computes whole tiles."""
    return {
        "op": batch,
        "multiply": batch * (m + -m % 4 * (m > 1)) * k * (n + -n % 8 * (n > 1)),
        "left element": batch * m * k,
        "right element": batch * k * n,
        "result element": batch * m * n,
    }


@NUMPY.of(pr.matmul)
def _matmul(v: Value) -> Work:
    *batch, m, k = sizes(v.args[0].shape)
    return {
        **_product(math.prod(batch), m, k, sizes(v.shape)[-1]),
        "weight": weights(v.args[1]),
    }


@NUMPY.of(pr.conv)
def _conv(v: Value) -> Work:
    (n, h, w, f), (_, kh, kw, c) = sizes(v.shape), sizes(v.args[1].shape)
    pixels, depth, item = n * h * w, kh * kw * c, v.element.dtype.itemsize
    padded = 2 * nbytes(v.args[0]) * (v.window.padding != pr.NO_PADDING)
    rest = {**passing(padded + nbytes(v)), "op": 12, "weight": weights(v.args[1])}
    if (kh, kw) == (1, 1):
        return _sum(rest, _product(1, pixels, c, f))
    stride = v.window.strides[0]
    if stride < kh and w >= min(4 * f, 96):  # by strips, a row at a time
        rows, share = w, stride / kh
    else:
        rows, share = (
            min(pixels, max(GEMM_ROWS, BLOCK_BYTES // max(depth * item, 1))),
            1,
        )
    copies = {"patch": share * pixels * depth * item, "run": share * pixels * kh / 2}
    return _sum(rest, copies, _product(pixels / max(rows, 1), rows, depth, f))


@NUMPY.of(pr.depthwise_conv)
def _depthwise(v: Value) -> Work:
    return {**passing(2 * traffic(v)), "op": 20, "vector": 3 * multiplications(v)}


@NUMPY.of(pr.grouped_conv)
def _grouped(v: Value) -> Work:
    """For each group, a copy of its patches and one product."""
    (n, h, w, f), (_, kh, kw, c) = sizes(v.shape), sizes(v.args[1].shape)
    groups, runs = pr.group_count(*v.args[:2]), n * h * w * kh * kw
    padded = 2 * nbytes(v.args[0]) * (v.window.padding != pr.NO_PADDING)
    copies = {
        "patch": groups * runs * c * v.element.dtype.itemsize,
        "run": groups * runs / 2,
    }
    rest = {
        **passing(padded + nbytes(v)),
        "op": 4 * groups,
        "weight": weights(v.args[1]),
    }
    return _sum(rest, copies, _product(groups, n * h * w, kh * kw * c, f // groups))
