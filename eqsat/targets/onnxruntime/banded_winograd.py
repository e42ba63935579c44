"""Winograd's F(4, 3) on a large image, a band at a time.

The tiles of the whole image would pass through memory at each step. Those of a band stay
in the cache from the first step to the last, but each band packs the filters again.
"""

from __future__ import annotations

import math

import numpy as np

from eqsat.errors import require
from eqsat.extract.work import sizes
from eqsat.formats.onnx.emitter import SPELLINGS, Emitter
from eqsat.formats.onnx.winograd import (
    as_image,
    as_pixels,
    picked,
    tile_positions,
    times,
)
from eqsat.ir.sizes import is_static, static
from eqsat.ir.types import F32, Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops.constants import is_zero
from eqsat.ops.movement import broadcast, broadcast_shape, reshape
from eqsat.ops.products import Padding
from eqsat.ops.sampling import Arguments, Source
from eqsat.ops.winograd import F_4_3, by_tiles
from eqsat.targets.onnxruntime.pooled import halved

TILES = F_4_3, F_4_3
POINTS = F_4_3.alpha**2
#: The elements that fill half of a core's cache. A step reads so many, and writes as many.
_BAND_ELEMENTS = 1 << 17
#: With fewer rows than this, a product takes less time than packing its filters.
_FEWEST_TILES = 24
#: Each band is some twenty nodes, which the runtime takes time to load.
_MOST_BANDS = 256


@op
def banded_winograd(x: Value, u: Value, bias: Value, padding: Padding) -> Type:
    """A 3x3 `conv`, whose filters have been transformed."""
    require(x.rank == u.rank == bias.rank == 4, "wrong shapes")
    require(x.element is u.element is bias.element is F32, "it is not in f32")
    require(is_static(x.shape[1:]), "the image has a dynamic size")
    require(u.shape[:3] == (6, 6, x.shape[3]), "the filters do not fit")
    spans = (k + sum(sides) - 2 for k, sides in zip(x.shape[1:3], padding, strict=True))
    shape = (x.shape[0], *spans, u.shape[3])
    require(broadcast_shape([shape, bias.shape]) == shape, "the bias does not fit")
    return x.type.with_shape(shape)


banded_winograd.declare(Trait.SUMS | Trait.PRODUCT)


@banded_winograd.define
def _(x: Value, u: Value, bias: Value, padding: Padding) -> Value:
    return by_tiles(x, u, bias, TILES, padding)


@banded_winograd.sample
def _(s: Source, x: Value | None, *_: Value | None) -> Arguments:
    x = x or s.input([s.size(), 2 + s.size(), 2 + s.size(), s.size()], F32)
    require(x.rank == 4, "it is no image")
    u = s.operand((6, 6, int(x.shape[3]), filters := s.size()), x.element)
    padding = tuple((s.below(3), s.below(3)) for _ in range(2))
    return x, u, s.operand((1, 1, 1, filters), x.element), padding


def _pooled(x: Value, u: Value, bias: Value, padding: Padding) -> Value:
    return halved(banded_winograd(x, u, bias, padding))


@op
def pooled_bands(x: Value, u: Value, bias: Value, padding: Padding) -> Type:
    """The largest of each 2x2 pixels of `banded_winograd`, which are never written out."""
    return _pooled(x, u, bias, padding).type


pooled_bands.declare(Trait.SUMS | Trait.PRODUCT)
pooled_bands.define(_pooled)


def bands(v: Value) -> tuple[list[range], list[range]]:
    """The rows and the columns of tiles that make up each band. A wide band is cut."""
    (x, u, _), step = v.args, 2 if v.op is pooled_bands else 4
    down, across = (-(-k // step) for k in static(v.shape[1:3]))
    batch, channels = max(sizes(x.shape)[0], 1), max(static(u.shape[2:]))
    fitting = max(_BAND_ELEMENTS // (POINTS * channels), _FEWEST_TILES) / batch
    tiles = max(fitting, down * across / _MOST_BANDS, 1)
    width = math.ceil(across / max(round(across / tiles), 1))
    height = max(round(tiles / across), 1)
    return (
        [range(i, min(i + height, down)) for i in range(0, down, height)],
        [range(i, min(i + width, across)) for i in range(0, across, width)],
    )


def _window(e: Emitter, v: Value, rows: range, columns: range) -> str:
    """The pixels that these tiles read, with zeros where they lie outside the image."""
    x, low, high = v.args[0], [], []
    for tiles, size, (before, _) in zip(
        (rows, columns), static(x.shape[1:3]), v.padding, strict=True
    ):
        first, last = 4 * tiles.start - before, 4 * tiles.stop + 2 - before
        require(first < size and last > 0, "a band holds only padding")
        low.append(-first)
        high.append(last - size)
    return e("Pad", x, [0, *low, 0, 0, *high, 0])  # which crops, where it is negative


def _band(e: Emitter, v: Value, rows: range, columns: range) -> str:
    (x, u, bias), is_pooled = v.args, v.op is pooled_bands
    n, (c, f), down, across = x.shape[0], u.shape[2:], len(rows), len(columns)
    h, w = 4 * down + 2, 4 * across + 2
    lines = as_pixels(e, _window(e, v, rows, columns), n)
    if down > 1:
        overlapping = tile_positions(F_4_3, down).ravel()
        lines = e("Gather", e.reshaped(lines, (h, w * n * c)), overlapping)
    half = e.reshaped(times(e, F_4_3.bt, lines), (6 * down * w, n * c))
    starts = np.arange(6 * down).reshape(6, 1, down, 1) * w
    index = starts + tile_positions(F_4_3, across)[:, None, :]
    tiles = times(e, F_4_3.bt, e("Gather", half, index.ravel()), 6)
    flat = e.reshaped(tiles, (POINTS, down * across * n, c))
    products = e("MatMul", flat, reshape(u, (POINTS, c, f)))
    results = times(e, F_4_3.at, times(e, F_4_3.at, products), 4)
    step = 2 if is_pooled else 4
    size = [
        min(step * len(each), k - step * each.start)
        for each, k in zip((rows, columns), static(v.shape[1:3]), strict=True)
    ]
    pixels = picked(e, results, (4, 4, down, across, n * f), size, is_pooled)
    image = as_image(e, pixels, (n, *size, f))
    if is_zero(bias):
        return image
    # The runtime calls its loop anew each time that an operand repeats.
    return e("Add", image, broadcast(bias, (bias.shape[0], 1, size[1], f)))


@SPELLINGS.of(banded_winograd, pooled_bands)
def _spelled(e: Emitter, v: Value) -> str:
    def joined(parts: list[str], axis: int) -> str:
        return e("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

    down, across = bands(v)
    return joined([joined([_band(e, v, r, c) for c in across], 2) for r in down], 1)
