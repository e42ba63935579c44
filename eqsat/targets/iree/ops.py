"""Neutral ops in the shapes that IREE runs fastest. Each is defined by what is written."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import ParamSpec

from eqsat.formats.mlir.linalg import generics
from eqsat.formats.mlir.linalg.form import index
from eqsat.formats.mlir.linalg.generics import Generic
from eqsat.ir.affine import AffineMap
from eqsat.ir.sizes import Dim, static
from eqsat.ir.types import F32, Array, Element, Type
from eqsat.ir.value import Op, Trait, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import winograd
from eqsat.ops.constants import constant, extent
from eqsat.ops.reductions import softmax
from eqsat.rules.attention import divided_last

P = ParamSpec("P")
#: The tile of IREE's loops: rows, and the lanes of a vector of f32.
ROWS, LANES = 8, 16
#: The parts into which `unpacked_matmul` cuts the rows of a lone matrix.
PARTS = 4
#: The operands and the result of `unpacked_matmul`. The weights have their batches swapped.
UNPACKED_MAPS = tuple(
    AffineMap.select(5, loops) for loops in ((0, 1, 2, 4), (1, 0, 4, 3), (0, 1, 2, 3))
)


def _like(neutral: Op[P]) -> Callable[[Callable[P, Value]], Op[P]]:
    """Declare an op with the arguments and the value of another, by its definition."""

    def declare(definition: Callable[P, Value]) -> Op[P]:
        made: Op[P] = Op(neutral.type_rule, definition.__name__)
        made.declare(neutral.traits & (Trait.SUMS | Trait.PRODUCT))
        made.define(definition)
        return made

    return declare


def divisor(size: int, most: int) -> int:
    """IREE tiles a loop by its largest divisor up to some bound."""
    return max(k for k in range(1, most + 1) if size % k == 0)


def batch_axes(a: Value) -> tuple[int, int]:
    """The two axes into which a batch is cut. A lone matrix is cut into `PARTS`."""
    count = int(a.shape[0]) if a.rank == 3 and a.shape[0] != 1 else PARTS
    first = divisor(count, math.isqrt(count))
    return first, count // first


@_like(pr.matmul)
def unpacked_matmul(a: Value, b: Value, widen: Element | None = None) -> Value:
    """Data tiling leaves alone a product with two batch axes that it cannot join."""
    shape, batches, (k, n) = pr.matmul(a, b).shape, batch_axes(a), b.shape[-2:]
    count = math.prod(batches)
    a = mv.reshape(a, (*batches, a.type.size // k // count, k))
    copies = b if b.type.size == count * k * n else mv.concat([b] * count, 0)
    b = mv.transpose(mv.reshape(copies, (*batches, k, n)), (1, 0, 2, 3))
    g = Generic(5)
    term = ew.mul(g.read(a, UNPACKED_MAPS[0]), g.read(b, UNPACKED_MAPS[1]))
    zeros = generics.spread(mv.full([1] * 4, 0, a.element), (*a.shape[:3], n))
    return mv.reshape(g.accumulate(ew.add, term, zeros, range(4)), shape)


@_like(pr.conv)
def padded_conv(
    x: Value, w: Value, bias: Value, window: pr.Window, zero_points: pr.Pair = (0, 0)
) -> Value:
    """A convolution that was padded to whole tiles, and that no rule takes further."""
    return pr.conv(x, w, bias, window, zero_points)


@_like(pr.grouped_conv)
def conv_by_groups(
    x: Value, w: Value, bias: Value, window: pr.Window, zero_points: pr.Pair = (0, 0)
) -> Value:
    """With the groups outermost, each convolution reads and writes in place."""
    shape, groups = pr.grouped_conv(x, w, bias, window).shape, pr.group_count(x, w)
    n, share = x.shape[0], w.shape[0] // groups
    apart = mv.transpose(
        mv.reshape(x, (*x.shape[:3], groups, w.shape[3])), (3, 0, 1, 2, 4)
    )
    images = pr.pad_image(
        mv.reshape(apart, (groups * n, *apart.shape[2:])),
        window.padding,
        zero_points[0],
    )
    zero, bare = (
        mv.full([1] * 4, 0, bias.element),
        window._replace(padding=pr.NO_PADDING),
    )
    sums = [
        pr.conv(
            mv.slice_axis(images, 0, i * n, n),
            mv.slice_axis(w, 0, i * share, share),
            zero,
            bare,
            zero_points,
        )
        for i in range(groups)
    ]
    joined = mv.reshape(mv.concat(sums, 0), (groups, *shape[:3], share))
    return pr.plus_bias(mv.reshape(mv.transpose(joined, (1, 2, 3, 0, 4)), shape), bias)


@op
def dot_rows(a: Value, b: Value) -> Type:
    """Each row of a times each row of b, for a batch: `a @ b.T`, without the transpose."""
    return pr.matmul(a, mv.transpose(b, (0, 2, 1))).type


dot_rows.declare(Trait.SUMS)


@dot_rows.define
def _(a: Value, b: Value) -> Value:
    return pr.matmul(a, mv.transpose(b, (0, 2, 1)))


@op
def attend(scores: Value, values: Value, safe: bool) -> Type:
    """`softmax(scores) @ values`, for a batch. A `safe` row of -inf gives zeros."""
    return pr.matmul(scores, values).type


attend.declare(Trait.SUMS)


@attend.define
def _(scores: Value, values: Value, safe: bool) -> Value:
    return divided_last(scores, values, scores.shape, safe)


def cleared_softmax(x: Value, axis: int) -> Value:
    """With 0 for each NaN, as PyTorch writes an attention's weights in ONNX."""
    weights = softmax(x, axis)
    return ew.select(ew.not_equal(weights, weights), 0, weights)


