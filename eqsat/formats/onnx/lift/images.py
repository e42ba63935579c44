"""Convolutions and pools. The channels of an image are its second axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from eqsat.errors import require
from eqsat.formats.graph.images import convolved, convolved_back
from eqsat.formats.onnx.lift.call import LIFTS, Call, require_wide
from eqsat.formats.onnx.lift.whole import on_integers
from eqsat.formats.onnx.ops import planar
from eqsat.ir.sizes import Dim, is_static, larger, smaller, static
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import constant
from eqsat.ops.products import Window
from eqsat.ops.reductions import identity, pool, window_count


def _geometry(n: Call, x: Value, size: Sequence[int]) -> list[list[Any]]:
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
        totals = []
        for m, k, s in zip(x.shape[2:], size, strides, strict=True):
            is_sparse = n.is_compiled and (n.op_type, k, s) == ("Conv", 1, 2)
            totals.append(0 if is_sparse else k - 1 - (m - 1) % s)
            n.stays_if(not is_static(totals))
            require(is_sparse or k >= s or totals[-1] >= 0, "runtimes differ on it")
        halves = [[t // 2 for t in totals], [t - t // 2 for t in totals]]
        found[2:] = halves if mode == "SAME_UPPER" else halves[::-1]
    return found


def _padded(x: Value, fill: float, low: Sequence[Dim], high: Sequence[Dim]) -> Value:
    return mv.pad(x, constant(fill, x.element), [0, 0, *low], [0, 0, *high])


@LIFTS.of("Conv", "ConvTranspose")
def convolution(n: Call, x: Value, w: Value, bias: Value | None = None) -> Value:
    def by_filter(each: Value, rank: int) -> Value:
        return mv.along(each, 1, rank)

    if n.is_compiled and n.op_type == "Conv":
        bare = functools.partial(convolution, n)
        if found := on_integers(bare, x, w, range(1, w.rank), by_filter):
            return found + n.within(found, by_filter(bias, x.rank)) if bias else found
    require(x.rank == w.rank and x.rank in (3, 4, 5), "it has too many dimensions")
    require(0 not in w.shape and is_static(w.shape), "its filter is empty or dynamic")
    strides, dilations, low, high = _geometry(n, x, static(w.shape[2:]))
    groups, is_back = n("group", 1), n.op_type == "ConvTranspose"
    n.stays_if(x.rank == 5 or (is_back and groups > 1))
    channels = n.conditions.same(
        x.shape[1], w.shape[0] if is_back else groups * w.shape[1]
    )
    x = mv.assume(x, mv.replaced(x.shape, 1, channels))
    if is_back:
        is_stated = n("auto_pad", "NOTSET") in ("NOTSET", "VALID")
        extra = n("output_padding", [0] * len(high))
        fits = all(0 <= e < s for e, s in zip(extra, strides, strict=True))
        require(is_stated and fits, "its padding is implied, or too wide")
        high = [b - e for e, b in zip(extra, high, strict=True)]
    if not n.is_compiled:
        rows, sign = 4 - x.rank, -1 if is_back else 1
        sides = ((sign * a, sign * b) for a, b in zip(low, high, strict=True))
        window: list[Any] = [
            (*[1] * rows, *strides),
            (*[1] * rows, *dilations),
            (*[(0, 0)] * rows, *sides),
        ]
        return planar([x, w, *filter(None, [bias])], n.op_type, Window(*window))
    pixels = x.shape[2:]
    if is_back:
        found = convolved_back(x, w, bias, strides, dilations, low, high, groups)
    else:
        if not is_static([*low, *high]):
            x, low, high = _padded(x, 0, low, high), [0] * len(low), [0] * len(low)
        found = convolved(x, w, bias, strides, dilations, low, high)
    for size in (*pixels, *found.shape[2:]):
        n.expects(size, 1)
    return found


@LIFTS.of("MaxPool", "AveragePool")
def _pool(n: Call, x: Value) -> Value:
    size, rounds_up = n("kernel_shape"), n("ceil_mode", 0)
    strides, dilations, low, high = _geometry(n, x, size)
    is_same = n("auto_pad", "").startswith("SAME")
    n.stays_if(rounds_up)
    require(not (rounds_up and n("auto_pad", "NOTSET") != "NOTSET"), "runtimes differ")
    fits = is_same or all(p < k for p, k in zip(low + high, size * 2, strict=True))
    require(fits, "its padding is too wide")
    counts, beyond = [], []
    for m, k, s, gap, a, b in zip(
        x.shape[2:], size, strides, dilations, low, high, strict=True
    ):
        span = (k - 1) * gap + 1
        n.expects(m, larger(span - a - b, 1))
        count = window_count(m + a + b + (s - 1 if rounds_up else 0), k, s, gap)
        if rounds_up and s + b > span:  # no window starts past the image
            count = smaller(count, (m + a - 1) // s + 1)
        counts.append(count)
        beyond.append(larger((count - 1) * s + span - m - a, b) if rounds_up else b)
    is_padded = any(side != 0 for side in low + beyond)

    def pooled(
        t: Value, combine: Any, low: Sequence[Dim], high: Sequence[Dim]
    ) -> Value:
        padded = _padded(t, identity(combine, t.element), low, high)
        found = pool(padded, combine, *([1, 1, *p] for p in (size, strides, dilations)))
        return mv.slice_(found, [0] * t.rank, (*t.shape[:2], *counts))

    if max(dilations) > 1 and any(side != 0 for side in low):
        n.stays_if(True)
        for m, gap in zip(x.shape[2:], dilations, strict=True):
            n.expects(m, gap)  # or else a window may be all padding
    if n.op_type == "MaxPool":
        n.stays_if(x.element.bits == 16 or (max(dilations) > 1 and is_padded))
        n.unread.discard("storage_order")  # it is for the second result
        return pooled(x, ew.maximum, low, beyond)
    require_wide(x)
    total, counts_padding = pooled(x, ew.add, low, beyond), n("count_include_pad", 0)
    if not is_padded or (counts_padding and beyond == high):
        return total / math.prod(size)
    n.stays_if(not is_static(x.shape[2:]))
    image = x.shape[2:]
    if counts_padding:
        image = tuple(map(sum, zip(image, low, high, strict=True)))
        low, beyond = [0] * len(low), [a - b for a, b in zip(beyond, high, strict=True)]
    return total / pooled(mv.full((1, 1, *image), 1, x.element), ew.add, low, beyond)
