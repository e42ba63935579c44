"""Softmax and LayerNorm, as exporters spell them out."""

from __future__ import annotations

import math

from eqsat.egraph.rule import rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.sizes import static
from eqsat.ir.types import F32, F64, Element
from eqsat.ir.value import Value, expand
from eqsat.ops.arithmetic import add, cast, div, exp, maximum, mul, sub
from eqsat.ops.constants import scalar, splat_of
from eqsat.ops.reductions import reduce, softmax
from eqsat.ops.sampling import Source

x, axis, axes, scale, share, to = variables("x axis axes scale share to")

_POWERS = exp(sub(x, reduce(x, maximum, axes)))


@rule(div(_POWERS, reduce(_POWERS, add, axes)), error=2)
def recognise_softmax(x: Value, axes: tuple[int, ...]) -> Value:
    """`exp(x - max) / sum` is a softmax, and a softmax is that."""
    require(len(axes) == 1, "it is over several axes")
    return softmax(x, axes[0])


@rule(softmax(x, axis), name="recognise-softmax", error=2)
def expand_softmax(x: Value, axis: int) -> Value | None:
    return expand(softmax(x, axis))


# A softmax's sum is at least 1. Any other may be so small that its reciprocal overflows.
@rule(
    mul(_POWERS, div(1, reduce(_POWERS, add, axes))), name="share-reciprocal", error=1
)
def reciprocal_as_division(x: Value, axes: tuple[int, ...]) -> Value:
    """Dividing by a softmax's sum is multiplying by its reciprocal, which is taken once."""
    powers = exp(sub(x, reduce(x, maximum, axes)))
    return div(powers, reduce(powers, add, axes))


@rule(div(_POWERS, reduce(_POWERS, add, axes)), name="share-reciprocal", error=1)
def division_as_reciprocal(x: Value, axes: tuple[int, ...]) -> Value:
    require(x.element in (F32, F64), "a reciprocal may be denormal")
    powers = exp(sub(x, reduce(x, maximum, axes)))
    return mul(powers, div(scalar(1, x), reduce(powers, add, axes)))


_WIDE = cast(x, F64)
_CENTRED = sub(_WIDE, mul(reduce(_WIDE, add, axes), share))


def _variance(s: Source) -> Value:
    x = cast(s.input(like=F32), F64)
    axes = [s.axis(x)]
    centred = sub(x, mul(reduce(x, add, axes), 1 / int(x.shape[axes[0]])))
    return cast(mul(reduce(mul(centred, centred), add, axes), s.pick([0.5, 3])), F32)


@sampled_by(_variance)
@rule(cast(mul(reduce(mul(_CENTRED, _CENTRED), add, axes), scale), to), error=16)
def narrow_variance(
    x: Value, axes: tuple[int, ...], share: Value, scale: Value, to: Element
) -> Value:
    """A variance needs no f64 once the error of the mean has been taken out too."""
    require(x.element is to is F32, "it is not from f32 to f32")
    require(splat_of(share) and splat_of(scale), "a factor is no constant number")
    count = math.prod(static([x.shape[axis] for axis in axes]))
    require(math.isclose(splat_of(share) * count, 1), "it subtracts no mean")
    # Far from zero, the mean is off by a good part of the spread. What is left of it
    # after the first step is small, and so is found to full precision.
    for _ in range(2):
        x = sub(x, mul(reduce(x, add, axes), cast(share, to)))
    return mul(reduce(mul(x, x), add, axes), cast(scale, to))
