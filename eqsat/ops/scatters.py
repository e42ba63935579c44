"""Rows that are written to, or combined into, the places that indices name."""

from __future__ import annotations

from eqsat.errors import require
from eqsat.ir.types import I64, INDEX, Type
from eqsat.ir.value import Op, Trait, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import iota
from eqsat.ops.reductions import COMBINERS, can_combine, identity, reduce, wrapped


@op
def scatter_rows(x: Value, at: Value, rows: Value, combine: Op[...] | None) -> Type:
    """x (K, C) with each of `rows` (W, C) combined into row `at[w]`, which must exist.

    With no `combine`, it takes that row's place, and the last for one place stays.
    """
    require(x.rank == 2 and rows.shape == (*at.shape, x.shape[1]), "wrong shapes")
    require(at.element is INDEX and rows.element is x.element, "wrong types")
    require(not combine or can_combine(combine, x.element), f"cannot scatter {combine}")
    return x.type


scatter_rows.declare(Trait.SUMS)


@scatter_rows.numpy
def _(v: Value, x: str, at: str, rows: str) -> str:
    return wrapped(v, f"scatter_rows({x}, {at}, {rows}, {COMBINERS.get(v.combine)})")


@scatter_rows.define
def _(x: Value, at: Value, rows: Value, combine: Op[...] | None) -> Value:
    # Each row of the result looks at every index.
    (height, width), [count] = x.shape, at.shape
    hits = ew.equal(mv.along(iota(height), 0, 3), mv.along(at, 1, 3))
    if combine:
        start = identity(combine, x.element)
        own = ew.select(hits, mv.reshape(rows, (1, count, width)), start)
        return combine(x, mv.reshape(reduce(own, combine, [1]), x.shape))
    numbers = ew.select(hits, ew.cast(mv.along(iota(count), 1, 3), I64), -1)
    last = mv.reshape(reduce(numbers, ew.maximum, [1]), (height, 1))
    row = ew.cast(ew.maximum(last, 0), INDEX)
    written = mv.gather([rows, row, mv.along(iota(width), 1, 2)])
    return ew.select(ew.greater(0, last), x, written)
