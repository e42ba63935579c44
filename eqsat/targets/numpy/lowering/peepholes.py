"""Rewrites terms into the calls that NumPy runs fastest, with the same results."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from eqsat.errors import Declined, require
from eqsat.ir.sizes import is_static, static
from eqsat.ir.types import F32, F64, Type
from eqsat.ir.value import Op, Value, expand, op, postorder
from eqsat.kernels.arrays import GEMM_ROWS, SMALL_GEMM
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling, winograd
from eqsat.ops.constants import array_of, constant, is_zero, splat_of

#: Below this many elements, the plainest call is the fastest.
LARGE = 1024
#: The columns of weights that are stored together, for BLAS to read without packing.
PANEL = 64
_UFUNCS: dict[Op[...], str] = {
    ew.add: "add",
    ew.sub: "subtract",
    ew.mul: "multiply",
    ew.div: "divide",
}
_UFUNCS |= {ew.exp: "exp", ew.tanh: "tanh", ew.negate: "negative"}


@op
def call(
    operands: Sequence[Value], text: str, type_: Type, reuses: bool = False
) -> Type:
    """A kernel call whose result is a new array, or its first operand overwritten.

    `{0}`, `{1}`, ... are the operands. `{out}` is where `out=` may go.
    """
    return type_


@call.numpy
def _(v: Value, *names: str) -> str:
    return v.text.format(*names, out=f", out={names[0]}" * v.reuses)  # type: ignore[no-any-return]


def overwrites(term: Value) -> bool:
    """Whether a term is an elementwise call, which may write over its first operand."""
    return term.op is call and "{out}" in term.text


Peephole = Callable[[Value], Value]
_PEEPHOLES: dict[Op[...], list[Peephole]] = {}


def _peephole(*ops: Op[...]) -> Callable[[Peephole], Peephole]:
    def register(function: Peephole) -> Peephole:
        for each in ops:
            _PEEPHOLES.setdefault(each, []).append(function)
        return function

    return register


def _operand(v: Value, kind: Op[...]) -> Value:
    """The first operand of `v`, which must be of this kind."""
    require(v.op is kind, "")
    return v.args[0]


def _unshaped(v: Value) -> Value:
    while v.op is mv.reshape:
        v = v.args[0]
    return v


def _panels(w: Value) -> Value:
    """(..., K, N) as (..., panels, K, width). Only a constant is worth cutting up."""
    *batch, k, n = w.shape
    width = PANEL if w.is_constant and n % PANEL == 0 else n
    cut = mv.reshape(w, (*batch, k, 1 if width == n else n // width, width))
    return mv.transpose(cut, (*range(len(batch)), w.rank - 1, w.rank - 2, w.rank))


@_peephole(pr.matmul)
def _few_rows(v: Value) -> Value:
    a, w = v.args
    require(a.element is w.element is v.element is F32 and w.is_constant, "")
    (m, k), n = static(a.shape[-2:]), int(w.shape[-1])
    require(n > PANEL and n % PANEL == 0 and 1 < m <= GEMM_ROWS, "")
    require(min(m, 48) * k * PANEL <= SMALL_GEMM, "")
    return call([a, _panels(w)], "matmul_panels({0}, {1})", v.type)


@_peephole(winograd.winograd_output, mv.slice_)
def _winograd(v: Value) -> Value:
    """All of a Winograd convolution, a few rows of tiles at a time."""
    whole = (
        v.args[0]
        if v.op is mv.slice_ and not (v.steps or any(n != 0 for n in v.starts))
        else v
    )
    product = _unshaped(_operand(whole, winograd.winograd_output))
    tiled, bias, (a, b) = (
        _unshaped(_operand(product, pr.matmul)),
        whole.args[1],
        whole.tiles,
    )
    x, u = _operand(tiled, winograd.winograd_input), product.args[1]
    points = a.alpha * b.alpha
    require(
        tiled.tiles == whole.tiles and tiled.shape[:5] == whole.args[0].shape[:5], ""
    )
    require(
        u.shape == (points, x.shape[3], v.shape[3]) and v.shape[0] == x.shape[0], ""
    )
    require(x.element is u.element is v.element and v.element in (F32, F64), "")
    require(
        is_static(x.shape[1:]) and 0 not in x.shape and bias.shape[1:3] == (1, 1), ""
    )
    before: Sequence[int] = (0, 0)
    if (
        x.op is mv.pad
        and is_zero(x.args[1])
        and not x.interior
        and not any(static(x.low[::3] + x.high[::3]))
    ):
        x, before = x.args[0], static(x.low[1:3])
    sides = zip(before, x.shape[1:3], v.shape[1:3], (a, b), strict=True)
    padding = tuple((low, size + t.r - 1 - n - low) for low, n, size, t in sides)
    # Rows past the crop would reach the kept ones through rounding, or as NaN.
    require(v is whole or min(high for _, high in padding) >= 0, "")
    filters = _panels(mv.reshape(u, (a.alpha, b.alpha, *u.shape[1:])))
    matrices = [constant(m, v.element) for m in (a.bt, b.bt, a.at, b.at)]
    text = f"winograd_conv({{0}}, {{1}}, [{{2}}, {{3}}], [{{4}}, {{5}}], {padding})"
    total = call([x, filters, *matrices], text, v.type)
    return pr.plus_bias(total, bias)


@_peephole(mv.gather)
def _gather(v: Value) -> Value:
    require(is_static(v.shape) and v.type.size >= LARGE, "")
    return resampling.as_takes(v.args[0], v.args[1:])


@_peephole(ew.add)
def _blend(v: Value) -> Value:
    require(v.element is F32 and all(side.op is ew.mul for side in v.args), "")
    (first, near), (second, far) = (side.args for side in v.args)
    first, second = (_gather(t) if t.op is mv.gather else t for t in (first, second))
    x = _operand(first, mv.take)
    require(
        _operand(second, mv.take) is x
        and first.axis == second.axis
        and first.shape == v.shape,
        "",
    )
    return resampling.as_blend(x, first.axis, first.indices, second.indices, near, far)


def _require_large_floats(v: Value) -> None:
    require(v.element in (F32, F64) and v.rank, "")
    require(not is_static(v.shape) or v.type.size >= LARGE, "")


def _leaky_call(x: Value, slope: Value) -> Value:
    require(np.all((array_of(slope) > 0) & (array_of(slope) <= 1)), "")
    return call([x, slope], "leaky({0}, {1}{out})", x.type)


@_peephole(ew.select)
def _leaky(v: Value) -> Value:
    _require_large_floats(v)
    test, x, scaled = v.args
    require(_operand(test, ew.greater) is x and splat_of(test.args[1]) == 0, "")
    require(scaled.op is ew.mul and x in scaled.args and x.shape == v.shape, "")
    slope = scaled.args[1 - scaled.args.index(x)]
    return _leaky_call(x, slope)


@_peephole(ew.add)
def _two_sided(v: Value) -> Value:
    """`max(x, 0) + min(x, 0) * slope`, which is never -0."""
    _require_large_floats(v)
    above, below = v.args[0], _operand(v.args[1], ew.mul)
    x = _operand(above, ew.maximum)
    require(_operand(below, ew.minimum) is x and x.shape == v.shape, "")
    require(is_zero(above.args[1]) and is_zero(below.args[1]), "")
    return ew.add(_leaky_call(x, v.args[1].args[1]), 0)


def _lacks_negative_zero(v: Value, depth: int = 4) -> bool:
    """A sum is -0 only where all its terms are."""
    if v.is_constant:
        return (
            v.type.size <= 4 * LARGE
            and not np.signbit(array_of(v)[array_of(v) == 0]).any()
        )
    if v.op in (pr.conv, pr.depthwise_conv, pr.conv_transpose):
        terms = v.args[2:]
    elif v.op is winograd.winograd_output:
        terms = v.args[1:]
    else:
        terms = v.args if v.op in (ew.add, mv.reshape, mv.slice_) else ()
    return depth > 0 and any(_lacks_negative_zero(t, depth - 1) for t in terms)


@_peephole(ew.select)
def _above(v: Value) -> Value:
    """x where it is above a bound, and else the bound, for NaN too."""
    _require_large_floats(v)
    test, x, bound = v.args
    require(_operand(test, ew.greater) is x and test.args[1] is bound, "")
    number = splat_of(bound) if bound.type.size == 1 else None
    require(number is not None and number == number, "")
    require(number or (is_zero(bound) and _lacks_negative_zero(x)), "")
    return call([x, bound], "by_rows(np.fmax, {0}, {1}{out})", v.type)


@_peephole(ew.select)
def _select(v: Value) -> Value:
    _require_large_floats(v)
    return call(v.args, "select({0}, {1}, {2})", v.type)


@_peephole(ew.clamp)
def _clamp(v: Value) -> Value:
    _require_large_floats(v)
    return ew.minimum(ew.maximum(*v.args[:2]), v.args[2])


@_peephole(ew.minimum)
def _clip(v: Value) -> Value:
    """`clip` takes one pass, but may keep -0 where the bound is +0."""
    _require_large_floats(v)
    x, bounds = _operand(v.args[0], ew.maximum), (v.args[0].args[1], v.args[1])
    low, high = (splat_of(c) if c.type.size == 1 else None for c in bounds)
    require(low is not None and high and low < high, "")
    require(low or (is_zero(bounds[0]) and _lacks_negative_zero(x)), "")
    return call([x, *bounds], "{0}.clip({1}, {2}{out})", v.type)


@_peephole(ew.maximum, ew.minimum)
def _bound(v: Value) -> Value:
    """NumPy does not order the zeros, but of two equals it gives the second."""
    _require_large_floats(v)
    x, bound = v.args[::-1] if v.args[0].is_constant else v.args
    number = splat_of(bound)
    require(number is not None and x.shape == v.shape and bound.type.size == 1, "")
    require(number or np.signbit(number) == (v.op is ew.minimum), "")
    return call([x, bound], f"by_rows(np.{v.op.name}, {{0}}, {{1}}{{out}})", v.type)


@_peephole(*_UFUNCS)
def _arithmetic(v: Value) -> Value:
    _require_large_floats(v)
    swap = ew.KINDS[v.op].commutative and (
        v.args[0].shape != v.shape or v.args[0].is_constant
    )
    x, *rest = v.args[::-1] if swap else v.args
    require(x.shape == v.shape, "")
    name = f"np.{_UFUNCS[v.op]}"
    if rest and rest[0].shape[-1] != 1 and set(rest[0].shape[:-1]) == {1}:
        return call([x, *rest], f"by_rows({name}, {{0}}, {{1}}{{out}})", v.type)
    return call([x, *rest], f"{name}({{0}}{', {1}' * len(rest)}{{out}})", v.type)


def _better(term: Value) -> Value | None:
    for peephole in _PEEPHOLES.get(term.op, ()):
        with contextlib.suppress(Declined):
            return peephole(term)
    return None if term.op.expression or term.op.kernel else expand(term)


def _rebuild(
    roots: Sequence[Value], step: Callable[[Value], Value | None]
) -> dict[Value, Value]:
    """Apply `step` from the results down, so that it sees operands as they were."""
    better: dict[Value, Value] = {}
    stepped: dict[Value, Value | None] = {}
    stack = list(roots)
    while stack:
        term = stack[-1]
        if term in better or term.is_constant:
            better.setdefault(stack.pop(), term)
            continue
        if term not in stepped:
            stepped[term] = step(term)
        other = stepped[term]
        if missing := [v for v in ([other] if other else term.args) if v not in better]:
            stack += missing
        elif other:
            better[term] = better[other]
        elif (args := tuple(better[a] for a in term.args)) == term.args:
            better[term] = term
        else:  # building may simplify it into ops that need a step of their own
            stepped[term] = term.op.build(args, term.attrs)
    return better


#: These give an array that nothing else refers to.
_FRESH = (
    call,
    pr.conv,
    pr.depthwise_conv,
    pr.matmul,
    reductions.pool,
    mv.concat,
    mv.take,
    resampling.interpolate,
    ew.erf,
)


def _in_place(roots: Sequence[Value]) -> dict[Value, Value]:
    """Let each call overwrite an operand that nothing else will read."""
    terms = postorder(roots, constants=False)
    uses = Counter(itertools.chain(roots, (a for term in terms for a in term.args)))
    owned: set[Value] = set()
    built: dict[Value, Value] = {}
    for term in terms:
        spare = bool(term.args) and term.args[0] in owned and uses[term.args[0]] == 1
        if term.op in _FRESH or (spare and term.op is mv.reshape):
            owned.add(term)
        reuses = spare and overwrites(term)
        attrs = (*term.attrs[:2], True) if reuses else term.attrs
        args = tuple([built.get(a, a) for a in term.args])
        built[term] = (
            term.op.build(args, attrs) if reuses or args != term.args else term
        )
    return built


def improve(roots: Sequence[Value]) -> dict[Value, Value]:
    """What to print in place of each term under `roots`."""
    better = _rebuild(roots, _better)
    final = _in_place([better[root] for root in roots])
    return {old: final.get(new, new) for old, new in better.items()}
