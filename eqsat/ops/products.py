"""Matrix products and convolutions. Their sums start from +0, in any order.

Images are NHWC and filters FHWC, so that a rule is stated for one layout; the others
are transposes of it. A bias has rank 4, broadcasts to the result and gives its type,
to which narrower operands are widened. f16 and bf16 are summed in f32. A 1-D
convolution is one of an image with a single row.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from eqsat.errors import require
from eqsat.ir.affine import Affine, AffineMap
from eqsat.ir.sizes import Dim, Shape, static
from eqsat.ir.types import F32, I32, Element, Type
from eqsat.ir.value import OPERATORS, Op, Trait, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import constant, dtype_source, is_zero, scalar
from eqsat.ops.movement import (
    broadcast_shape,
    concat,
    full,
    pad,
    pad_or_crop,
    reshape,
    slice_,
    slice_axis,
    transpose,
    view,
)
from eqsat.ops.reductions import window_count, wrapped
from eqsat.ops.sampling import Arguments, Source

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]  #: ((top, bottom), (left, right))
NO_PADDING: Padding = ((0, 0), (0, 0))
_PRODUCT = Trait.SUMS | Trait.PRODUCT


class Window(NamedTuple):
    """How a filter moves over an image. Padded positions add nothing."""

    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: Padding = NO_PADDING

    def counts(self, image: Shape, filter_: Shape) -> list[Dim]:
        """The result's height and width."""
        axes = zip(image, filter_, *self, strict=True)
        return [window_count(n + sum(p), k, s, d) for n, k, s, d, p in axes]


def sides(padding: Padding) -> tuple[list[int], list[int]]:
    """The low and high amounts of `pad` for an NHWC image."""
    (top, bottom), (left, right) = padding
    return [0, top, left, 0], [0, bottom, right, 0]


def pad_image(x: Value, padding: Padding, number: float = 0) -> Value:
    return pad_or_crop(x, number, *sides(padding))


def roomy(element: Element) -> Element:
    """A type for partial results: f32 in place of a float that soon overflows."""
    return F32 if element.is_float and float(element.limits.max) < 1e30 else element


def adder(element: Element) -> Op[...]:
    """What sums products. Bits are summed by or."""
    return ew.or_ if element.kind == "bool" else ew.add


def widened(x: Value, zero_point: int, to: Element) -> Value:
    """An operand as it enters the products."""
    x = ew.cast(x, to)
    return ew.sub(x, scalar(zero_point, x)) if zero_point else x


@op
def matmul(a: Value, b: Value, widen: Element | None = None) -> Type:
    """The product of two matrices, or of two equal batches of them.

    With `widen`, the operands are first cast to that type.
    """
    require(a.rank == b.rank and a.rank in (2, 3), "matmul takes rank 2 or 3")
    require(a.shape[:-2] == b.shape[:-2], "the batches differ")
    require(a.shape[-1] == b.shape[-2], "the inner sizes differ")
    require(widen or a.element is b.element, "the types differ")
    return Type((*a.shape[:-1], b.shape[-1]), widen or a.element)


matmul.declare(_PRODUCT | Trait.CARRIES_INFINITY, roles="...mk,...kn->...mn")
matmul.declare_linear(0, 1, widen=None)
OPERATORS["@"] = matmul


@matmul.simplify
def _(a: Value, b: Value, widen: Element | None = None) -> Value | None:
    return matmul(a, b) if widen is a.element is b.element else None


@matmul.numpy
def _(v: Value, a: str, b: str) -> str:
    return wrapped(v, f"matmul({a}, {b}, {dtype_source(v.element)})")


def _weights(s: Source, shape: list[int], axis: int, like: Element) -> Value:
    if s.one_in(12):  # some rules only trouble with large weights
        shape[axis] = 1 + 4100 * shape[axis] // math.prod(shape)
    return s.operand(shape, like)


