"""A fast form of a convolution, and the direct sum for the data that it would spread.

A form that multiplies by zeros takes a NaN or an infinity to outputs whose window lacks
it. One whose products cancel, as Winograd's do, takes the rounding of a huge value there
too. `contained` holds both forms, so that a program can choose as it runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.errors import require
from eqsat.ir.sizes import is_static, product, static
from eqsat.ir.types import F32, Type
from eqsat.ir.value import Op, Trait, Value, op
from eqsat.ir.walks import substitute
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, constant, is_finite, leaf
from eqsat.ops.products import Pair, Window
from eqsat.ops.reductions import pool, reduce
from eqsat.ops.winograd import to_spare

#: The tile of a form in which nothing cancels.
NO_TILE = (1, 1)
#: Beside a pixel so many times its own, F(4, 3) leaves a window up to 1e-4 of error.
_STANDS_OUT = 32
#: Channels whose weights are within this factor are taken to count alike, to save a pass.
_UNEVEN = 4


@op
def contained(
    fast: Value,
    x: Value,
    w: Value,
    bias: Value,
    kind: Op[...],
    window: Window,
    tile: Pair,
) -> Type:
    """`kind(x, w, bias, window)`, which `fast` is too unless an element of x is odd.

    The outputs of one `tile` are made from the same products.
    """
    require(kind(x, w, bias, window).type == fast.type, "the forms differ")
    require(tile == NO_TILE or is_static(w.shape[1:]), "a filter has a dynamic size")
    return fast.type


contained.declare(Trait.SUMS | Trait.PRODUCT)


def containing(direct: Value, fast: Value, tile: Pair = NO_TILE) -> Value:
    """`fast` in place of a convolution of any kind. Integers have no odd elements."""
    if not direct.element.is_float:
        return fast
    x, w, bias = direct.args
    return contained(fast, x, w, bias, direct.op, direct.window, tile)


class _Given(NamedTuple):
    position: int


def _stand_ins(given: Sequence[Value]) -> list[Value]:
    return [leaf(_Given(i), x.type) for i, x in enumerate(given)]


class Branch(NamedTuple):
    """A term that is computed only where it is needed. Its leaves stand for operands."""

    term: Value

    def over(self, given: Sequence[Value]) -> Value:
        return substitute(self.term, dict(zip(_stand_ins(given), given, strict=True)))


@op
def if_finite(operands: Sequence[Value], otherwise: Branch) -> Type:
    """The second operand if the first, one f32, is finite. Else a branch over the rest."""
    require(operands[0].type == Type((), F32), "the probe is not one f32")
    require(operands[1].type == otherwise.term.type, "the forms differ")
    return operands[1].type


if_finite.declare(Trait.SUMS)


def choice(test: Value, fast: Value, direct: Value, given: Iterable[Value]) -> Value:
    """`if_finite`, where `direct` is a term over `given` and constants."""
    read = [x for x in dict.fromkeys(given) if not x.is_constant]
    apart = substitute(direct, dict(zip(read, _stand_ins(read), strict=True)))
    return if_finite([test, fast, *read], Branch(apart))


def is_number(x: Value) -> Value:
    return ew.greater(math.inf, ew.absolute(x))


@if_finite.define
def _(operands: Sequence[Value], otherwise: Branch) -> Value:
    test, fast, *given = operands
    holds = mv.reshape(is_number(test), [1] * fast.rank)
    return ew.select(holds, fast, otherwise.over(given))


@op
def sum_all(x: Value) -> Type:
    """Of rank 0."""
    return x.type.with_shape(())


sum_all.declare(Trait.SUMS)


@sum_all.define
def _(x: Value) -> Value:
    rows = mv.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
    return mv.reshape(reduce(reduce(rows, ew.add, [0]), ew.add, [1]), ())


@op
def sum_squares(x: Value) -> Type:
    """Along the last axis, which stays with size 1."""
    return _sum_squares(x).type


def _sum_squares(x: Value) -> Value:
    return reduce(x * x, ew.add, [x.rank - 1])


sum_squares.declare(Trait.SUMS)
sum_squares.define(_sum_squares)


def _as_weighted(x: Value, w: Value) -> Value:
    """x, with each channel as large as it counts, where the filters differ much in that."""
    if not (w.is_constant and is_finite(w)):
        return x
    taps = array_of(w).reshape(-1, int(w.shape[3]))
    shares = np.einsum("ij,ij->j", taps, taps, dtype=np.float64, casting="unsafe")
    if shares.min() * _UNEVEN**2 >= shares.mean():
        return x
    return x * constant(np.sqrt(shares / shares.mean()).reshape(1, 1, 1, -1), F32)


def _largest(image: Value, size: Pair, strides: Pair) -> Value:
    return pool(image, ew.maximum, (1, 1, *size), (1, 1, *strides), [1] * 4)


def _tile_probe(x: Value, w: Value, window: Window, tile: Pair) -> Value:
    """A number that is finite unless a pixel is not, or dwarfs a window of its tile."""
    (n, *size, channels), (kh, kw) = x.shape, static(w.shape[1:3])
    energy = mv.reshape(sum_squares(_as_weighted(x, w)), (n, 1, *size))
    counts = window.counts(x.shape[1:3], (kh, kw))
    spare = [0, 0, *map(to_spare, counts, tile)]
    low, high = ([0, 0, *side] for side in zip(*window.padding, strict=True))
    image = mv.pad_or_crop(energy, 0, low, high)
    windows = _largest(image, (kh, kw), (1, 1))
    # A window of zeros has no scale, and black borders are common. It counts as ones.
    negated = ew.minimum(-windows, windows * 1e38 - int(channels))
    least = _largest(
        mv.pad(negated, constant(-math.inf, F32), [0] * 4, spare), tile, tile
    )
    span = tile[0] + kh - 1, tile[1] + kw - 1
    most = _largest(mv.pad(image, constant(0, F32), [0] * 4, spare), span, tile)
    room = ew.sqrt(least * -(_STANDS_OUT**2) - most)
    # Not every back end's maximum keeps a NaN.
    return sum_all(room) + sum_all(energy)


def probe(x: Value, w: Value, window: Window, tile: Pair) -> Value:
    """One f32, which is finite where the fast form of `contained` serves."""
    image = ew.cast(x, F32)
    return sum_all(image) if tile == NO_TILE else _tile_probe(image, w, window, tile)


@contained.define
def _(
    fast: Value,
    x: Value,
    w: Value,
    bias: Value,
    kind: Op[...],
    window: Window,
    tile: Pair,
) -> Value:
    direct = kind(x, w, bias, window)
    return choice(probe(x, w, window, tile), fast, direct, (x, w, bias))
