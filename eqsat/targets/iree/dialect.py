"""Linalg in the forms that IREE compiles well for a CPU."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from eqsat.errors import Unsupported, require
from eqsat.formats.mlir.linalg import generics, named
from eqsat.formats.mlir.linalg.form import GENERIC, index, structured
from eqsat.formats.mlir.linalg.generics import Generic, Lower
from eqsat.formats.mlir.linalg.write import dialect
from eqsat.ir.affine import AffineMap
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Dim, is_static, static
from eqsat.ir.types import F32, Array
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, winograd
from eqsat.ops.constants import constant, extent
from eqsat.targets.iree.pitfalls import mend

_LOWERINGS: Registry[Op[...], Lower] = Registry()
_lowers = _LOWERINGS.of


def _lower(v: Value) -> Value:
    return _LOWERINGS.get(v.op, generics.lower)(v)


@_lowers(structured)
def _structured(v: Value) -> Value:
    """IREE's MLIR has no named elementwise op."""
    if v.origin is True and v.form.name != GENERIC:
        return structured(v.args, v.form.generic, v.type)
    operands = list(v.args)
    for position, axis, size in leftovers(v.form.maps, [x.shape for x in v.args]):
        operands[position] = mv.slice_axis(operands[position], axis, 0, size)
    if tuple(operands) == v.args:
        return v
    return structured(operands, v.form.generic, v.type)


def leftovers(
    maps: Sequence[AffineMap], shapes: Sequence[Sequence[Dim | None]]
) -> Iterator[tuple[int, int, int]]:
    """IREE fails on an image with pixels left over after its only window.

    For each: the operand, the axis, and the size that is read.
    """
    places = [
        (position, axis, place, size)
        for position, (indexing, shape) in enumerate(zip(maps, shapes, strict=False))
        for axis, (place, size) in enumerate(zip(indexing.results, shape, strict=True))
        if isinstance(size, int)
    ]
    loops = {place.single: size for _, _, place, size in places}
    for position, axis, place, size in places:
        steps = place.linear or {}
        extents = [loops.get(loop, 0) for loop in steps]
        if len(steps) > 1 and min(extents) == 1 and min(steps.values()) > 0:
            last = sum(step * (loops[loop] - 1) for loop, step in steps.items())
            if place.offset + last + 1 < size:
                yield position, axis, place.offset + last + 1


def divisor(size: int, most: int) -> int:
    """IREE tiles a convolution's loop by its largest divisor up to some bound."""
    return max(k for k in range(1, most + 1) if size % k == 0)


def padded_sizes(width: int, filters: int) -> tuple[int, int]:
    """A convolution's width and filters, rounded up where they would tile badly."""
    wide = width if width < 8 or divisor(width, 8) >= 6 else width + -width % 8
    return wide, filters if filters < 3 or filters % 16 in (
        0,
        8,
        12,
    ) else filters + -filters % 16


@_lowers(pr.conv)
def _conv(v: Value) -> Value:
    """Only HWCF filters are vectorized; FHWC is some forty times slower."""
    x, w, bias = v.args
    if w.shape[1:3] == (1, 1) and v.window.strides != (1, 1):
        # As a matmul whose rows have a stride, it would not be vectorized either.
        image = pr.pad_image(x, v.window.padding, v.zero_points[0])
        shape, steps = (*v.shape[:3], x.shape[3]), (1, *v.window.strides, 1)
        pixels = mv.slice_(image, [0] * 4, shape, steps)
        return pr.conv(pixels, w, bias, pr.Window(), v.zero_points)
    if (
        w.shape[1:3] != (1, 1)
        and bias.shape[2] == 1
        and w.is_constant
        and is_static(v.shape[2:])
    ):
        width, filters = static(v.shape[2:])
        wide, more = padded_sizes(width, filters)
        if (wide, more) != (width, filters):
            rows, (left, right) = v.window.padding
            window = v.window._replace(
                padding=(rows, (left, right + (wide - width) * v.window.strides[1]))
            )
            w = mv.pad_or_crop(w, 0, [0] * 4, [more - filters, 0, 0, 0])
            bias = mv.pad_or_crop(
                bias, 0, [0] * 4, [0, 0, 0, (more - filters) * (bias.shape[3] != 1)]
            )
            return mv.slice_(
                pr.conv(x, w, bias, window, v.zero_points), [0] * 4, v.shape
            )
    return generics.convolution(v, mv.transpose(w, (1, 2, 3, 0)), (4, 5, 6, 3))