@op
def attend_without_nan(scores: Value, values: Value) -> Type:
    """`attend`, where a row whose softmax is NaN has weights of 0."""
    return pr.matmul(scores, values).type


attend_without_nan.declare(Trait.SUMS)


@attend_without_nan.define
def _(scores: Value, values: Value) -> Value:
    return pr.matmul(cleared_softmax(scores, 2), values)


ATTENTIONS = attend, attend_without_nan


@op
def lengthened(x: Value, extra: pr.Pair) -> Type:
    """Scores with more rows and columns, of -inf."""
    return x.type.with_shape(
        (*x.shape[:-2], x.shape[-2] + extra[0], x.shape[-1] + extra[1])
    )


@lengthened.define
def _(x: Value, extra: pr.Pair) -> Value:
    return mv.pad_or_crop(x, -math.inf, [0] * x.rank, [*[0] * (x.rank - 2), *extra])


def _taps(
    loop: int, size: Dim, filter_: int, stride: int, before: int
) -> Iterator[tuple[Value, Value, Value]]:
    """Along an axis: each pixel that adds to this one, its tap, and whether it exists."""
    shift = -(-max(before, 0) // stride)
    position = ew.add(index(loop), extent(shift * stride - before))
    last, phase = (
        f(position, extent(stride)) for f in (ew.div_unsigned, ew.rem_unsigned)
    )
    for i in range(-(-filter_ // stride)):
        pixel, tap = ew.sub(last, extent(shift + i)), ew.add(phase, extent(i * stride))
        inside = ew.clamp(pixel, extent(0), extent(size - 1))
        exists = ew.equal(pixel, inside)
        if (i + 1) * stride > filter_:
            exists = ew.and_(exists, ew.greater(extent(filter_), tap))
            tap = ew.minimum(tap, extent(filter_ - 1))
        yield inside, tap, exists


@_like(pr.overlap_add)
def gathered_overlap_add(
    columns: Value, strides: pr.Pair, padding: pr.Padding
) -> Value:
    """One pass that reads the matmul's result by computed positions."""
    v = pr.overlap_add(columns, strides, padding)
    n, h, w, *rest = columns.shape
    (kh, kw, f), g = static(rest), Generic(4)
    table = g.capture(mv.reshape(columns, (n * h * w, kh * kw * f)))
    axes = zip(
        (1, 2),
        (h, w),
        (kh, kw),
        v.strides,
        (side[0] for side in v.padding),
        strict=True,
    )

    def flat(first: Value, *others: tuple[Dim, Value]) -> Value:
        return functools.reduce(
            lambda a, b: ew.add(ew.mul(a, extent(b[0])), b[1]), others, first
        )

    terms = [
        ew.select(
            ew.and_(row_exists, exists),
            mv.gather(
                [
                    table,
                    flat(index(0), (h, y), (w, x)),
                    flat(ky, (kw, kx), (f, index(3))),
                ]
            ),
            constant(0, v.element),
        )
        for (y, ky, row_exists), (x, kx, exists) in itertools.product(
            *(_taps(*axis) for axis in axes)
        )
    ]
    return g.fill(functools.reduce(pr.adder(v.element), terms), v.shape)


def _mix(matrix: Array, parts: Sequence[Value], axis: int) -> Value:
    """`sum(matrix[:, i] * parts[i])`, with the matrix's rows along a new axis.

    IREE runs this all-parallel form about three times faster than a reduction.
    """
    shape: list[Dim] = [*parts[0].shape]
    shape.insert(axis, len(matrix))
    g, element = Generic(len(shape)), parts[0].element
    wide = F32 if element.bits < 32 else element
    others = AffineMap.select(len(shape), [i for i in range(len(shape)) if i != axis])
    terms = [
        ew.mul(
            ew.cast(g.read(part, others), wide), g.along(constant(column, wide), [axis])
        )
        for part, column in zip(parts, matrix.T, strict=True)
    ]
    return g.fill(ew.cast(functools.reduce(ew.add, terms), element), shape)


def _planes(x: Value, axis: int) -> list[Value]:
    shape = [n for i, n in enumerate(x.shape) if i != axis]
    return [
        mv.reshape(mv.slice_axis(x, axis, i, 1), shape)
        for i in range(int(x.shape[axis]))
    ]


@_like(winograd.winograd_input)
def unrolled_input(x: Value, tiles: winograd.Tiles) -> Value:
    (a, b), (rows, columns) = tiles, winograd.winograd_input(x, tiles).shape[2:4]
    x = mv.transpose(x, (1, 2, 0, 3))
    x = _mix(a.bt, [mv.slice_axis(x, 0, i, rows, a.m) for i in range(a.alpha)], 0)
    return _mix(b.bt, [mv.slice_axis(x, 2, i, columns, b.m) for i in range(b.alpha)], 1)


@_like(winograd.winograd_output)
def unrolled_output(y: Value, bias: Value, tiles: winograd.Tiles) -> Value:
    (a, b), shape = tiles, winograd.winograd_output(y, bias, tiles).shape
    y = _mix(a.at, _planes(_mix(b.at, _planes(y, 1), 3), 0), 1)
    image = mv.transpose(y, (4, 0, 1, 2, 3, 5))
    return pr.plus_bias(mv.reshape(image, shape), bias)
