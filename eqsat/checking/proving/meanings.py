"""What ops mean on symbolic tensors. A meaning assumes only what the op's type rule checks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import z3

from eqsat.checking import scalars
from eqsat.checking.proving.paths import NoProof, Path
from eqsat.checking.proving.sums import Sum, choice
from eqsat.checking.proving.symbols import Count, count
from eqsat.checking.proving.tensors import Index, Tensor
from eqsat.errors import require
from eqsat.ir.types import Array, Element, Type
from eqsat.ir.value import Op, Trait
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import winograd as wg
from eqsat.ops.constants import leaf

MEANINGS: dict[Op[...], Callable[..., Tensor]] = {}
#: A filter whose size is known, and no more than this, is summed tap by tap.
_UNROLLED = 7


def _means(op: Op[...]) -> Callable[[Any], Any]:
    return lambda function: MEANINGS.setdefault(op, function)


def are_static(*sizes: Count) -> Any:
    return z3.Not(z3.Or(False, *(n.dynamic for n in sizes)))


def _agree(a: Count, b: Count) -> Any:
    return z3.And(a.value == b.value, z3.And(a.dynamic) == z3.And(b.dynamic))


def broadcast_shape(path: Path, shapes: Sequence[Sequence[Any]]) -> tuple[Count, ...]:
    require(len({len(shape) for shape in shapes}) == 1, "the operands differ in rank")
    found = []
    for axis in zip(*shapes, strict=True):
        a, *others = (count(path, n) for n in axis)
        for b in others:
            one = a.equals(1)
            path.assume(z3.Or(one, b.equals(1), _agree(a, b)))
            dynamic = z3.If(one, z3.And(b.dynamic), z3.And(a.dynamic))
            a = Count(path, z3.If(one, b.value, a.value), dynamic)
        found.append(a)
    return tuple(found)


def elementwise(op: Op[...], xs: Sequence[Tensor], attrs: Sequence[Any]) -> Tensor:
    world, given = xs[0].world, xs[-1].of
    world.typed = True
    stand_ins = [leaf(i, Type((), x.of)) for i, x in enumerate(xs)]
    to = op.type_rule(*stand_ins, *attrs).element
    if Trait.RETYPES in op.traits and to is given:
        return xs[0]
    if op is ew.cast and world.relaxed and given.is_float and to.is_float:
        same = Tensor(world, xs, xs[0].dims, to, xs[0].read)
        same.form, same.fixed = xs[0].form, xs[0].fixed
        return same

    def read(index: Index) -> Any:
        is_ring = world.is_real(to) and (
            to.kind == "int" or (to.is_float and world.relaxed)
        )
        places = [x.broadcast(index) if xs[1:] else index for x in xs]
        found = [x.read(place) for x, place in zip(xs, places, strict=True)]
        if is_ring and any(isinstance(item, Sum) for item in found):
            if op is ew.mul:
                return Sum.of(found[0]).times(found[1])
            if signs := {ew.add: (1, 1), ew.sub: (1, -1), ew.negate: (-1,)}.get(op):
                return Sum.weighted(zip(signs, found, strict=True))
        found = [
            x.opaque(place) if isinstance(item, Sum) else item
            for x, place, item in zip(xs, places, found, strict=True)
        ]
        if not any(world.is_real(e) for e in (to, *(x.of for x in xs))):
            return scalars.applied(op, found, given, to)
        if is_ring and op is ew.div and to.is_float:
            inverse = world.function("1/", to, found[1:])
            world.path.assume(z3.Or(found[1] == 0, found[1] * inverse == 1))
            return found[0] * inverse
        ordered = world.relaxed and given.is_float
        # With sums, a truth value is a real too, and nothing is known of it.
        ordered &= not (world.has_sums and (op is ew.select or not to.is_float))
        if (is_ring and op in scalars.RING) or (ordered and op in scalars.REALS):
            return scalars.REALS[op](*found)
        types = ["float" if world.relaxed and e.is_float else e for e in (given, to)]
        return world.function(f"{op} {types}", to, found)

    dims = broadcast_shape(world.path, [x.dims for x in xs])
    return Tensor(world, [op, *xs], dims, to, read)


def _moved(
    made_of: Sequence[Any], dims: Sequence[Any], place: Callable[[Index], Index]
) -> Tensor:
    x = made_of[1]
    return Tensor(x.world, made_of, dims, x.of, lambda i: x.read(place(i)), moves=True)


def _an_axis(x: Tensor, axis: int) -> None:
    if not 0 <= axis < x.rank:
        raise NoProof("an axis is out of range")


@_means(mv.transpose)
def _(x: Tensor, perm: Sequence[int]) -> Tensor:
    require(sorted(perm) == list(range(x.rank)), "it does not permute the axes")
    dims = [x.dims[i] for i in perm]
    return _moved(
        ["transpose", x, perm],
        dims,
        lambda i: [i[perm.index(a)] for a in range(x.rank)],
    )


@_means(mv.reverse)
def _(x: Tensor, axis: int) -> Tensor:
    require(0 <= axis < x.rank, "there is no such axis")
    last = x.dims[axis].value - 1
    return _moved(
        ["reverse", x, axis], x.dims, lambda i: mv.replaced(i, axis, last - i[axis])
    )


@_means(mv.broadcast)
def _(x: Tensor, to: Sequence[Any]) -> Tensor:
    require(len(to) == x.rank, "a broadcast keeps the rank")
    for a, b in zip(x.dims, x.world.sizes(to), strict=True):
        x.path.need(z3.Or(a.value == 1, a.value == b.value), are_static(a))
        x.path.need(b.value >= 0)
    return _moved(["broadcast", x, to], to, x.broadcast)


@_means(mv.slice_)
def _(
    x: Tensor, starts: Sequence[Any], sizes: Sequence[Any], steps: Sequence[Any]
) -> Tensor:
    require(len(starts) == len(sizes) == x.rank, "a slice needs every axis")
    lists = map(x.world.sizes, (starts, sizes, steps or [1] * x.rank))
    axes = list(zip(x.dims, *lists, strict=True))
    for axis in axes:
        n, start, size, step = (item.value for item in axis)
        inside = z3.And(start >= 0, step > 0, start + (size - 1) * step < n)
        x.path.need(z3.Or(size == 0, inside), are_static(*axis))
        x.path.need(size >= 0)

    def place(index: Index) -> Index:
        return [a[1].value + i * a[3].value for a, i in zip(axes, index, strict=True)]

    return _moved(["slice", x, axes], sizes, place)


@_means(mv.pad)
def _(
    x: Tensor,
    value: Tensor,
    low: Sequence[Any],
    high: Sequence[Any],
    gaps: Sequence[Any],
) -> Tensor:
    require(not value.dims and value.of is x.of, "pad with a scalar of the same type")
    require(len(low) == len(high) == x.rank, "padding needs every axis")
    lists = map(x.world.sizes, (low, high, gaps or [0] * x.rank))
    axes, dims = list(zip(x.dims, *lists, strict=True)), []
    for n, a, b, gap in axes:
        dims.append(a + n + (n - 1) * gap + b if gaps else a + n + b)
        for side in (a, b):
            x.path.need(side.value >= 0, are_static(side))
        x.path.need(z3.And(gap.value >= 0, dims[-1].value >= 0))

    def read(index: Index) -> Any:
        inside, place = [], []
        for (n, a, _, gap), i in zip(axes, index, strict=True):
            i = i - a.value
            place.append(i / (gap.value + 1) if gaps else i)
            inside += [i >= 0, place[-1] < n.value]
            inside += [i % (gap.value + 1) == 0] if gaps else []
        return choice(z3.And(True, *inside), x.read(place), value.read([]))

    return Tensor(x.world, ["pad", x, value, axes], dims, x.of, read, moves=True)


@_means(mv.concat)
def _(xs: Sequence[Tensor], axis: int) -> Tensor:
    first, *rest = xs
    _an_axis(first, axis)
    require(all((x.rank, x.of) == (first.rank, first.of) for x in rest), "they differ")
    for x, i in itertools.product(rest, range(first.rank)):
        first.path.assume(*[_agree(x.dims[i], first.dims[i])] * (i != axis))
    starts = list(itertools.accumulate([0, *(x.dims[axis] for x in xs)]))

    def read(index: Index) -> Any:
        found = first.read(index)
        for x, start in zip(rest, starts[1:], strict=False):
            i = index[axis] - count(x.path, start).value
            found = choice(i >= 0, x.read(mv.replaced(index, axis, i)), found)
        return found

    dims = mv.replaced(first.dims, axis, starts[-1])
    return Tensor(first.world, ["concat", *xs, axis], dims, first.of, read, moves=True)


# Z3 is poor at dividing by symbols. So an index that joins axes keeps its `digits`, one
# that was split off keeps its `whole`, and the next reshape can often undo either.
Digits = list[tuple[Any, Any]]


def _product(extents: Sequence[Any]) -> Any:
    return z3.simplify(math.prod(extents, start=z3.IntVal(1)))


def _joined(digits: Digits) -> Any:
    whole, parts = getattr(digits[0][0], "whole", (None, [])) if digits else (None, [])
    pairs = zip(digits, parts, strict=False)
    if (
        digits
        and len(parts) == len(digits)
        and all(a[0] is b[0] and a[1].eq(b[1]) for a, b in pairs)
    ):
        return whole
    if len(digits) == 1:
        return digits[0][0]
    flat = z3.IntVal(0)
    for digit, extent in digits:
        flat = flat * extent + digit
    flat.digits = digits
    return flat


def _split(flat: Any, extents: Sequence[Any]) -> list[Any]:
    if len(extents) == 1:
        return [flat]
    parts = [(flat / _product(extents[i + 1 :]) % n, n) for i, n in enumerate(extents)]
    for digit, _ in parts:
        digit.whole = flat, parts
    return [digit for digit, _ in parts]


@_means(mv.reshape)
def _(x: Tensor, to: Sequence[Any]) -> Tensor:
    path, dims = x.path, x.world.sizes(to)
    old, new = ([n.value for n in side] for side in (x.shape, dims))
    path.need(_product(old) == _product(new), are_static(*x.dims, *dims))
    path.need(z3.And(True, *(n >= 0 for n in new)))

    def place(index: Index) -> Index:
        digits: Digits = []
        for i, n in zip(index, new, strict=True):
            own = getattr(i, "digits", [])
            fits = own and path.holds(_product([m for _, m in own]) == n)
            digits += own if fits else [(i, n)]
        found, rest = list[Any](), old
        while rest:
            # The shortest runs of last axes that hold the same elements.
            runs = itertools.product(range(1, len(digits)), range(1, len(rest)))
            i, j = next(
                (
                    (i, j)
                    for i, j in sorted(runs, key=sum)
                    if path.holds(
                        _product([m for _, m in digits[-i:]]) == _product(rest[-j:])
                    )
                ),
                (len(digits), len(rest)),
            )
            found = _split(_joined(digits[-i:]), rest[-j:]) + found
            digits, rest = digits[:-i], rest[:-j]
        return found

    return _moved(["reshape", x, dims], dims, place)


def _factor(x: Tensor, to: Element) -> None:
    """Check that x enters a sum in this type as it is."""
    x.world.typed = True
    widens = (
        x.of.kind == to.kind and x.of.bits < to.bits and (to.is_float or x.in_range)
    )
    reals = x.world.relaxed and x.of.is_float and to.is_float
    if (
        not x.world.is_real(to)
        or to.kind == "bool"
        or not (x.of is to or widens or reals)
    ):
        raise NoProof("the types of a product are not modelled")


@_means(pr.matmul)
def _(a: Tensor, b: Tensor, widen: Element | None) -> Tensor:
    require(a.rank == b.rank and a.rank in (2, 3), "matmul takes rank 2 or 3")
    require(widen or a.of is b.of, "the types differ")
    for x in (a, b):
        _factor(x, widen or a.of)
    pairs = zip([*a.dims[:-2], a.dims[-1]], b.dims[:-1], strict=True)
    a.path.assume(*(_agree(*pair) for pair in pairs))
    k = z3.Int(a.path.name("k"))

    def read(index: Index) -> Sum:
        *batch, i, j = index
        product = Sum.of(a.read([*batch, i, k])).times(b.read([*batch, k, j]))
        return product.over(k, a.dims[-1].value)

    return Tensor(
        a.world, ["matmul", a, b], [*a.dims[:-1], b.dims[-1]], widen or a.of, read
    )


def _less(item: Any, zero_point: Count, path: Path) -> Any:
    if path.holds(zero_point.value == 0):
        return item
    if isinstance(item, Sum):
        return Sum.weighted([(1, item), (-1, z3.ToReal(zero_point.value))])
    return item - z3.ToReal(zero_point.value)


def _convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    window: pr.Window,
    zero_points: Any,
    depthwise: bool,
) -> Tensor:
    require((x.rank, w.rank, bias.rank) == (4, 4 - depthwise, 4), "wrong shapes")
    world, path, size = x.world, x.path, w.dims[-3:-1]
    for operand in (x, w):
        _factor(operand, bias.of)
    path.assume(_agree(x.dims[3], w.dims[-1]))
    strides, gaps, zeros = map(world.sizes, (*window[:2], zero_points))
    sides, counts = [world.sizes(pair) for pair in window.padding], []
    for n, k, s, d, (a, b) in zip(x.dims[1:3], size, strides, gaps, sides, strict=True):
        path.need(z3.And(s.value > 0, d.value > 0, a.value >= 0, b.value >= 0))
        counts.append((n + a + b - (k - 1) * d - 1) // s + 1)
        path.need(counts[-1].value >= 0, are_static(counts[-1]))
    dims = [x.dims[0], *counts, w.dims[-1 if depthwise else 0]]
    path.assume(
        *(
            z3.Or(b.equals(1), _agree(b, n))
            for b, n in zip(bias.dims, dims, strict=True)
        )
    )
    row, column, channel = (z3.Int(path.name("k")) for _ in range(3))

    def summand(index: Index, taps: Sequence[Any]) -> Sum:
        n, *pixel, f = index
        axes = zip(pixel, taps, strides, gaps, sides, strict=True)
        place = [i * s.value + k * d.value - p[0].value for i, k, s, d, p in axes]
        inside = [
            z3.And(i >= 0, i < m.value) for i, m in zip(place, x.dims[1:3], strict=True)
        ]
        a = _less(x.read([n, *place, f if depthwise else channel]), zeros[0], path)
        b = _less(
            w.read([*taps, f] if depthwise else [f, *taps, channel]), zeros[1], path
        )
        return Sum.of(choice(z3.And(inside), a, z3.RealVal(0))).times(b)

    def read(index: Index) -> Sum:
        known = [path.only_value(k.value) for k in size]
        if all(k is not None and k <= _UNROLLED for k in known):
            taps = itertools.product(*(map(z3.IntVal, range(k or 0)) for k in known))
            total = Sum.weighted((1, summand(index, tap)) for tap in taps)
        else:
            total = summand(index, [row, column])
            total = total.over(row, size[0].value).over(column, size[1].value)
        total = total if depthwise else total.over(channel, x.dims[3].value)
        return Sum.weighted([(1, total), (1, bias.read(bias.broadcast(index)))])

    made_of = ["conv", x, w, bias, strides, gaps, sides, zeros, depthwise]
    return Tensor(world, made_of, dims, bias.of, read)


MEANINGS[pr.conv] = lambda *given: _convolution(*given, depthwise=False)  # type: ignore[misc]
MEANINGS[pr.depthwise_conv] = lambda *given: _convolution(*given, depthwise=True)  # type: ignore[misc]


def _transform(
    matrices: Sequence[Array], rows: Sequence[Any], read: Callable[[int, int], Any]
) -> Sum:
    """One element of `first @ tile @ second.T`, with the matrices as the rationals that they round."""
    lines = []
    for matrix, row in zip(matrices, rows, strict=True):
        if not z3.is_int_value(row := z3.simplify(row)):
            raise NoProof("a position in a tile is not known")
        line = matrix[row.as_long()].tolist()
        lines.append([Fraction(n).limit_denominator(1 << 16) for n in line])
        if [*map(float, lines[-1])] != line:
            raise NoProof("a transform is not in small rationals")
    pairs = itertools.product(*map(enumerate, lines))
    return Sum.weighted((a * b, read(i, j)) for (i, a), (j, b) in pairs if a and b)


def _tiled(x: Tensor, rank: int) -> Callable[[Index], Any]:
    """Reads x, and each element only once."""
    if x.rank != rank or not (x.of.is_float and x.world.relaxed):
        raise NoProof("Winograd's transforms are modelled on reals")
    x.world.typed = True
    known: dict[tuple[int, ...], tuple[Index, Any]] = {}

    def read(index: Index) -> Any:
        key = tuple(i.get_id() for i in index)
        if key not in known:
            known[key] = index, x.read(index)
        return known[key][1]

    return read


@_means(wg.winograd_filter)
def _(w: Tensor, tiles: wg.Tiles) -> Tensor:
    at, (f, h, v, c), (a, b) = _tiled(w, 4), w.dims, tiles
    w.path.assume(h.equals(a.r), v.equals(b.r))

    def read(index: Index) -> Sum:
        *point, c, f = index
        return _transform(
            [a.g, b.g], point, lambda i, j: at([f, z3.IntVal(i), z3.IntVal(j), c])
        )

    return Tensor(w.world, ["filter", w, tiles], [a.alpha, b.alpha, c, f], w.of, read)


@_means(wg.winograd_input)
def _(x: Tensor, tiles: wg.Tiles) -> Tensor:
    at, (n, *image, c), (a, b) = _tiled(x, 4), x.dims, tiles
    spans = [(size - t.r + 1, t.m) for size, t in zip(image, tiles, strict=True)]
    for span, m in spans:
        x.path.assume(span.value % m == 0)
        x.path.need(span.value >= 0)

    def read(index: Index) -> Sum:
        *point, y, z, n, c = index
        return _transform(
            [a.bt, b.bt], point, lambda i, j: at([n, y * a.m + i, z * b.m + j, c])
        )

    dims = [a.alpha, b.alpha, *(span // m for span, m in spans), n, c]
    return Tensor(x.world, ["input", x, tiles], dims, x.of, read)


@_means(wg.winograd_output)
def _(y: Tensor, bias: Tensor, tiles: wg.Tiles) -> Tensor:
    at, (ah, aw, th, tw, n, f), (a, b) = _tiled(y, 6), y.dims, tiles
    require(bias.rank == 4 and y.of is bias.of, "the bias does not fit")
    dims = [n, th * a.m, tw * b.m, f]
    y.path.assume(ah.equals(a.alpha), aw.equals(b.alpha))
    y.path.assume(
        *(
            z3.Or(p.equals(1), _agree(p, q))
            for p, q in zip(bias.dims, dims, strict=True)
        )
    )

    def read(index: Index) -> Sum:
        n, h, w, f = index
        rest, parts = [h / a.m, w / b.m, n, f], [bias.read(bias.broadcast(index))]
        for p, q in itertools.product(*(map(z3.IntVal, range(t.m)) for t in tiles)):
            pixel = _transform(
                [a.at, b.at],
                [p, q],
                lambda i, j: at([z3.IntVal(i), z3.IntVal(j), *rest]),
            )
            parts.append(pixel.where(z3.And(h % a.m == p, w % b.m == q)))
        return Sum.weighted((1, part) for part in parts)

    return Tensor(y.world, ["output", y, bias, tiles], dims, y.of, read)