@_lowers(reductions.reduce)
def _reduce(v: Value) -> Value:
    """IREE joins leading axes into one long reduction, and then does not vectorize it."""
    x, (first, *rest) = v.args[0], v.axes or [0]
    if rest and rest[-1] < v.rank - 1 and v.element.bits >= 32:
        return reductions.reduce(
            reductions.reduce(x, v.combine, [first]), v.combine, rest
        )
    return generics.lower(v)


def unpacked_batches(v: Value) -> tuple[int, int] | None:
    """The two batch axes to give a matmul that is faster without data tiling.

    Packing the left operand does not pay where the right one stays in the cache. IREE
    leaves alone a product with two batch axes that it cannot join.
    """
    a, b = v.args
    if not (
        b.is_constant
        and is_static(a.shape)
        and a.element is b.element is v.element is F32
    ):
        return None
    (*batch, m, k), n = static(a.shape), int(b.shape[-1])
    if k * n > (1 << 16 if m <= 16 else 1 << 14) or k % 4 or (n % 8 and n > 16):
        return None
    if batch in ([], [1]):
        # A result wider than the left operand is written faster from packed tiles.
        return (2, 2) if m % 4 == 0 and m >= 512 and n <= k else None
    first = divisor(batch[0], math.isqrt(batch[0]))
    return (first, batch[0] // first) if first > 1 else None


@_lowers(pr.matmul)
def _matmul(v: Value) -> Value:
    batches = unpacked_batches(v)
    if batches is None:
        return generics.lower(v)
    (a, b), (k, n), count = v.args, v.args[1].shape[-2:], math.prod(batches)
    a = mv.reshape(a, (*batches, a.type.size // k // count, k))
    copies = b if b.type.size == count * k * n else mv.concat([b] * count, 0)
    b = mv.transpose(mv.reshape(copies, (*batches, k, n)), (1, 0, 2, 3))
    g = Generic(5)
    term = ew.mul(
        g.read(a, AffineMap.select(5, (0, 1, 2, 4))),
        g.read(b, AffineMap.select(5, (1, 0, 4, 3))),
    )
    zeros = generics.spread(mv.full([1] * 4, 0, F32), (*a.shape[:3], n))
    return mv.reshape(g.accumulate(ew.add, term, zeros, range(4)), v.shape)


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


@_lowers(pr.overlap_add)
def _overlap_add(v: Value) -> Value:
    """One pass that reads the matmul's result by computed positions.

    Given reshapes and slices, IREE copies each, or moves them into the matmul.
    """
    n, h, w, *rest = v.args[0].shape
    (kh, kw, f), g = static(rest), Generic(4)
    require(kh * kw <= 64 * math.prod(v.strides), "its body would be too long")
    columns = g.capture(mv.reshape(v.args[0], (n * h * w, kh * kw * f)))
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
                    columns,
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
    return g.fill(functools.reduce(ew.add, terms), v.shape)


@_lowers(pr.depth_to_space)
def _depth_to_space(v: Value) -> Value:
    rows, columns = static(v.args[0].shape[3:5])
    return pr.overlap_add(v.args[0], (rows, columns), pr.NO_PADDING)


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


@_lowers(winograd.winograd_filter)
def _winograd_filter(v: Value) -> Value:
    raise Unsupported("IREE crashes on Linalg's Winograd ops")


@_lowers(winograd.winograd_input)
def _winograd_input(v: Value) -> Value:
    [x], (a, b), (rows, columns) = v.args, v.tiles, v.shape[2:4]
    x = mv.transpose(x, (1, 2, 0, 3))
    x = _mix(a.bt, [mv.slice_axis(x, 0, i, rows, a.m) for i in range(a.alpha)], 0)
    return _mix(b.bt, [mv.slice_axis(x, 2, i, columns, b.m) for i in range(b.alpha)], 1)


@_lowers(winograd.winograd_output)
def _winograd_output(v: Value) -> Value:
    (y, bias), (a, b) = v.args, v.tiles
    y = _mix(a.at, _planes(_mix(b.at, _planes(y, 1), 3), 0), 1)
    image = mv.transpose(y, (4, 0, 1, 2, 3, 5))
    return pr.plus_bias(mv.reshape(image, v.shape), bias)


IREE = replace(dialect("Linalg for IREE", _lower, named.as_structural), mend=mend)