@matmul.sample
def _(s: Source, a: Value | None, b: Value | None) -> Arguments:
    if b and not a:
        require(b.rank > 1, "it is no matrix")
        a = s.operand([*static(b.shape[:-2]), s.size(), int(b.shape[-2])], b.element)
    a = a or s.input(s.shape(3 if s.rank == 3 else 2))
    require(a.rank > 1, "it is no matrix")
    *batch, _, inner = static(a.shape)
    b = b or _weights(s, [*batch, inner, s.size()], -1, a.element)
    wide = {"i8": I32, "f16": F32}.get(a.element.name)
    return a, b, wide if s.one_in(2) else None


def _image(x: Value, bias: Value, size: Sequence[Dim], channels: Dim) -> Type:
    shape = (x.shape[0], *size, channels)
    require(broadcast_shape([shape, bias.shape]) == shape, "the bias does not fit")
    return Type(shape, bias.element)


@op
def conv(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair = (0, 0)
) -> Type:
    """A 2-D convolution; the zero points are subtracted from x and w."""
    require(x.rank == w.rank == 4 and x.shape[3] == w.shape[3], "wrong shapes")
    return _image(x, bias, window.counts(x.shape[1:3], w.shape[1:3]), w.shape[0])


@op
def depthwise_conv(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair = (0, 0)
) -> Type:
    """A convolution of each channel with its own filter; w is HWC."""
    require((x.rank, w.rank) == (4, 3) and x.shape[3] == w.shape[2], "wrong shapes")
    return _image(x, bias, window.counts(x.shape[1:3], w.shape[:2]), w.shape[2])


