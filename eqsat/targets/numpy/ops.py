"""Ops that stand for one of the NumPy kernels.

Each is declared by its definition. That is what `--target numpy` writes, so the output
is plain Linalg, in which the lowering finds the op again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from eqsat.errors import require
from eqsat.ir.data import SMALL
from eqsat.ir.types import F32, Type
from eqsat.ir.value import Op, P, Trait, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import products as pr
from eqsat.ops.constants import array_of, dtype_source, is_zero
from eqsat.ops.movement import reshape, slice_, transpose
from eqsat.ops.sampling import Arguments, Source
from eqsat.ops.winograd import TILES, Tiles, by_tiles, winograd_output

#: Each op here, and whether its kernel takes `out=`. All give a new array.
KERNELS: dict[Op[...], bool] = {}
#: What `by_rows` takes.
UFUNCS: dict[Op[...], str] = {
    ew.add: "np.add",
    ew.sub: "np.subtract",
    ew.mul: "np.multiply",
    ew.div: "np.divide",
    ew.maximum: "np.maximum",
    ew.minimum: "np.minimum",
}


def _kernel(
    source: str = "", traits: Trait = Trait.NONE, out: bool = False
) -> Callable[[Callable[P, Value]], Op[P]]:
    def declare(definition: Callable[P, Value]) -> Op[P]:
        def type_rule(*arguments: P.args, **named: P.kwargs) -> Type:
            return definition(*arguments, **named).type

        declared: Op[P] = Op(functools.wraps(definition)(type_rule))
        declared.declare(traits)
        declared.define(definition)
        declared.numpy(lambda _, *names: source.format(*names))
        KERNELS[declared] = out
        return declared

    return declare


@_kernel("leaky({0}, {1})", out=True)
def leaky(x: Value, slope: Value) -> Value:
    """A leaky ReLU, for slopes in (0, 1]."""
    return ew.select(ew.greater(x, 0), x, ew.mul(x, slope))


@_kernel("leaky({0}, {1}, signed_zero=False)", out=True)
def two_sided(x: Value, slope: Value) -> Value:
    """`leaky` as a sum of its two sides, which is never -0."""
    return ew.add(ew.maximum(x, 0), ew.mul(ew.minimum(x, 0), slope))


@_kernel("by_rows(np.fmax, {0}, {1})", out=True)
def above(x: Value, bound: Value) -> Value:
    """x where it is above a bound, and else the bound, for NaN too."""
    return ew.select(ew.greater(x, bound), x, bound)


@_kernel("select({0}, {1}, {2})")
def select_bits(condition: Value, x: Value, y: Value) -> Value:
    """`select`, with no branch for each element."""
    return ew.select(condition, x, y)


@_kernel("{0}.clip({1}, {2})", out=True)
def clip(x: Value, low: Value, high: Value) -> Value:
    """`clamp` in one pass."""
    return ew.clamp(x, low, high)


@_kernel(out=True)
def by_rows(x: Value, y: Value, combine: Op[...]) -> Value:
    """`combine` with one number, or with one for each channel, in long rows."""
    return combine(x, y)


@by_rows.numpy
def _(v: Value, x: str, y: str) -> str:
    return f"by_rows({UFUNCS[v.combine]}, {x}, {y})"


def _swapped(panels: Value) -> Value:
    *batch, a, b, width = range(panels.rank)
    return transpose(panels, (*batch, b, a, width))


def in_panels(w: Value, width: int) -> Value:
    """(..., K, N) as (..., panels, K, width)."""
    return _swapped(reshape(w, (*w.shape[:-1], w.shape[-1] // width, width)))


@_kernel("matmul_panels({0}, {1})", Trait.SUMS)
def matmul_panels(a: Value, panels: Value) -> Value:
    """A product with a matrix that is stored `in_panels`."""
    *batch, count, k, width = panels.shape
    return pr.matmul(a, reshape(_swapped(panels), (*batch, k, count * width)))


@_kernel(traits=Trait.SUMS)
def winograd_conv(
    x: Value, u: Value, bias: Value, tiles: Tiles, padding: pr.Padding
) -> Value:
    """All of a Winograd convolution. u is (alpha H, alpha W, panels, C, width)."""
    ah, aw, panels, c, width = u.shape
    filters = reshape(_swapped(u), (ah, aw, c, panels * width))
    return by_tiles(x, filters, bias, tiles, padding)


@winograd_conv.numpy
def _(v: Value, x: str, u: str, bias: str) -> str:
    to = dtype_source(v.element)
    bt, at = (
        ", ".join(f"np.array({m.tolist()}, {to})" for m in matrices)
        for matrices in ([t.bt for t in v.tiles], [t.at for t in v.tiles])
    )
    total = f"winograd_conv({x}, {u}, [{bt}], [{at}], {v.padding})"
    return total if is_zero(v.args[2]) else f"biased({total}, {bias})"


@winograd_conv.sample
def sample_winograd(s: Source, x: Value | None = None, *_: Value | None) -> Arguments:
    x = x or s.input([s.size(), 4 + s.size(), 4 + s.size(), s.size()], F32)
    require(x.rank == 4, "it is no image")
    tile, (count, width) = s.pick(TILES), s.shape(2)
    u = s.operand((tile.alpha, tile.alpha, count, int(x.shape[3]), width), x.element)
    bias = s.operand((1, 1, 1, count * width), x.element)
    padding = s.pick([pr.NO_PADDING, ((2, 2), (2, 3)), ((0, 3), (1, 2))])
    return x, u, bias, (tile, tile), padding


def lacks_negative_zero(v: Value, depth: int = 4) -> bool:
    """A sum is -0 only where all its terms are."""
    if v.is_constant:
        small = v.type.size <= SMALL
        return small and not np.signbit(array_of(v)[array_of(v) == 0]).any()
    if Trait.PRODUCT in v.op.traits or v.op is winograd_conv:
        terms = v.args[2:]  # the bias, if it has one
    elif v.op is winograd_output:
        terms = v.args[1:]
    else:
        terms = v.args if v.op in (ew.add, reshape, slice_) else ()
    return depth > 0 and any(lacks_negative_zero(t, depth - 1) for t in terms)
