"""Neutral ops as structured ones. They get their names when they are written."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from eqsat.errors import Unsupported, require
from eqsat.formats.mlir.linalg.form import Form, Operand, index, structured
from eqsat.formats.mlir.linalg.write_tensors import WRITERS
from eqsat.ir.affine import Affine, AffineMap, inverse
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Dim, is_static, static
from eqsat.ir.types import F32, I32, I64, INDEX, Element, Type
from eqsat.ir.value import Op, Value
from eqsat.ir.walks import substitute
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, winograd
from eqsat.ops.constants import (
    array_of,
    constant,
    empty,
    extent,
    iota,
    leaf,
    magnitude,
    scalar,
    splat_of,
)

Lower = Callable[[Value], Value]
_LOWERINGS: Registry[Op[...], Lower] = Registry()
lowers = _LOWERINGS.of


def lower(v: Value) -> Value:
    if v.op in _LOWERINGS:
        return _LOWERINGS[v.op](v)
    if v.op in ew.KINDS:
        return _elementwise(v)
    if v.op is structured or v.op in WRITERS:
        return v
    raise Unsupported(v.op.name)


class Generic:
    """Builds a structured op of one output: ask for elements, then give the body."""

    def __init__(self, loops: int) -> None:
        self.loops = loops
        self._inputs: dict[tuple[Value, AffineMap], Value] = {}
        self._captured: dict[Value, Value] = {}

    def read(self, x: Value, indexing: AffineMap) -> Value:
        """The element of x at this map."""
        key = ("input", len(self._inputs))
        return self._inputs.setdefault((x, indexing), leaf(key, Type((), x.element)))

    def along(self, x: Value, loops: Sequence[int] | None = None) -> Value:
        """The element of x, whose axes follow these loops or else have size 1."""
        if x.is_constant and splat_of(x) is not None:
            return constant(array_of(mv.unbroadcast(x)).flat[0], x.element)
        x, loops = mv.unbroadcast(x), range(x.rank) if loops is None else loops
        axes = [None if n == 1 else i for i, n in zip(loops, x.shape, strict=True)]
        if x.is_constant:
            x = mv.reshape(x, [n for n in x.shape if n != 1])
            axes = [i for i in axes if i is not None]
            if x.element is INDEX and np.array_equal(
                array_of(x), range(len(array_of(x)))
            ):
                return index(axes[0] or 0)
            if x.element is INDEX:  # IREE crashes on a constant tensor of indices
                table = ew.cast(x, I32 if magnitude(x) < 1 << 31 else I64)
                return ew.cast(
                    self.read(table, AffineMap.select(self.loops, axes)), INDEX
                )
        return self.read(x, AffineMap.select(self.loops, axes))

    def capture(self, x: Value) -> Value:
        """All of x, for the body to gather from."""
        key = ("captured", len(self._captured))
        return self._captured.setdefault(x, leaf(key, x.type))

    def build(
        self,
        body: Value,
        out: Value,
        indexing: AffineMap | None = None,
        own: Value | None = None,
    ) -> Value:
        """The op that sets `out` to `body`, in which `own` is the element of `out`."""
        indexing = indexing or AffineMap.identity(self.loops)
        stand_ins = [*self._inputs.values(), own, *self._captured.values()]
        numbered = {v: leaf(Operand(i), v.type) for i, v in enumerate(stand_ins) if v}
        maps = (*(m for _, m in self._inputs), indexing)
        written = {i for result in indexing.results for i in result.loops}
        summed = tuple(i for i in range(self.loops) if i not in written)
        form = Form(maps, len(self._inputs), summed, (substitute(body, numbered),))
        operands = [*(x for x, _ in self._inputs), out, *self._captured]
        return structured(operands, form, out.type)

    def fill(self, body: Value, shape: Sequence[Dim]) -> Value:
        """A new tensor, over all the loops."""
        # An axis of size 1 is read at 0 only where it repeats.
        self._inputs = {
            (x, _following(m, x, shape)): v for (x, m), v in self._inputs.items()
        }
        return self.build(body, empty(Type(tuple(shape), body.element)))

    def accumulate(
        self, combine: Op[...], term: Value, init: Value, loops: Sequence[int | None]
    ) -> Value:
        own = leaf("own", Type((), init.element))
        indexing = AffineMap.select(self.loops, loops)
        return self.build(combine(own, term), init, indexing, own)


def _following(indexing: AffineMap, x: Value, shape: Sequence[Dim]) -> AffineMap:
    """The identity, if that reads the same elements as `indexing`."""
    whole = AffineMap.select(
        len(shape), [None if n == 1 else i for i, n in enumerate(shape)]
    )
    same = x.shape == tuple(shape) and indexing == whole
    return AffineMap.identity(len(shape)) if same else indexing


def spread(x: Value, shape: Sequence[Dim]) -> Value:
    """x repeated into a tensor that an op may write to."""
    x = mv.unbroadcast(x)
    if x.shape == tuple(shape) and splat_of(x) is None:
        return x
    g = Generic(len(shape))
    item = g.along(x)
    if item.is_constant:
        item = g.read(item, AffineMap(len(shape), ()))
    return g.fill(item, shape)


def _elementwise(v: Value) -> Value:
    g = Generic(v.rank)
    return g.fill(v.op.build(tuple(map(g.along, v.args)), v.attrs), v.shape)


@lowers(mv.broadcast)
def _broadcast(v: Value) -> Value:
    [x] = v.args
    if mv.unbroadcast(v) is x:
        return spread(x, v.shape)
    # Whether a dynamic axis repeats is only known at run time.
    g = Generic(v.rank)
    at = [
        index(i) if n == m else ew.minimum(index(i), extent(n - 1))
        for i, (n, m) in enumerate(zip(x.shape, v.shape, strict=True))
    ]
    return g.fill(mv.gather([g.capture(x), *at]), v.shape)


@lowers(mv.transpose)
def _transpose(v: Value) -> Value:
    g = Generic(v.rank)
    return g.fill(g.read(v.args[0], AffineMap.select(v.rank, inverse(v.perm))), v.shape)


@lowers(mv.view)
def _view(v: Value) -> Value:
    g = Generic(v.rank)
    return g.fill(g.read(v.args[0], v.indexing), v.shape)


@lowers(iota)
def _iota(v: Value) -> Value:
    return Generic(1).fill(index(0), v.shape)


def picked(g: Generic, x: Value, positions: Mapping[int, Value]) -> Value:
    """The element of x at the loops' indices, but for these axes."""
    return mv.gather(
        [g.capture(x), *(positions.get(i) or index(i) for i in range(x.rank))]
    )