@op
def grouped_conv(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair = (0, 0)
) -> Type:
    """A convolution whose filters each read one run of the channels, in equal shares.

    With runs of one channel, it is a depthwise convolution with a multiplier.
    """
    require(x.rank == w.rank == 4, "wrong shapes")
    channels, filters, run = static([x.shape[3], *w.shape[::3]])
    fits = channels and run and not (channels % run or filters % (channels // run))
    require(fits, "the groups are not equal")
    return _image(x, bias, window.counts(x.shape[1:3], w.shape[1:3]), filters)


def group_count(x: Value, w: Value) -> int:
    return int(x.shape[3]) // int(w.shape[3])


@grouped_conv.simplify
def _(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair = (0, 0)
) -> Value | None:
    if group_count(x, w) == 1:
        return conv(x, w, bias, window, zero_points)
    if group_count(x, w) == w.shape[0] == x.shape[3]:
        return depthwise_conv(x, planes(w), bias, window, zero_points)
    return None


def planes(w: Value) -> Value:
    """Filters of one channel, as those of a depthwise convolution."""
    return transpose(reshape(w, w.shape[:3]), (1, 2, 0))


@grouped_conv.define
def _(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair = (0, 0)
) -> Value:
    groups = group_count(x, w)

    def share(v: Value, axis: int, group: int) -> Value:
        size = v.shape[axis] // groups
        return v if v.shape[axis] == 1 else slice_axis(v, axis, group * size, size)

    parts = ((share(x, 3, g), share(w, 0, g), share(bias, 3, g)) for g in range(groups))
    return concat([conv(*part, window, zero_points) for part in parts], 3)


#: The ops that slide a filter over an image.
CONVOLUTIONS = (conv, depthwise_conv, grouped_conv)
conv.declare(_PRODUCT, roles="n~~c,f**c,n**f->n~~f")
depthwise_conv.declare(_PRODUCT, roles="n~~c,**c,n**c->n~~c")
grouped_conv.declare(_PRODUCT, roles="n~~*,****,n***->n~~*")


def filter_size(w: Value) -> Shape:
    """The height and width of the filter of any kind of convolution."""
    return w.shape[-3:-1]


def _convolve(v: Value, x: str, w: str, bias: str) -> str:
    rest = [*v.window, v.zero_points] if any(v.zero_points) else v.window
    return wrapped(v, f"{v.op.name}({x}, {w}, {bias}, {', '.join(map(str, rest))})")


for _kind in CONVOLUTIONS:
    _kind.numpy(_convolve)


def patches(x: Value, size: Shape, window: Window) -> Value:
    """The windows of a padded image, as (N, H, W, KH, KW, C)."""
    n, y, z, ky, kz, c = map(Affine.loop, range(6))
    (sy, sz), (dy, dz) = window.strides, window.dilations
    rows, columns = y.times(sy).plus(ky.times(dy)), z.times(sz).plus(kz.times(dz))
    counts = window._replace(padding=NO_PADDING).counts(x.shape[1:3], size)
    shape = (x.shape[0], *counts, *size, x.shape[3])
    return view(x, AffineMap(6, (n, rows, columns, c)), shape)


def _spread(image: Shape, size: Shape, strides: Pair, padding: Padding) -> list[Dim]:
    axes = zip(image, size, strides, padding, strict=True)
    spread = [(n - 1) * s + k + sum(p) for n, k, s, p in axes]
    require(all(n >= 0 for n in spread if isinstance(n, int)), "it crops too much")
    return spread


@op
def overlap_add(columns: Value, strides: Pair, padding: Padding) -> Type:
    """col2im: sum (N, H, W, KH, KW, F) into an image, at `h * stride + kh`.

    Negative padding crops the image, and positive padding adds zeros.
    """
    n, h, w, kh, kw, f = columns.shape
    return columns.type.with_shape((n, *_spread((h, w), (kh, kw), strides, padding), f))


overlap_add.declare(Trait.SUMS)


@overlap_add.numpy
def _(v: Value, columns: str) -> str:
    return wrapped(v, f"overlap_add({columns}, {v.strides}, {v.padding})")


@overlap_add.define
def _(columns: Value, strides: Pair, padding: Padding) -> Value:
    # Cut the filter into blocks of one stride. Within a block nothing overlaps, so the
    # image is the sum of the blocks, each shifted by whole input pixels.
    n, h, w, *size, f = columns.shape
    (kh, kw), (sh, sw) = static(size), strides
    bh, bw = -(-kh // sh), -(-kw // sw)
    zero = constant(0, columns.element)
    high = (0, bh - 1, bw - 1, bh * sh - kh, bw * sw - kw, 0)
    padded = pad(columns, zero, (0, bh - 1, bw - 1, 0, 0, 0), high)
    block = (n, h + bh - 1, w + bw - 1, sh, sw, f)
    parts = (
        slice_(padded, (0, bh - 1 - i, bw - 1 - j, i * sh, j * sw, 0), block)
        for i in range(bh)
        for j in range(bw)
    )
    image = depth_to_space(functools.reduce(adder(columns.element), parts))
    (top, bottom), (left, right) = padding
    return pad_image(
        image, ((top, bottom + kh - bh * sh), (left, right + kw - bw * sw))
    )


@op
def depth_to_space(x: Value) -> Type:
    """(N, H, W, SH, SW, F) as the image (N, H * SH, W * SW, F)."""
    n, h, w, sh, sw, f = x.shape
    return x.type.with_shape((n, h * sh, w * sw, f))


@depth_to_space.define
def _(x: Value) -> Value:
    n, h, w, sh, sw, f = x.shape
    return reshape(transpose(x, (0, 1, 3, 2, 4, 5)), (n, h * sh, w * sw, f))


@op
def conv_transpose(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair = (0, 0)
) -> Type:
    """Each pixel adds a copy of the filter; the padding is as in `overlap_add`."""
    require(x.rank == w.rank == 4 and x.shape[3] == w.shape[3], "wrong shapes")
    require(window.dilations == (1, 1), "a transposed convolution has no dilation")
    size = _spread(x.shape[1:3], w.shape[1:3], window.strides, window.padding)
    return _image(x, bias, size, w.shape[0])


conv_transpose.declare(_PRODUCT, roles="n~~c,f**c,n**f->n~~f")


@conv_transpose.define
def _(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair = (0, 0)
) -> Value:
    (n, h, v, c), (f, kh, kw, _) = x.shape, w.shape
    if any(zero_points) or bias.element.epsilon > 1e-6:
        # Partial sums in f16 or bf16 would each be rounded.
        wide = bias.element if bias.element.is_integer else F32
        x, w = widened(x, zero_points[0], wide), widened(w, zero_points[1], wide)
    else:
        wide = bias.element
    filters = reshape(transpose(w, (3, 1, 2, 0)), (c, kh * kw * f))
    columns = matmul(reshape(x, (n * h * v, c)), filters, wide)
    image = overlap_add(
        reshape(columns, (n, h, v, kh, kw, f)), window.strides, window.padding
    )
    return ew.cast(plus_bias(image, ew.cast(bias, wide)), bias.element)


@op
def direct(
    x: Value, w: Value, bias: Value, kind: Op[...], window: Window, zero_points: Pair
) -> Type:
    """A convolution that no rule sees, since its error must be that of a direct sum."""
    return kind.type_rule(x, w, bias, window, zero_points)


direct.declare(_PRODUCT)


@direct.define
def _(
    x: Value, w: Value, bias: Value, kind: Op[...], window: Window, zero_points: Pair
) -> Value:
    return kind(x, w, bias, window, zero_points)


def _sample_convolution(
    kind: Op[...], s: Source, x: Value | None, w: Value | None, bias: Value | None
) -> Arguments:
    pick, grouped = s.pick, kind is grouped_conv
    patch, (batch, *image) = s.patch(), s.shape(3)
    image = [n * (patch or 1) for n in image]
    x = x or s.input([batch, *image, s.size() * (pick([2, 4, 12]) if grouped else 1)])
    require(x.rank == 4 and x.element.kind != "bool", "it is no image")
    size = s.pair([(1, 1), (3, 3), (2, 2), (5, 5), (1, 3), (3, 1), (1, 5), (3, 2)])
    size, c = (patch, patch) if patch else size, int(x.shape[3])
    if grouped:
        run = pick([n for n in range(1, c + 1) if c % n == 0])
        w = w or s.operand([c // run * pick([2, 1, 3]), *size, run], x.element)
    elif kind is depthwise_conv:
        w = w or s.operand([*size, c], x.element)
    else:
        w = w or _weights(s, [s.size(), *size, c], 0, x.element)
    strides = s.pair([(1, 1), (2, 2), (1, 1), (1, 2), (3, 2)])
    strides = size if patch else strides
    gaps = s.pair([(1, 1), (1, 1), (1, 1), (1, 1), (2, 1), (1, 2)])
    gaps = (1, 1) if kind is conv_transpose else gaps
    amounts = [0, 1, 2, -1] if kind is conv_transpose else [0, 1, 2]
    padded = s.one_in(2)
    amounts = amounts if padded else [0]
    rows, columns = (s.pair([(pick(amounts), pick(amounts))]) for _ in range(2))
    window, quantized = Window(strides, gaps, (rows, columns)), x.element.name == "i8"
    zero_points = (pick([0, 3, -1]), pick([0, -2])) if quantized else (0, 0)
    wide = I32 if quantized else x.element
    shape = kind(x, w, full([1] * 4, 0, wide), window, zero_points).shape
    require(min(static(shape)) > 0, "it is empty")
    return x, w, bias or s.operand(s.against(shape), wide), window, zero_points


for _kind in (*CONVOLUTIONS, conv_transpose):
    _kind.declare_linear((0, 2), (1, 2), zero_points=(0, 0))
    _kind.sample(functools.partial(_sample_convolution, _kind))


def plus_bias(total: Value, bias: Value) -> Value:
    """`total + bias`, for a sum that began at +0 and so gains nothing from a zero."""
    return total if is_zero(bias) else adder(bias.element)(total, bias)


def by_matmul(
    v: Value, patches_: Value, filters: Value, arranged: Callable[[Value], Value]
) -> Value:
    """The convolution v, from the matmul of these, which `arranged` makes an image."""
    bias = v.args[2]
    # The sums may be out of range until the bias is added.
    wide = v.element if is_zero(bias) else roomy(v.element)
    if any(v.zero_points):
        patches_, filters = map(widened, (patches_, filters), v.zero_points, [wide] * 2)
    sums = arranged(matmul(patches_, filters, wide))
    return ew.cast(plus_bias(sums, ew.cast(bias, wide)), v.element)
