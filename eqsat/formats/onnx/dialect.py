"""How each term is spelled in standard ops that mean the same in every opset from 11."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eqsat.errors import Unsupported, require
from eqsat.extract.dialect import Dialect
from eqsat.formats.onnx import (  # noqa: F401
    branches,
    resizing,
    winograd,
)
from eqsat.formats.onnx.emitter import SPELLINGS, Emitter
from eqsat.formats.onnx.ops import TO_NCHW, TO_NHWC, as_planar, planar, prelu
from eqsat.ir.graph import kept
from eqsat.ir.sizes import is_static, product, static
from eqsat.ir.types import F32
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops.constants import is_zero, splat_of
from eqsat.ops.reductions import pool

_END = (1 << 63) - 1
_MAX_INDICES = 1 << 20


#: The ops that are one node on their operands.
PLAIN: dict[Op[...], str] = {
    ew.add: "Add",
    ew.sub: "Sub",
    ew.mul: "Mul",
    ew.div: "Div",
    ew.maximum: "Max",
    ew.minimum: "Min",
    ew.negate: "Neg",
    ew.absolute: "Abs",
    ew.sqrt: "Sqrt",
    ew.exp: "Exp",
    ew.log: "Log",
    ew.tanh: "Tanh",
    ew.erf: "Erf",
    ew.sigmoid: "Sigmoid",
    ew.floor: "Floor",
    ew.ceil: "Ceil",
    ew.round_even: "Round",
    pr.matmul: "MatMul",
}


@SPELLINGS.of(*PLAIN)
def _plain(e: Emitter, v: Value) -> str:
    if v.op is ew.maximum:
        for x, bound in (v.args, v.args[::-1]):
            if x.shape == v.shape and is_zero(bound):
                return e("Relu", x)
    return e(PLAIN[v.op], *v.args)


@SPELLINGS.of(ew.clamp)
def _clip(e: Emitter, v: Value) -> str:
    x, *bounds = v.args
    require(all(b.type.size == 1 for b in bounds), "a bound varies")
    return e(
        "Clip",
        x,
        *(mv.reshape(b, ()) if b.is_constant else e("Reshape", b, []) for b in bounds),
    )


@SPELLINGS.of(prelu)
def _prelu(e: Emitter, v: Value) -> str:
    x, slope = v.args
    if (alpha := splat_of(slope)) is not None:
        return e("LeakyRelu", x, alpha=alpha)
    return e("PRelu", x, slope)


@SPELLINGS.of(mv.transpose)
def _transpose(e: Emitter, v: Value) -> str:
    [x], moved = v.args, [i for i, axis in enumerate(v.perm) if i != axis]
    keeps_ends = moved and moved[0] > 1 and moved[-1] < v.rank - 1
    if keeps_ends and is_static(v.shape[1:]) and 0 not in v.shape:
        # The runtime would join it to a transpose before a reshape, and then move single
        # elements. It does not if the reshape merges axes.
        k = moved[0] - 1
        rows = e.reshaped(x, (product(x.shape[: k + 1]), *x.shape[k + 1 :]))
        swapped = e("Transpose", rows, perm=[axis - k for axis in v.perm[k:]])
        return e.reshaped(swapped, v.shape)
    return e("Transpose", x, perm=v.perm)


@SPELLINGS.of(mv.reshape)
def _reshape(e: Emitter, v: Value) -> str:
    [x] = v.args
    dynamic = sum(not is_static([n]) for n in v.shape)
    if dynamic < 2 or [n for n in x.shape if n != 1] != [n for n in v.shape if n != 1]:
        return e.reshaped(x, v.shape)
    found: Any = x
    for op_type, shape in (("Squeeze", x.shape), ("Unsqueeze", v.shape)):
        if axes := [i for i, n in enumerate(shape) if n == 1]:
            newer = e.opset >= 13
            found = e(op_type, found, axes) if newer else e(op_type, found, axes=axes)
    return str(found)


@SPELLINGS.of(mv.broadcast)
def _expand(e: Emitter, v: Value) -> str:
    [x] = v.args
    sizes = [1 if n == m else m for n, m in zip(x.shape, v.shape, strict=True)]
    return e("Expand", x, static(sizes))


@SPELLINGS.of(mv.slice_)
def _slice(e: Emitter, v: Value) -> str:
    [x], rows = v.args, []
    spans = zip(x.shape, v.starts, v.shape, mv.steps_of(v), strict=True)
    for axis, (n, start, size, step) in enumerate(spans):
        if (start, size, step) != (0, n, 1):
            end = start + (size - 1) * step + 1 if size != 0 else start
            if not is_static([end]):  # it must be a fixed way from the far end
                end = int(end - n) or _END
            rows.append(static([start, end, axis, step]))
    return e("Slice", x, *zip(*rows, strict=True))


@SPELLINGS.of(mv.reverse)
def _reverse(e: Emitter, v: Value) -> str:
    return e("Slice", *v.args, [-1], [-_END], [v.axis], [-1])


@SPELLINGS.of(mv.pad)
def _pad(e: Emitter, v: Value) -> str:
    require(not v.interior, "it pads between elements")
    require(0 not in v.args[0].shape, "it is empty")
    return e("Pad", v.args[0], static([*v.low, *v.high]), v.args[1])


@SPELLINGS.of(mv.concat)
def _concat(e: Emitter, v: Value) -> str:
    return e("Concat", *v.args, axis=v.axis)


@SPELLINGS.of(mv.take)
def _gather(e: Emitter, v: Value) -> str:
    return e("Gather", *v.args, v.indices, axis=v.axis)


def whole_ends(v: Value) -> tuple[int, int]:
    """Whether a view takes the first axis as it is, and whether the last: 1 or 0."""
    [x], results = v.args, v.indexing.results

    def is_whole(axis: int, loop: int) -> int:
        readers = [r for r in results if loop in r.linear]
        same = results[axis].linear == {loop: 1} and not results[axis].offset
        return int(same and len(readers) == 1 and x.shape[axis] == v.shape[loop])

    return (
        (is_whole(0, 0), is_whole(-1, v.rank - 1))
        if min(x.rank, v.rank) > 2
        else (0, 0)
    )


@SPELLINGS.of(mv.view)
def _view(e: Emitter, v: Value) -> str:
    [x], (first, last) = v.args, whole_ends(v)
    axes, loops = range(first, x.rank - last), range(first, v.rank - last)
    sizes, counts = (
        static([x.shape[i] for i in axes]),
        static([v.shape[i] for i in loops]),
    )
    require(math.prod(counts) <= _MAX_INDICES, "its table of positions is too large")
    grid, index = np.indices(counts, sparse=True), np.zeros(counts, np.int64)
    for axis, size in zip(axes, sizes, strict=True):
        result = v.indexing.results[axis]
        steps = (k * grid[loop - first] for loop, k in result.linear.items())
        index = index * size + result.offset + sum(steps)
    rows = (*x.shape[:first], math.prod(sizes), *x.shape[x.rank - last :])
    return e("Gather", e.reshaped(x, rows), index, axis=first)


def _pads_within(x: Value, v: Value) -> bool:
    """Whether x is a padding that the maximum v can do itself."""
    if x.op is not mv.pad or x.interior or not is_static(x.low + x.high):
        return False
    narrow = all(max(a, b) < k for a, b, k in zip(x.low, x.high, v.window, strict=True))
    return narrow and max(v.dilations) == 1 and splat_of(x.args[1]) == -np.inf


@SPELLINGS.of(pool)
def _max_pool(e: Emitter, v: Value) -> str:
    require(v.combine is ew.maximum and v.rank == 4, "it is no maximum over an image")
    require(v.window[:2] == v.strides[:2] == (1, 1), "it pools the batch or channels")
    geometry = {"strides": v.strides[2:], "dilations": v.dilations[2:]}
    [x] = v.args
    if _pads_within(x, v) and not any(x.low[:2] + x.high[:2]):
        x, geometry["pads"] = x.args[0], x.low[2:] + x.high[2:]
    return e("MaxPool", x, kernel_shape=v.window[2:], **geometry)


@SPELLINGS.of(planar)
def _convolution(e: Emitter, v: Value) -> str:
    x, w = v.args[:2]
    strides, dilations, padding = (part[4 - v.rank :] for part in v.window)
    low, high = zip(*padding, strict=True)
    own: dict[str, Any]
    if v.label == "Conv":
        own = {"pads": [*low, *high], "group": int(x.shape[1]) // int(w.shape[1])}
    else:
        crops = [max(-n, 0) for n in (*low, *high)]
        own = {"pads": crops, "output_padding": [max(n, 0) for n in high]}
    own |= {"strides": strides, "dilations": dilations}
    return e(v.label, *v.args, kernel_shape=static(w.shape[2:]), **own)


def lower(v: Value) -> Value:
    if v.op is kept:
        return v
    # Which other types an op takes differs by opset, and again by runtime.
    require(all(x.element is F32 for x in (v, *v.args)), "it is not in f32")
    if v.op in (*pr.CONVOLUTIONS, pr.conv_transpose):
        return as_planar(v)
    if v.op is pool and v.rank == 4 and (v.window[1], v.strides[1]) != (1, 1):
        require(v.window[::3] == v.strides[::3] == (1, 1), "it pools the channels")
        geometry = ([part[i] for i in TO_NCHW] for part in v.attrs[1:])
        [x] = v.args
        image = mv.transpose(x, TO_NCHW)
        if _pads_within(x, v):
            low, high = ([side[i] for i in TO_NCHW] for side in (x.low, x.high))
            image = mv.pad(mv.transpose(x.args[0], TO_NCHW), x.args[1], low, high)
        planes = pool(image, v.combine, *geometry)
        return mv.transpose(planes, TO_NHWC)
    if v.op not in SPELLINGS:
        raise Unsupported(f"ONNX has no {v.op.name}")
    SPELLINGS[v.op](Emitter(), v)
    return v


def mend(v: Value) -> Value:
    """Join the transposes that lowering has put side by side."""
    if v.op is mv.transpose and v.args[0].op is mv.transpose:
        inner = v.args[0]
        joined = mv.transpose(inner.args[0], [inner.perm[i] for i in v.perm])
        return v if joined.op is mv.reshape and not is_static(v.shape) else joined
    return v


ONNX = Dialect("onnx", lower, mend=mend, schedule=branches.deferred)
