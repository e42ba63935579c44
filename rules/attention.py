"""Work on attention's scores, moved to its queries and its results, which are smaller."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from eqsat.egraph.rule import Rule, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.sizes import Shape, product, static
from eqsat.ir.types import F32, F64, Element
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.arithmetic import add, and_, cast, div, equal, exp, maximum, mul, select
from eqsat.ops.constants import constant, splat_of
from eqsat.ops.movement import reshape
from eqsat.ops.products import matmul, roomy
from eqsat.ops.reductions import reduce, softmax
from eqsat.ops.sampling import Source
from eqsat.rules.algebra import require_room

x, y, c, axis, axes, to, wide = variables("x y c axis axes to wide")


@rule(equal(cast(x, wide), c))
def compare_narrow(x: Value, wide: Element, c: Value) -> Value:
    """A float is compared with a number that its type holds, without being widened."""
    number = splat_of(c)
    floats = x.element.is_float and wide in (F32, F64) and x.element.bits < wide.bits
    require(floats and number is not None, "it is no widened float and number")
    narrow = constant(np.full(static(c.shape), number), x.element)
    require(splat_of(narrow) == number, "the number would be rounded")
    return equal(x, narrow)


@rule(reduce(equal(x, -math.inf), and_, axes))
def masked_by_maximum(x: Value, axes: tuple[int, ...]) -> Value:
    """A row is all -inf if its maximum is, which a softmax takes anyway."""
    return equal(reduce(x, maximum, axes), -math.inf)


def _powers(x: Value, axis: int, safe: bool) -> tuple[Value, Value]:
    """A softmax's numerators and its denominator. A `safe` row of -inf gives zeros."""
    top = reduce(x, maximum, [axis])
    powers = exp(ew.sub(x, maximum(top, float(x.element.limits.min)) if safe else top))
    total = reduce(powers, add, [axis])
    # Every other row holds exp(0).
    return powers, maximum(total, 1) if safe else total


def _safe_softmax(x: Value, axis: int, axes: tuple[int, ...]) -> Value:
    """PyTorch's: a row that is masked throughout gives zeros, and not NaN."""
    return select(equal(reduce(x, maximum, axes), -math.inf), 0, softmax(x, axis))


def _scores(s: Source) -> Value:
    return s.input(s.shape(3), s.pick([F32, F64]))


@sampled_by(lambda s: _safe_softmax(_scores(s), 1, (1,)))
@rule(_safe_softmax(x, axis, axes), error=2)
def mask_by_rows(x: Value, axis: int, axes: tuple[int, ...]) -> Value:
    """A softmax that spares masked rows needs to bound only its maximum and its sum."""
    require(axes == (axis,), "the check is along another axis")
    require_room(x)
    powers, total = _powers(x, axis, safe=True)
    return mul(powers, div(1, total))


#: From the scores, the values, and the shape that the product takes the weights in.
Attended = Callable[[Value, Value, Shape], Value]


def attention_rules(
    name: str,
    weights: Callable[..., Value],
    attended: Attended,
    like: Callable[..., Value],
) -> list[Rule]:
    """Rules for the product of `weights(scores, axis, axes)` with the values.

    Exporters may join the heads with the batch in between. The rules are listed with
    the file and the docstring of the function `like`.
    """

    def right(
        x: Value, y: Value, axis: int, axes: Shape | None = None, to: Shape = ()
    ) -> Value:
        require(axes is None or axes == (axis,), "the check is along another axis")
        to = to or x.shape
        rows = axis == x.rank - 1 and to[-1] == x.shape[-1]
        rows = rows and product(to[:-1]) == product(x.shape[:-1])  # they may be empty
        require(rows, "the softmax is not along the rows of the matrix")
        return attended(x, y, to)

    def sample(flat: bool, s: Source) -> Value:
        x = _scores(s)
        *batch, n = static(x.shape)
        to = (math.prod(batch), n) if flat else (*batch, n)
        values = s.operand([*to[:-2], n, 1 + s.below(4)], x.element)
        return matmul(reshape(weights(x, 2, (2,)), to), values)

    plain = weights(x, axis, axes)
    return [
        sampled_by(partial(sample, flat))(
            rule(matmul(left, y), name=name, error=4)(right).listed_as(like)
        )
        for flat, left in ((False, plain), (True, reshape(plain, to)))
    ]


def on_attention(name: str, attended: Callable[..., Value]) -> list[Rule]:
    """The same for both softmaxes. `attended` also learns whether it is the `safe` one."""
    forms: dict[bool, Callable[..., Value]]
    forms = {False: lambda x, axis, _: softmax(x, axis), True: _safe_softmax}
    return [
        made
        for safe, weights in forms.items()
        for made in attention_rules(
            name, weights, partial(attended, safe=safe), attended
        )
    ]


def divided_last(x: Value, y: Value, to: Shape, safe: bool) -> Value:
    """A softmax's division comes after its product with the values."""
    require_room(x)
    powers, total = _powers(x, x.rank - 1, safe)
    # The product with an empty row is 0, and must not be divided by its sum of 0.
    if not (safe or (isinstance(length := x.shape[-1], int) and length > 0)):
        total = maximum(total, 1)
    return mul(matmul(reshape(powers, to), y), reshape(div(1, total), (*to[:-1], 1)))


MADE = on_attention("divide-last", divided_last)


@rule(mul(matmul(x, y), c), error=2)
def scale_first(x: Value, y: Value, c: Value) -> Value:
    """One number that scales a product scales its left operand, and so its weights."""
    require(not (x.is_constant or y.is_constant), "weights can take the number")
    require(c.type.size == 1 and x.element.is_float, "the scale is no single float")
    # Scaling up might overflow, and scaling far down lose the operand's precision.
    least = 1e-6 if roomy(x.element) is x.element else 1 / 32
    require(least <= abs(splat_of(c) or 0) < 1, "the scale is not a little below 1")
    return matmul(mul(x, c), y)
