"""For an op that was just computed: the gradient of an operand, from that of its result.

They only estimate how far a rounding travels, so they need not be exact at a kink.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.ir.registry import Registry
from eqsat.ir.types import Array
from eqsat.ir.value import Op, Trait, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions

Back = Callable[[Array], Array]


class Computed(NamedTuple):
    term: Value
    operands: Sequence[Array]
    result: Array
    again: Callable[[Sequence[Array]], Array]  #: the same op, on other operands


#: Given the operand's position. What it gives holds on to no more than it needs.
Adjoint = Callable[[Computed, int], Back | None]
_ADJOINTS: Registry[Op[...], Adjoint] = Registry()
#: The step of a difference quotient, as a share of the operand or of 1/8.
_STEP = 2.0**-7
#: The derivative by operand i, from the operands x and the result y.
_SLOPES: dict[Op[...], Callable[[Sequence[Array], Array, int], Array | float]] = {
    ew.add: lambda x, y, i: 1,
    ew.sub: lambda x, y, i: -1 if i else 1,
    ew.mul: lambda x, y, i: x[1 - i],
    ew.div: lambda x, y, i: (-y if i else 1) / x[1],
    ew.exp: lambda x, y, i: y,
    ew.log: lambda x, y, i: 1 / x[0],
    ew.sqrt: lambda x, y, i: 0.5 / y,
    ew.rsqrt: lambda x, y, i: -0.5 * y / x[0],
    ew.erf: lambda x, y, i: np.exp(-np.minimum(x[0] ** 2, 50)) * (2 / math.pi**0.5),
    ew.tanh: lambda x, y, i: 1 - y * y,
    ew.sigmoid: lambda x, y, i: y * (1 - y),
    ew.select: lambda x, y, i: x[0] == (i == 1),
    ew.cast: lambda x, y, i: 1,
    **dict.fromkeys((ew.maximum, ew.minimum, ew.clamp), lambda x, y, i: x[i] == y),
}


def adjoint_of(term: Value) -> Adjoint | None:
    if term.op in _ADJOINTS:
        return _ADJOINTS[term.op]
    if Trait.ELEMENTWISE in term.op.traits:
        return _elementwise
    return _moved if term.op.traits & (Trait.REARRANGES | Trait.ASSEMBLES) else None


def _summed_to(g: Array, shape: Sequence[int]) -> Array:
    axes = tuple(i for i, n in enumerate(shape) if n != g.shape[i])
    return np.asarray(g.sum(axes, keepdims=True)) if axes else g


def _quotient(c: Computed, i: int) -> Array:
    x = c.operands[i]
    step = np.maximum(np.abs(x), 1 / 8) * _STEP
    high, low = (
        c.again([*c.operands[:i], moved.astype(x.dtype), *c.operands[i + 1 :]])
        for moved in (x + step, x - step)
    )
    return np.asarray((high - low) / (2 * step))


def _elementwise(c: Computed, i: int) -> Back:
    op, shape = c.term.op, c.operands[i].shape
    slope: Array | float = 1
    if op in _SLOPES:
        slope = _SLOPES[op](c.operands, c.result, i)
    elif Trait.ROUNDS not in op.traits:  # on the whole, a rounding passes a change on
        slope = _quotient(c, i)
    if isinstance(slope, int) and slope == 1:
        return lambda g: _summed_to(g, shape)
    if np.result_type(slope).kind not in "bi" and not np.isfinite(np.sum(slope)):
        slope = np.nan_to_num(slope, posinf=0, neginf=0)
    return lambda g: _summed_to((g * slope).astype(np.float32, copy=False), shape)


@_ADJOINTS.of(mv.broadcast)
def _repeated(c: Computed, _: int) -> Back:
    shape = c.operands[0].shape
    return lambda g: _summed_to(g, shape)


@_ADJOINTS.of(mv.view)
def _moved(c: Computed, i: int) -> Back:
    """The op itself shows where each element goes, when it is given their numbers."""
    shape, again = c.operands[i].shape, c.again
    blanks = [
        np.broadcast_to(np.int32(0), x.shape) if arg.element.is_float else x
        for arg, x in zip(c.term.args, c.operands, strict=True)
    ]
    is_view = c.term.op in (mv.reshape, mv.assume, mv.transpose, mv.slice_)

    def back(g: Array) -> Array:
        if is_view:
            place = again([found := np.zeros(shape, g.dtype)])
            if place.flags.writeable and np.may_share_memory(place, found):
                place[...] = g
                return found
        numbers = np.arange(1, math.prod(shape) + 1, dtype=np.int32).reshape(shape)
        places = again([*blanks[:i], numbers, *blanks[i + 1 :]])
        sums = np.bincount(places.astype(np.intp).ravel(), g.ravel(), numbers.size + 1)
        return sums[1:].astype(np.float32).reshape(shape)

    return back


@_ADJOINTS.of(pr.matmul)
def _product(c: Computed, i: int) -> Back:
    other = np.asarray(c.operands[1 - i], np.float32).swapaxes(-1, -2)
    return (lambda g: other @ g) if i else (lambda g: g @ other)


@_ADJOINTS.of(reductions.reduce)
def _reduced(c: Computed, _: int) -> Back | None:
    shape = c.operands[0].shape
    if c.term.combine in (ew.maximum, ew.minimum):
        chosen = c.operands[0] == c.result
        return lambda g: (
            g / chosen.sum(c.term.axes, np.float32, None, True).clip(1) * chosen
        )
    return (lambda g: np.broadcast_to(g, shape)) if c.term.combine is ew.add else None


def _under(
    tap: Sequence[int], counts: Sequence[int], *steps: Sequence[int]
) -> tuple[slice, ...]:
    """The elements that one tap of a window passes over, given strides and dilations."""
    axes = zip(tap, counts, *steps, strict=True)
    return tuple(slice(k * d, k * d + n * s, s) for k, n, s, d in axes)


@_ADJOINTS.of(reductions.pool)
def _pooled(c: Computed, _: int) -> Back:
    term, [x], y = c.term, c.operands, c.result

    def back(g: Array) -> Array:
        found = np.zeros(x.shape, np.float32)
        for tap in np.ndindex(*term.window):
            at = _under(tap, g.shape, term.strides, term.dilations)
            found[at] += g if term.combine is ew.add else g * (x[at] == y)
        return found

    return back


@_ADJOINTS.of(*pr.CONVOLUTIONS)
def _convolved(c: Computed, i: int) -> Back | None:
    (n, *size, channels), w, window = c.operands[0].shape, c.operands[1], c.term.window
    if i == 2:
        return _repeated(c._replace(operands=c.operands[2:]), 0)
    if i or min(map(min, window.padding)) < 0:
        return None
    w = np.asarray(w, np.float32)
    w = w.transpose(2, 0, 1)[..., None] if w.ndim == 3 else w
    groups = channels // w.shape[3]

    def back(g: Array) -> Array:
        padded = (m + sum(sides) for m, sides in zip(size, window.padding, strict=True))
        found = np.zeros((n, *padded, channels), np.float32)
        shares = g.reshape(-1, groups, len(w) // groups).swapaxes(0, 1)
        for tap in np.ndindex(*w.shape[1:3]):
            filters = w[:, tap[0], tap[1]].reshape(groups, -1, w.shape[3])
            if len(w) == groups:
                part = g.reshape(-1, groups, 1) * filters[:, 0]
            else:
                part = (shares @ filters).swapaxes(0, 1)
            at = _under(tap, g.shape[1:3], window.strides, window.dilations)
            found[:, at[0], at[1]] += part.reshape(*g.shape[:3], channels)
        (top, _), (left, _) = window.padding
        return found[:, top : top + size[0], left : left + size[1]]

    return back
