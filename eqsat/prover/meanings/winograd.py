"""Winograd's transforms, with their matrices as the rationals that they round."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from eqsat.errors import require
from eqsat.ir.types import Array
from eqsat.ops import winograd as wg
from eqsat.prover.indices import Poly, at_least, equal, every
from eqsat.prover.meanings.elementwise import fit
from eqsat.prover.meanings.registry import means
from eqsat.prover.paths import NoProof
from eqsat.prover.sums import Sum
from eqsat.prover.tables import Index
from eqsat.prover.tensors import Tensor


def _rationals(line: Array) -> list[Fraction]:
    found = [Fraction(n).limit_denominator(1 << 16) for n in line.tolist()]
    if [*map(float, found)] != line.tolist():
        raise NoProof("a transform is not in small rationals")
    return found


def _transform(
    matrices: Sequence[Array], point: Index, read: Callable[[Poly, Poly], Any]
) -> Sum:
    """One element of `first @ tile @ second.T`."""
    at, parts = functools.cache(read), []
    for rows in itertools.product(*(range(len(matrix)) for matrix in matrices)):
        if (here := every(*map(equal, point, rows))) is not False:
            lines = (_rationals(m[i]) for m, i in zip(matrices, rows, strict=True))
            pixels = itertools.product(*map(enumerate, lines))
            total = Sum.weighted(
                (a * b, at(Poly.of(i), Poly.of(j)))
                for (i, a), (j, b) in pixels
                if a and b
            )
            parts.append((1, total.where(here)))
    return Sum.weighted(parts)


def _check(x: Tensor, rank: int) -> None:
    require(x.rank == rank, "wrong shapes")
    x.world.cases.require(x.of.is_float)
    if not x.world.has_sums:
        raise NoProof("Winograd's transforms are modelled on reals")


@means(wg.winograd_filter)
def _(w: Tensor, tiles: wg.Tiles) -> Tensor:
    _check(w, 4)
    (f, h, v, c), (a, b) = w.dims, tiles
    w.path.assume(h.equals(a.r), v.equals(b.r))

    def read(index: Index) -> Sum:
        *point, c, f = index
        return _transform([a.g, b.g], point, lambda i, j: w.read([f, i, j, c]))

    return Tensor(w.world, ["filter", w, tiles], [a.alpha, b.alpha, c, f], w.of, read)


@means(wg.winograd_input)
def _(x: Tensor, tiles: wg.Tiles) -> Tensor:
    _check(x, 4)
    (n, *image, c), (a, b) = x.dims, tiles
    spans = [(size - t.r + 1, t.m) for size, t in zip(image, tiles, strict=True)]
    for span, m in spans:
        x.path.assume(equal(span.value % m, 0))
        x.path.need(at_least(span.value, 0))

    def read(index: Index) -> Sum:
        *point, y, z, n, c = index
        return _transform(
            [a.bt, b.bt], point, lambda i, j: x.read([n, y * a.m + i, z * b.m + j, c])
        )

    dims = [a.alpha, b.alpha, *(span // m for span, m in spans), n, c]
    return Tensor(x.world, ["input", x, tiles], dims, x.of, read)


@means(wg.winograd_output)
def _(y: Tensor, bias: Tensor, tiles: wg.Tiles) -> Tensor:
    _check(y, 6)
    (ah, aw, th, tw, n, f), (a, b) = y.dims, tiles
    y.world.cases.require(y.world.cases.same(y.of, bias.of))
    y.path.assume(ah.equals(a.alpha), aw.equals(b.alpha))
    fit(bias, dims := [n, th * a.m, tw * b.m, f])

    def read(index: Index) -> Sum:
        n, h, w, f = index
        rest, point = [h // a.m, w // b.m, n, f], [h % a.m, w % b.m]
        pixel = _transform([a.at, b.at], point, lambda i, j: y.read([i, j, *rest]))
        return pixel.plus(bias.read(bias.broadcast(index, made.extents)))

    made = Tensor(y.world, ["output", y, bias, tiles], dims, y.of, read)
    return made
