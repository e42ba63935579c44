"""Interpolation, and TOSA's resize as its specification gives it, pixel by pixel."""

from __future__ import annotations

import itertools
from typing import Any

import z3

from eqsat.errors import require
from eqsat.ir.types import INDEX
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import resampling
from eqsat.prover.indices import Poly, at_least, either, equal, every
from eqsat.prover.meanings.elementwise import elementwise, inverse
from eqsat.prover.meanings.movement import an_axis, picked
from eqsat.prover.meanings.registry import means
from eqsat.prover.paths import NoProof
from eqsat.prover.sums import Sum
from eqsat.prover.tables import Index, Table, as_table
from eqsat.prover.tensors import Tensor, World


def positions(world: World, size: Any) -> Tensor:
    world.computes = world.ranked = True
    return Tensor(world, ["iota", size], [size], INDEX, lambda index: index[0].z3)


def extent(world: World, size: Any) -> Tensor:
    world.computes, [n] = True, world.sizes([size])
    return Tensor(world, ["extent", size], [], INDEX, lambda _: n.value.z3)


@means(resampling.interpolate)
def _(x: Tensor, axis: int, low: Any, high: Any, weight: Any) -> Tensor:
    an_axis(x, axis)
    x.world.cases.require(x.of.is_float)
    if not (isinstance(weight, Table) and x.world.has_sums):
        raise NoProof("its weights are not modelled")
    tables = [as_table(x.path, side) for side in (low, high)]
    x.path.assume(*(equal(t.shape[0].value, weight.shape[0].value) for t in tables))

    def read(index: Index) -> Sum:
        near, far = (Sum.of(x.read(picked(x, axis, t, index))) for t in tables)
        return near.plus(far.plus(near, -1).times(weight.at([index[axis]]).raw))

    dims = mv.replaced(x.dims, axis, weight.shape[0])
    return Tensor(x.world, ["blend", x, axis, low, high, weight], dims, x.of, read)


def _taps(
    x: Tensor, axis: int, i: Poly, sampling: resampling.Sampling
) -> tuple[list[Poly], Poly, Poly]:
    """The pixels before and after an output, how far it is past the first, and the unit."""
    unit, step, offset, _ = (n.value for n in x.world.sizes(sampling))
    position, last = i * step + offset, x.extents[axis] - 1
    pixel = Poly.atom(position.z3 / unit.z3)
    pixels = [either(at_least(p, 0), p, Poly.of(0)) for p in (pixel, pixel + 1)]
    return (
        [either(at_least(p, last), last, p) for p in pixels],
        position - pixel * unit,
        unit,
    )


@means(resampling.resize)
def _(x: Tensor, rows: Any, columns: Any, bilinear: bool, to: Any) -> Tensor:
    require(x.rank == 4, "it is no image")
    world, wide = x.world, elementwise(ew.cast, [x], [to])
    size = [
        world.call(s.resized, n)
        for s, n in zip((rows, columns), x.dims[1:], strict=False)
    ]
    x.path.need(every(*(at_least(n.value, 1) for n in (*x.dims[1:3], *size))))

    def read(index: Index) -> Any:
        n, *pixel, c = index
        axes = [
            _taps(x, *axis) for axis in zip((1, 2), pixel, (rows, columns), strict=True)
        ]
        if not bilinear:
            near = (
                either(at_least(rest * 2, unit), b, a) for (a, b), rest, unit in axes
            )
            return wide.read([n, *near, c])
        weighted = []
        for pixels, rest, unit in axes:
            far, whole = Sum.of(z3.ToReal(rest.z3)), z3.ToReal(unit.z3)
            if to.is_float:
                far, whole = far.times(inverse(world, whole)), z3.RealVal(1)
            weighted.append(
                [*zip(pixels, (Sum.of(whole).plus(far, -1), far), strict=True)]
            )
        return Sum.weighted(
            (1, a.times(b).times(wide.read([n, i, j, c])))
            for (i, a), (j, b) in itertools.product(*weighted)
        )

    made_of = ["resize", x, rows, columns, bilinear, to]
    return Tensor(world, made_of, [x.dims[0], *size, x.dims[3]], to, read)
