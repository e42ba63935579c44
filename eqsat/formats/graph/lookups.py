"""Lookups, scatters and divisions that no data can make fail.

Each notes what the framework would raise on as a condition, and meanwhile keeps to
what is safe. So a back end may do the work first, and look at the conditions last.
"""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.errors import require
from eqsat.formats.graph.conditions import Conditions
from eqsat.ir.affine import inverse
from eqsat.ir.sizes import Dim, is_static, product, smaller
from eqsat.ir.types import I32, I64, INDEX, Element
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, extent, iota
from eqsat.ops.reductions import reduce
from eqsat.ops.resampling import MAX_POSITIONS
from eqsat.ops.scatters import scatter_rows

BY_ZERO = "an integer is divided by zero"


def number(size: Dim, rank: int, element: Element = I64) -> Value:
    """A size as a tensor of one element."""
    return ew.cast(mv.reshape(ew.cast(extent(size), I64), [1] * rank), element)


def counting(size: Dim, axis: int, rank: int) -> Value:
    """0, 1, ... along one axis, in i64."""
    return mv.along(ew.cast(iota(size), I64), axis, rank)


def throughout(truths: Value) -> Value:
    """Whether all of these hold, as a truth of rank 0."""
    truths = mv.unbroadcast(truths)
    if truths.type.size != 1:
        truths = reduce(truths, ew.and_, range(truths.rank))
    return mv.reshape(truths, ())


def positions(
    conditions: Conditions, indices: Value, size: Dim, message: str, wraps: bool
) -> Value:
    """Indices into an axis. If it `wraps`, the negative ones count from its end."""
    require(indices.element.kind == "int" and size != 0, "nothing can be looked up")
    conditions.at_least(size, smaller(indices.type.size, 1), message)
    at, whole = ew.cast(indices, I64), number(size, indices.rank)
    at = ew.select(ew.greater(0, at), at + whole, at) if wraps else at
    inside = ew.clamp(at, 0, number(size - 1, at.rank))
    conditions.add(throughout(ew.equal(inside, at)), message)
    return ew.cast(inside, INDEX)


def followed(shape: Sequence[Dim], first: int, rank: int) -> list[Value]:
    """The indices of axes that a lookup keeps, and that start at `first` in its result."""
    return [mv.along(iota(size), i, rank) for i, size in enumerate(shape, first)]


def elements_at(conditions: Conditions, x: Value, axis: int, at: Value) -> list[Value]:
    """For each axis of x, the position that an element of `at` stands for."""
    for i, sizes in enumerate(zip(x.shape, at.shape, strict=True)):
        if i != axis:
            conditions.at_least(*sizes)
    return [*mv.replaced(followed(at.shape, 0, x.rank), axis, at)]


def taken(x: Value, axis: int, at: Value) -> Value:
    """x at these positions along an axis, whose place their axes take."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if at.is_constant and is_static([size]) and int(at.type.size) <= MAX_POSITIONS:
        rows = mv.take(x, axis, array_of(at).ravel().tolist())
        return mv.reshape(rows, (*before, *at.shape, *after))
    shape = (*[1] * axis, *at.shape, *[1] * len(after))
    return mv.gather(
        [
            x,
            *followed(before, 0, len(shape)),
            mv.reshape(at, shape),
            *followed(after, axis + at.rank, len(shape)),
        ]
    )


def scattered(
    x: Value,
    axes: Sequence[int],
    at: Sequence[Value],
    updates: Value,
    combine: Op[...] | None,
) -> Value:
    """x with `updates` at the positions `at` along `axes`, as `scatter_rows` puts them.

    The positions broadcast to one shape. `updates` has that, and then x's other axes.
    """
    order = [*axes, *(i for i in range(x.rank) if i not in axes)]
    turned, points = mv.transpose(x, order), mv.broadcast_shape([i.shape for i in at])
    row = ew.cast(at[0], I64)
    for axis, position in zip(axes[1:], at[1:], strict=True):
        row = row * number(x.shape[axis], row.rank) + ew.cast(position, I64)
    count, width = product(points), product(turned.shape[len(axes) :])
    rows = scatter_rows(
        mv.reshape(turned, (product(turned.shape[: len(axes)]), width)),
        mv.reshape(ew.cast(mv.broadcast(row, points), INDEX), (count,)),
        mv.reshape(updates, (count, width)),
        combine,
    )
    return mv.transpose(mv.reshape(rows, turned.shape), inverse(order))


def divisor(conditions: Conditions, y: Value, message: str = BY_ZERO) -> Value:
    """Integers to divide by."""
    conditions.add(throughout(ew.not_equal(y, 0)), message)
    return ew.select(ew.equal(y, 0), 1, y)


def differ_in_sign(rest: Value, y: Value) -> Value:
    return ew.and_(ew.not_equal(rest, 0), ew.xor(ew.greater(0, rest), ew.greater(0, y)))


def floored_rest(x: Value, y: Value) -> Value:
    """Python's `%`, whose result has the sign of y."""
    rest = ew.rem(x, y)
    return ew.select(differ_in_sign(rest, y), rest + y, rest)


def truncated(x: Value, to: Element) -> Value:
    """Floats as integers, as x86 converts them: what does not fit gives the lowest.

    A plain cast leaves that open, and a compiler may then drop a check of the result.
    """
    wide = I64 if to.bits > 32 else I32
    limit = 1 << wide.bits - 1
    fits = ew.greater(float(limit), ew.absolute(x))
    return ew.cast(ew.select(fits, ew.cast(x, wide), -limit), to)