@lowers(mv.reverse)
def _reverse(v: Value) -> Value:
    g, position = Generic(v.rank), ew.sub(extent(v.shape[v.axis] - 1), index(v.axis))
    return g.fill(picked(g, v.args[0], {v.axis: position}), v.shape)


def _computed(table: Sequence[int], i: Value, size: int) -> Value | None:
    """A resize's table as `clamp((i * p + o) // q)`, which backends see through."""
    entries, count = np.array(table), len(table)
    low, high = entries > 0, entries < size - 1
    for p, q in ((size, count), (size - 1, count - 1)):
        starts = entries * q - np.arange(count) * p
        if min(p, q) > 0 and low.any() and high.any():
            offset = int(starts[low].max())
            if offset < starts[high].min() + q:
                # Shifted, so that what is divided is never negative.
                shift = max(-(offset // q), 0)
                scaled = ew.add(ew.mul(i, scalar(p, i)), scalar(offset + shift * q, i))
                position = ew.sub(
                    ew.div_unsigned(scaled, scalar(q, i)), scalar(shift, i)
                )
                return ew.clamp(position, scalar(0, i), scalar(size - 1, i))
    return None


@lowers(mv.take)
def _take(v: Value) -> Value:
    g = Generic(v.rank)
    position = _computed(v.indices, index(v.axis), int(v.args[0].shape[v.axis]))
    position = position or g.along(constant(v.indices, INDEX), [v.axis])
    return g.fill(picked(g, v.args[0], {v.axis: position}), v.shape)


@lowers(mv.gather)
def _gather(v: Value) -> Value:
    g, (x, *indices) = Generic(v.rank), v.args
    return g.fill(mv.gather([g.capture(x), *map(g.along, indices)]), v.shape)


@lowers(mv.pad)
def _pad(v: Value) -> Value:
    if not v.interior:
        return v
    x, value = v.args
    background = spread(mv.reshape(value, [1] * v.rank), v.shape)
    return mv.insert(background, x, v.low, [gap + 1 for gap in v.interior])


def _sum_type(element: Element, combine: Op[...] = ew.add) -> Element:
    rounds = element.is_float and element.bits < 32 and combine in (ew.add, ew.mul)
    return F32 if rounds else element


def _start(combine: Op[...], shape: Sequence[Dim], element: Element) -> Value:
    first = mv.full([1] * len(shape), reductions.identity(combine, element), element)
    return spread(first, shape)


@lowers(reductions.reduce)
def _reduce(v: Value) -> Value:
    g, wide = Generic(v.rank), _sum_type(v.element, v.combine)
    kept = [i for i in range(v.rank) if i not in v.axes]
    item = ew.cast(g.read(v.args[0], AffineMap.identity(v.rank)), wide)
    init = _start(v.combine, [v.shape[i] for i in kept], wide)
    total = g.accumulate(v.combine, item, init, kept)
    return mv.reshape(ew.cast(total, v.element), v.shape)


def sliding(step: int, tap: int, stride: int, dilation: int) -> Affine:
    return Affine.loop(step).times(stride).plus(Affine.loop(tap).times(dilation))


@lowers(reductions.pool)
def _pool(v: Value) -> Value:
    geometry = list(zip(v.window, v.strides, v.dilations, strict=True))
    axes = [i for i, each in enumerate(geometry) if each[:2] != (1, 1)]
    g, wide = Generic(v.rank + len(axes)), _sum_type(v.element, v.combine)
    at = [Affine.loop(i) for i in range(v.rank)]
    for tap, axis in enumerate(axes, v.rank):
        at[axis] = sliding(axis, tap, *geometry[axis][1:])
    item = ew.cast(g.read(v.args[0], AffineMap(g.loops, tuple(at))), wide)
    # This operand only gives the window's size.
    window = empty(v.type.with_shape([v.window[i] for i in axes]))
    g.read(window, AffineMap.select(g.loops, range(v.rank, g.loops)))
    total = g.accumulate(
        v.combine, item, _start(v.combine, v.shape, wide), range(v.rank)
    )
    return ew.cast(total, v.element)


def product(
    v: Value, factors: Sequence[tuple[Value, AffineMap, int]], bias: Value
) -> Value:
    """v as `bias` plus a sum of products of two operands, each less its zero point."""
    g, wide = Generic(factors[0][1].rank), _sum_type(v.element)
    a, b = (pr.widened(g.read(x, m), zero, wide) for x, m, zero in factors)
    init = spread(ew.cast(bias, wide), v.shape)
    total = g.accumulate(pr.adder(wide), ew.mul(a, b), init, range(v.rank))
    return ew.cast(total, v.element)


@lowers(pr.matmul)
def _matmul(v: Value) -> Value:
    *batch, m, n, k = range(v.rank + 1)
    left, right = (AffineMap.select(k + 1, [*batch, *i]) for i in ((m, k), (k, n)))
    zero = mv.full([1] * v.rank, 0, v.element)
    return product(v, [(v.args[0], left, 0), (v.args[1], right, 0)], zero)


def convolution(v: Value, filter_: Value, loops: Sequence[int]) -> Value:
    """A convolution whose filter follows these of the loops n, h, w, f, kh, kw, c."""
    x, _, bias = v.args
    (strides, dilations, padding), count = v.window, max(loops) + 1
    rows, columns = (sliding(1 + i, 4 + i, strides[i], dilations[i]) for i in (0, 1))
    channel = Affine.loop(6 if v.op is pr.conv else 3)
    image = AffineMap(count, (Affine.loop(0), rows, columns, channel))
    factors = [
        (pr.pad_image(x, padding, v.zero_points[0]), image, v.zero_points[0]),
        (filter_, AffineMap.select(count, loops), v.zero_points[1]),
    ]
    return product(v, factors, bias)


@lowers(pr.conv, pr.depthwise_conv)
def _conv(v: Value) -> Value:
    return convolution(v, v.args[1], (3, 4, 5, 6) if v.op is pr.conv else (4, 5, 3))


@lowers(pr.grouped_conv)
def _grouped_conv(v: Value) -> Value:
    (x, w, bias), (strides, dilations, padding) = v.args, v.window
    groups = pr.group_count(x, w)

    def split(v: Value, axis: int) -> Value:
        parts = (1, 1) if v.shape[axis] == 1 else (groups, v.shape[axis] // groups)
        return mv.reshape(v, (*v.shape[:axis], *parts, *v.shape[axis + 1 :]))

    # The loops are n, h, w, g, f, kh, kw, c.
    rows, columns = (sliding(1 + i, 5 + i, strides[i], dilations[i]) for i in (0, 1))
    image = AffineMap(8, (Affine.loop(0), rows, columns, *map(Affine.loop, (3, 7))))
    factors = [
        (split(pr.pad_image(x, padding, v.zero_points[0]), 3), image, v.zero_points[0]),
        (split(w, 0), AffineMap.select(8, range(3, 8)), v.zero_points[1]),
    ]
    return mv.reshape(product(split(v, 3), factors, split(bias, 3)), v.shape)


@lowers(winograd.winograd_filter, winograd.winograd_input)
def _winograd(v: Value) -> Value:
    require(v.element.bits < 64, "MLIR lowers these ops with matrices rounded to f32")
    require(is_static(v.shape), "MLIR's lowering skips the loop over a dynamic batch")
    return v


@lowers(winograd.winograd_output)
def _winograd_output(v: Value) -> Value:
    return _with_whole_bias(_winograd(v))


def _with_whole_bias(v: Value) -> Value:
    y, bias = v.args
    if bias.shape == v.shape and not bias.is_constant:
        return v
    return winograd.winograd_output(y, spread(bias, v.shape), v.tiles)


def lower_as_exporters_do(v: Value) -> Value:
    """A transposed convolution stays one convolution, over an image stuffed with zeros."""
    if v.op is not pr.conv_transpose or any(v.zero_points):
        return lower(v)
    (x, w, bias), gaps = v.args, (0, *(stride - 1 for stride in v.window.strides), 0)
    stuffed = mv.pad(x, constant(0, x.element), [0] * 4, [0] * 4, gaps)
    sizes = zip(v.window.padding, static(w.shape[1:3]), strict=True)
    rows, columns = ((low + k - 1, high + k - 1) for (low, high), k in sizes)
    mirrored = mv.reverse(mv.reverse(w, 1), 2)
    return pr.conv(pr.pad_image(stuffed, (rows, columns)), mirrored, bias, pr.Window())


def lower_for_numpy(v: Value) -> Value:
    """eqsat's own lowering runs Winograd's ops rightly on a dynamic batch too."""
    if v.op is winograd.winograd_output and v.element.bits < 64:
        return _with_whole_bias(v)
    return v if v.op is winograd.winograd_input and v.element.bits < 64 else lower(v)
