"""Ops that slide a window over a vector of channels: depthwise or grouped filters, pooling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from eqsat.errors import require
from eqsat.extract.work import sizes
from eqsat.ir.sizes import product, static
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.movement import transpose
from eqsat.targets.cpu.kernels.code import Vector
from eqsat.targets.cpu.kernels.epilogue import Output, lanes_for
from eqsat.targets.cpu.kernels.layouts import placed
from eqsat.targets.cpu.kernels.loops import Number
from eqsat.targets.cpu.machine import machine

#: A row of a window is written out, so this bounds the code.
_WIDEST = 32
#: Adds a pixel to a total, given the pixel's place in the window and the channel.
Add = Callable[[Vector, Vector, Sequence[Number]], Vector]


def _slide(
    out: Output, x: Value, geometry: Sequence[Sequence[int]], start: float, *adds: Add
) -> Value:
    """A workgroup makes one row of the image, some neighbouring pixels at a time."""
    code, (n, h, w, channels) = out.code, out.group.root.shape
    (kh, kw), (sh, sw), (dh, dw) = geometry
    require(kw <= _WIDEST, "the window is too wide")
    image, [width] = placed(x, lambda at: at.runs(code.lanes)), sizes([w])
    counts = range(1, min(width, machine().registers // 2 - 2) + 1)
    count = min(counts, key=lambda c: -(-width // c) * (max(c, 4) + 2))
    batch, row = code.digits(code.workgroup, [n, h])
    for first in code.range(code.size(w), step=count):
        pixels = code.spread(first, count, w)
        for vector in code.range(int(channels), step=code.lanes):
            [c] = code.spread(vector, 1, channels, code.lanes)
            totals = [code.splat(start)] * count
            for i in code.range(kh, carried=totals):
                # Pixel by pixel, so that each is loaded once and soon done with.
                taps = (
                    (p * sw + j * dw, p, j) for p in range(count) for j in range(kw)
                )
                for add, (_, p, j) in itertools.product(adds, sorted(taps)):
                    at = [batch, row * sh + i * dh, pixels[p] * sw + j * dw, c]
                    totals[p] = add(totals[p], image.load(code, at), [i, j, c])
            for pixel, total in zip(pixels, totals, strict=True):
                out.store(total, [batch, row, pixel, c])
    return out.finished("window", product([n, h]))


def depthwise(out: Output, x: Value, w: Value, _: Value) -> Value:
    """It has no padding and no bias."""
    code, window = out.code, out.group.root.window
    weights = placed(w, lambda at: at.runs(code.lanes))
    geometry = static(w.shape[:2]), window.strides, window.dilations
    return _slide(
        out, x, geometry, 0, lambda t, p, at: code.fma(p, weights.load(code, at), t)
    )


def has_narrow_groups(v: Value) -> bool:
    """Whether each vector of a grouped convolution's filters reads just its own channels."""
    (x, w, _), lanes = v.args, lanes_for(v.shape[3])
    run = int(w.shape[3])
    return x.shape[3] == w.shape[0] and run < lanes and not lanes % run


def grouped(out: Output, x: Value, w: Value, _: Value) -> Value:
    """It has narrow groups, no padding and no bias.

    A lane reads each channel of its own group in turn, so nothing is multiplied by zero.
    """
    code, window, run = out.code, out.group.root.window, int(w.shape[3])
    weights = placed(transpose(w, (1, 2, 3, 0)), lambda at: at.runs(code.lanes))

    def add(k: int, total: Vector, pixel: Vector, at: Sequence[Number]) -> Vector:
        (i, j, c), lanes = at, [n - n % run + k for n in range(code.lanes)]
        weight = weights.load(code, [i, j, k, c])
        return code.fma(code.shuffled(pixel, lanes), weight, total)

    geometry = static(w.shape[1:3]), window.strides, window.dilations
    return _slide(out, x, geometry, 0, *(functools.partial(add, k) for k in range(run)))


def pool(out: Output, x: Value) -> Value:
    v = out.group.root
    require(v.rank == 4 and v.combine in (ew.add, ew.maximum), "it is no usual pooling")
    require(
        (*v.window[::3], *v.strides[::3]) == (1,) * 4, "its channels do not come last"
    )
    geometry = [each[1:3] for each in (v.window, v.strides, v.dilations)]
    name, start = ("addf", 0) if v.combine is ew.add else ("maximumf", -math.inf)
    return _slide(
        out, x, geometry, start, lambda t, p, _: out.code.apply(f"arith.{name}", t, p)
    )
