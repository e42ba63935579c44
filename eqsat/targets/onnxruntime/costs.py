"""What each op costs on ONNX Runtime, with its own optimizations on.

It runs a chain of convolutions in a blocked layout (NCHWc), and fuses each one's
activation and residual into it. Here such a chain is `planar` ops with nothing between
them, and the copies into and out of the blocked layout are the transposes at its ends.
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
from eqsat.ops.reductions import pool
from eqsat.ops.winograd import winograd_input, winograd_output

#: The seconds for each unit of work, on one thread of a CPU with AVX-512. With narrower
#: vectors a multiplication is dearer, so the forms that win here win there too.
RATES = {
    "op": 1.0e-6,
    "byte": 2.0e-11,
    "far byte": 1.5e-11,
    "run": 4.0e-9,  # of elements that are copied or computed in one loop
    "scalar": 6.0e-11,
    "transposed": 2.5e-10,
    "blocked multiply": 1.15e-11,
    "multiply": 1.9e-11,
    "weight byte": 7.0e-11,
    "packed": 4.0e-10,
    "branch": 3.0e-9,  # PRelu tests each element
    "tile point": 9.5e-10,  # an element of Winograd's tiles, through one transform
    "far tile point": 8.0e-10,
    "column": 6.0e-10,  # an element of im2col or col2im
}
#: The channels in a block of NCHWc, and the columns that a matmul computes at once.
_BLOCK = 16
#: With more points than this, a layer's tiles outgrow the cache of a core.
_NEAR_POINTS = 250_000
ONNXRUNTIME = Model()


def _blocks(n: int) -> int:
    return -(-n // _BLOCK) * _BLOCK


def _passes(size: float, runs: float = 0, ops: int = 1) -> dict[str, float]:
    far = ops * beyond_cache(size / ops)
    return {"op": ops, "byte": size, "far byte": far, "run": runs}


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


@ONNXRUNTIME.of(pr.depth_to_space)
def _shuffled(v: Value) -> Work:
    """The runtime joins it to the transposes around it, and then moves single elements."""
    return _passes(2 * nbytes(v), 2 * count(v))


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
    multiplies = count(a) * _blocks(columns)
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
        return work | {"multiply": count(w) * _blocks(int(pixels)), "column": columns}
    groups, pixels = channels // max(run, 1), count(v) / max(filters, 1)
    if groups == 1 and (run < _BLOCK or run % 4 == 0):
        inner = run if run < _BLOCK else _blocks(run)
    elif groups == filters == channels and channels % 4 == 0:
        inner = 4  # each product loads its own operand
    elif run % _BLOCK == filters // max(groups, 1) % _BLOCK == 0:
        inner = run
    else:
        patches = pixels * taps * channels * (taps > 1)
        return work | {
            "multiply": pixels * count(w),
            "column": patches,
            "packed": patches,
        }
    pixels *= 1 + 1 / max(sizes(v.shape)[-1], 1)  # the ends of a row take longer
    return work | {"blocked multiply": pixels * taps * inner * _blocks(filters)}


@ONNXRUNTIME.of(winograd_input, winograd_output)
def _transformed(v: Value) -> Work:
    """Gathers and small products, and an activation that a convolution would fuse."""
    tiles, image = (v, v.args[0]) if v.op is winograd_input else (v.args[0], v)
    points, channels = count(tiles), sizes(tiles.shape)[5]
    return {
        **_passes(
            2 * nbytes(image) * (image.shape[0] != 1), 2 * points / max(channels, 1), 30
        ),
        "tile point": points,
        "far tile point": max(points - _NEAR_POINTS, 0),
    }
