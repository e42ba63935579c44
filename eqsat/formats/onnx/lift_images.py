"""Lifting the ONNX ops that work on images, whose channels are their second axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eqsat.errors import require
from eqsat.formats.onnx.lift import (
    LIFTS,
    Attributes,
    axis_of,
    integers,
    mean,
    require_wide,
)
from eqsat.formats.onnx.ops import Pass, enlarged, planar
from eqsat.formats.onnx.resizing import coordinates, linear_pass
from eqsat.ir.sizes import is_static, static
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of
from eqsat.ops.products import Window
from eqsat.ops.reductions import pool
from eqsat.ops.resampling import MAX_POSITIONS


def _geometry(n: Attributes, x: Value, size: Sequence[int]) -> list[list[int]]:
    """For each axis of the image: the stride, the dilation, and the two paddings."""
    rank, mode = x.rank - 2, n("auto_pad", "NOTSET")
    strides, dilations = n("strides", [1] * rank), n("dilations", [1] * rank)
    pads = n("pads", [0] * 2 * rank)
    require(list(n("kernel_shape", size)) == list(size), "the filter has another size")
    require(mode == "NOTSET" or not any(pads), "it is padded in two ways")
    found = [strides, dilations, pads[:rank], pads[rank:]]
    require(all(len(part) == rank for part in (size, *found)), "the ranks differ")
    require(min(*size, *strides, *dilations) > 0 <= min(pads), "a size is out of range")
    if mode not in ("NOTSET", "VALID"):
        require(mode in ("SAME_UPPER", "SAME_LOWER"), "its padding is unknown")
        require(max(dilations) == 1, "runtimes differ on this padding")
        axes = zip(x.shape[2:], size, strides, strict=True)
        totals = [k - 1 - (int(m - 1) % s if s > 1 else 0) for m, k, s in axes]
        require(min(totals) >= 0, "runtimes differ on this padding")
        halves = [[t // 2 for t in totals], [t - t // 2 for t in totals]]
        found[2:] = halves if mode == "SAME_UPPER" else halves[::-1]
    return found


@LIFTS.of("Conv", "ConvTranspose")
def _convolution(n: Attributes, x: Value, w: Value, bias: Value | None = None) -> Value:
    require(x.rank == w.rank and x.rank in (3, 4), "it is not in one or two dimensions")
    require(0 not in w.shape and is_static(w.shape), "its filter is empty or dynamic")
    strides, dilations, low, high = _geometry(n, x, static(w.shape[2:]))
    if n.op_type == "Conv":
        require(x.shape[1] == n("group", 1) * w.shape[1], "the channels differ")
    else:
        require(n("group", 1) == 1, "it has groups")
        require(
            n("auto_pad", "NOTSET") in ("NOTSET", "VALID"), "its padding is implied"
        )
        extra = n("output_padding", [0] * len(high))
        require(
            all(0 <= e < s for e, s in zip(extra, strides, strict=True)), "too wide"
        )
        low, high = [-a for a in low], [e - b for e, b in zip(extra, high, strict=True)]
    rows = 4 - x.rank
    parts: list[Any] = [
        (*[1] * rows, *strides),
        (*[1] * rows, *dilations),
        (*[(0, 0)] * rows, *zip(low, high, strict=True)),
    ]
    return planar([x, w, *filter(None, [bias])], n.op_type, Window(*parts))


@LIFTS.of("MaxPool", "AveragePool")
def _pool(n: Attributes, x: Value) -> Value:
    require_wide(x)
    size = n("kernel_shape")
    strides, dilations, low, high = _geometry(n, x, size)
    require(not n("ceil_mode", 0), "its last window may be cut short")
    require(
        max(*low, *high) < min(size) or max(size) == 1 > max(*low, *high), "too wide"
    )
    geometry = [1, 1, *size], [1, 1, *strides], [1, 1, *dilations]
    sides = [0, 0, *low], [0, 0, *high]
    if n.op_type == "MaxPool":
        n.unread.discard("storage_order")  # it is for the second result
        require(
            max(dilations) == 1 or not any(low + high), "a window may be all padding"
        )
        return pool(mv.pad_or_crop(x, -np.inf, *sides), ew.maximum, *geometry)
    total = pool(mv.pad_or_crop(x, 0, *sides), ew.add, *geometry)
    if n("count_include_pad", 0) or not any(low + high):
        return ew.div(total, int(np.prod(size)))
    ones = mv.full((1, 1, *static(x.shape[2:])), 1, x.element)
    return ew.div(total, pool(mv.pad_or_crop(ones, 0, *sides), ew.add, *geometry))


@LIFTS.of("GlobalAveragePool")
def _global_mean(n: Attributes, x: Value) -> Value:
    require(x.rank > 2, "it is no image")
    return mean(x, range(2, x.rank))


@LIFTS.of("BatchNormalization")
def _batch_norm(n: Attributes, x: Value, *statistics: Value) -> Value:
    require_wide(x)
    require(x.rank > 1 and not n("training_mode", 0), "it is training")
    n.unread.discard("momentum")
    require(all(v.shape == x.shape[1:2] for v in statistics), "the channels differ")
    scale, bias, centre, variance = (mv.along(v, 1, x.rank) for v in statistics)
    factor = ew.div(scale, ew.sqrt(ew.add(variance, n("epsilon", 1e-5))))
    return ew.add(ew.mul(ew.sub(x, centre), factor), bias)


@LIFTS.of("DepthToSpace")
def _depth_to_space(n: Attributes, x: Value) -> Value:
    (batch, c, h, w), k, mode = x.shape, n("blocksize"), n("mode", "DCR")
    require(mode in ("DCR", "CRD") and k > 0, "its mode is unknown")
    require(int(c) % (k * k) == 0, "the channels are not whole blocks")
    c //= k * k
    if mode == "DCR":
        y = mv.transpose(mv.reshape(x, (batch, k, k, c, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        y = mv.transpose(mv.reshape(x, (batch, c, k, k, h, w)), (0, 1, 4, 2, 5, 3))
    return mv.reshape(y, (batch, c, h * k, w * k))


_NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


@LIFTS.of("Resize")
def _resize(
    n: Attributes,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> Value:
    require_wide(x)
    require(n("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the ratio")
    require(not (n("antialias", 0) or n("exclude_outside", 0)), "it filters")
    n.unread -= {"cubic_coeff_a", "extrapolation_value"}  # for modes that are declined
    mode, rounding = n("mode", "nearest"), n("nearest_mode", "round_prefer_floor")
    require(
        mode in ("nearest", "linear") and rounding in _NEAREST, "its mode is unknown"
    )
    transform = n("coordinate_transformation_mode", "half_pixel")
    require(transform != "tf_crop_and_resize", "it crops")
    axes = [axis_of(axis, x.rank) for axis in n("axes", range(x.rank))]
    require(len(set(axes)) == len(axes), "an axis is named twice")
    wanted: list[Any]
    if sizes and sizes.type.size != 0:
        wanted = integers(sizes)
    else:
        assert scales
        factors = array_of(scales).tolist()
        require(all(f.is_integer() for f in factors), "a scale is not whole")
        wanted = [x.shape[i] * int(f) for i, f in zip(axes, factors, strict=True)]
    passes: list[Pass] = []
    for axis, new in zip(axes, wanted, strict=True):
        if new == x.shape[axis]:
            continue
        old = int(x.shape[axis])
        require(0 < old < new <= MAX_POSITIONS, "it shrinks an axis, or is too long")
        if mode == "nearest":
            at, rough = (
                coordinates(transform, old, new, t) for t in (np.float64, np.float32)
            )
            picks = _NEAREST[rounding](at)
            require(
                np.all(picks == _NEAREST[rounding](rough)), "rounding picks a pixel"
            )
            passes.append((axis, tuple(np.clip(picks, 0, old - 1).astype(int)), (), ()))
        else:
            passes.append(linear_pass(transform, axis, old, new))
    return enlarged(x, n.op_type, passes) if passes else x
