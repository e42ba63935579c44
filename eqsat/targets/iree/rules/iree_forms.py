"""The same work in the shapes that IREE vectorizes, and does not copy."""

from __future__ import annotations

import math
from collections.abc import Sequence

from eqsat.egraph.rule import rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.sizes import is_static, static
from eqsat.ir.types import F32
from eqsat.ir.value import Op, Value
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops.reductions import reduce
from eqsat.ops.sampling import Source
from eqsat.ops.winograd import F_1_1, TILES, Tiles, winograd_input, winograd_output
from eqsat.targets.iree import ops as own

x, w, bias, window, zero_points = variables("x w bias window zero_points")
combine, axes, strides, padding, tiles = variables("combine axes strides padding tiles")
_CONV = pr.conv(x, w, bias, window, zero_points)
#: A generic's body, or a function's ops, grow with these. They bound the compile time.
_MOST_TAPS, _MOST_GROUPS = 64, 64


@rule(_CONV)
def iree_stride_first(
    x: Value, w: Value, bias: Value, window: pr.Window, zero_points: pr.Pair
) -> Value:
    """A 1x1 convolution with a stride is one without, of the pixels that it reads."""
    require(w.shape[1:3] == (1, 1) != window.strides, "it is not 1x1 with a stride")
    shape = pr.conv(x, w, bias, window, zero_points).shape
    require(0 not in shape, "it is empty")
    image = pr.pad_image(x, window.padding, zero_points[0])
    pixels = mv.slice_(
        image, [0] * 4, (*shape[:3], x.shape[3]), (1, *window.strides, 1)
    )
    return pr.conv(pixels, w, bias, pr.Window(), zero_points)


@rule(_CONV, late=True)
def iree_whole_tiles(
    x: Value, w: Value, bias: Value, window: pr.Window, zero_points: pr.Pair
) -> Value:
    """A convolution is a slice of one whose width or filters fill whole vectors."""
    require(w.shape[1:3] != (1, 1), "it is a matmul")
    require(w.is_constant and bias.shape[2] == 1, "the weights or the bias vary")
    shape = pr.conv(x, w, bias, window, zero_points).shape
    require(0 not in shape, "it is empty")
    width, filters = static(shape[2:])
    # A loop that one tile covers, or that a large tile divides, is left as it is.
    wider = -width % 8 * (own.divisor(width, 8) < min(width, 6))
    more = -filters % 16 * (filters % 16 not in (8, 12) and filters > 2)
    require(wider or more, "it fills them already")
    rows, (left, right) = window.padding
    window = window._replace(padding=(rows, (left, right + wider * window.strides[1])))
    w = mv.pad_or_crop(w, 0, [0] * 4, [more, 0, 0, 0])
    bias = mv.pad_or_crop(bias, 0, [0] * 4, [0, 0, 0, more * (bias.shape[3] != 1)])
    return mv.slice_(own.padded_conv(x, w, bias, window, zero_points), [0] * 4, shape)


@rule(pr.grouped_conv(x, w, bias, window, zero_points), error=2, late=True)
def iree_by_groups(
    x: Value, w: Value, bias: Value, window: pr.Window, zero_points: pr.Pair
) -> Value:
    """A grouped convolution is a plain one for each group."""
    require(pr.group_count(x, w) <= _MOST_GROUPS, "it has too many groups")
    require(w.is_constant and is_static(x.shape), "it would be cut at run time")
    require(bias.element is F32 and 0 not in x.shape, "it is no sum in f32")
    return own.conv_by_groups(x, w, bias, window, zero_points)


@rule(pr.matmul(x, w), error=2)
def iree_unpacked(x: Value, w: Value) -> Value:
    """A matmul reads its operands where they lie, and data tiling does not pack them."""
    require(w.is_constant and x.element is F32, "the weights are no constant of f32")
    require(is_static(x.shape) and 0 not in x.shape, "its size is dynamic or 0")
    batches = own.batch_axes(x)
    whole = math.prod(static(x.shape[:-1])) % math.prod(batches) == 0
    require(whole and batches[0] > 1, "its rows do not divide into two batch axes")
    return own.unpacked_matmul(x, w)


@rule(reduce(x, combine, axes), error=2)
def iree_one_axis(x: Value, combine: Op[...], axes: Sequence[int]) -> Value:
    """A reduction over several leading axes takes one of them first."""
    require(len(axes) > 1 and axes[-1] < x.rank - 1, "it is not over leading axes")
    require(x.element.bits >= 32, "each step would round")
    return reduce(reduce(x, combine, axes[:1]), combine, axes[1:])


def _columns(s: Source) -> Value:
    return s.input([1 + s.below(3) for _ in range(6)])


def _overlaps(s: Source) -> Value:
    rows, columns = ((s.below(3) - 1, s.below(3) - 1) for _ in range(2))
    return pr.overlap_add(
        _columns(s), (1 + s.below(3), 1 + s.below(3)), (rows, columns)
    )


@sampled_by(_overlaps)
@rule(pr.overlap_add(x, strides, padding), name="iree-gather-overlaps", error=2)
def gather_overlaps(x: Value, strides: pr.Pair, padding: pr.Padding) -> Value:
    """Each pixel of col2im is a sum of gathers. IREE would copy every shifted slice."""
    taps = math.prod(static(x.shape[3:])[:2])
    require(taps <= _MOST_TAPS * math.prod(strides), "its body would be too long")
    require(0 not in x.shape, "it is empty")
    return own.gathered_overlap_add(x, strides, padding)


@sampled_by(lambda s: pr.depth_to_space(_columns(s)))
@rule(pr.depth_to_space(x), name="iree-gather-overlaps")
def gather_phases(x: Value) -> Value:
    require(0 not in x.shape, "it is empty")
    rows, columns, _ = static(x.shape[3:])
    return own.gathered_overlap_add(x, (rows, columns), pr.NO_PADDING)


def _tiled(s: Source) -> Value:
    tile = s.pick(TILES)
    pair = s.pick([(tile, tile), (tile, F_1_1), (F_1_1, tile)])
    size = [t.m * (1 + s.below(2)) + t.r - 1 for t in pair]
    require(s.element.is_float, "it is not on floats")
    return winograd_input(s.input([1 + s.below(2), *size, s.size()]), pair)


def _untiled(s: Source) -> Value:
    tiled = _tiled(s)
    shift = s.operand([1, 1, 1, int(tiled.shape[5])], tiled.element)
    return winograd_output(s.input(static(tiled.shape)), shift, tiled.tiles)


@sampled_by(_tiled)
@rule(winograd_input(x, tiles), name="iree-unroll-transforms", error=4)
def unroll_input(x: Value, tiles: Tiles) -> Value:
    """Winograd's transforms are sums of scaled planes, one pass along each axis."""
    return own.unrolled_input(x, tiles)


@sampled_by(_untiled)
@rule(winograd_output(x, bias, tiles), name="iree-unroll-transforms", error=4)
def unroll_output(x: Value, bias: Value, tiles: Tiles) -> Value:
    return own.unrolled_output(x, bias, tiles)
