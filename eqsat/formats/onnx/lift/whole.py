"""Products of dequantized tensors, as products of the integers that they came from."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat.ir.sizes import is_static, product
from eqsat.ir.types import F32, I8, I32
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv

#: So many products of two differences of bytes have a sum that fits in 32 bits.
_MOST_TERMS = (1 << 31) // 255**2


def _is_of_bytes(x: Value) -> bool:
    """Whether x is made of bytes, less a zero point."""
    x = x.args[0] if x.op is ew.sub else x
    while x.op in (ew.cast, ew.cast_unsigned) and x.element is not I8:
        x = x.args[0]
    return x.element is I8


def _apart(x: Value) -> tuple[Value, Value] | None:
    """The integers and the scale of what `DequantizeLinear` gives."""
    if x.op is mv.transpose and (found := _apart(x.args[0])):
        return mv.transpose(found[0], x.perm), mv.transpose(found[1], x.perm)
    if x.op is not ew.mul or x.element is not F32 or x.args[0].op is not ew.cast:
        return None
    [whole], scale = x.args[0].args, x.args[1]
    return (whole, scale) if whole.element is I32 and _is_of_bytes(whole) else None


def on_integers(
    multiply: Callable[[Value, Value], Value],
    x: Value,
    w: Value,
    summed: Sequence[int],
    arranged: Callable[[Value, int], Value],
) -> Value | None:
    """`multiply(x, w)`, if both are dequantized, by scales that no sum runs across.

    `summed` has the axes of the weights that it sums over, and `arranged` shapes their
    scales for a result of some rank.
    """
    left, right = _apart(x), _apart(w)
    if not (left and right and w.is_constant and is_static(w.shape)):
        return None
    varies = left[1].type.size != 1 or any(right[1].shape[i] != 1 for i in summed)
    if varies or int(product([w.shape[i] for i in summed])) > _MOST_TERMS:
        return None
    sums = multiply(left[0], right[0])
    scales = mv.reshape(left[1], [1] * sums.rank) * arranged(right[1], sums.rank)
    return ew.cast(sums, F32) * scales
