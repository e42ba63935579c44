"""Running sums and the like."""

from __future__ import annotations

from eqsat.errors import require
from eqsat.ir.sizes import Size
from eqsat.ir.types import Type
from eqsat.ir.value import Op, Trait, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import dtype_source, iota
from eqsat.ops.reductions import COMBINERS, can_combine, identity, reduce, wrapped
from eqsat.ops.sampling import Arguments, Source, along_an_axis


@op
def scan(x: Value, axis: int, combine: Op[...]) -> Type:
    """Combine each element with all before it along an axis, in any order."""
    require(can_combine(combine, x.element), f"cannot scan {x.element} by {combine}")
    require(0 <= axis < x.rank, f"there is no axis {axis}")
    return x.type


scan.declare(Trait.SUMS | Trait.ANY_LAYOUT, roles=mv.on_one_axis, axis="axis")


@scan.sample
def _(s: Source, x: Value | None) -> Arguments:
    return *along_an_axis(s, x), s.pick(list(COMBINERS))


@scan.numpy
def _(v: Value, x: str) -> str:
    ufunc = COMBINERS[v.combine]
    return wrapped(v, f"{ufunc}.accumulate({x}, {v.axis}, {dtype_source(v.element)})")


@scan.define
def _(x: Value, axis: int, combine: Op[...]) -> Value:
    size, start = x.shape[axis], identity(combine, x.element)
    if isinstance(size, Size):
        # Each element reduces its own row of a triangle.
        row, column = (mv.along(iota(size), axis + i, x.rank + 1) for i in (0, 1))
        rows = mv.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
        before = ew.select(ew.greater_equal(row, column), rows, start)
        return mv.reshape(reduce(before, combine, [axis + 1]), x.shape)
    # Each step doubles how far back the elements reach.
    for step in range(max(size - 1, 0).bit_length()):
        low, high = (mv.replaced([0] * x.rank, axis, n << step) for n in (1, -1))
        x = combine(mv.pad_or_crop(x, start, low, high), x)
    return x
