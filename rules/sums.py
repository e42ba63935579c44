"""Reductions and pools move to where they have fewest elements, and join one another.

A sum passes through any op that declares itself linear, and a maximum or a minimum
through any that is monotone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from eqsat.egraph.rule import Function, Rule, only_if, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.affine import inverse
from eqsat.ir.roles import Roles, parse
from eqsat.ir.sizes import Dim, Shape, is_static, product, static
from eqsat.ir.types import F32, F64
from eqsat.ir.value import LINEAR, Op, Trait, Value
from eqsat.ops.arithmetic import KINDS, add, elementwise, maximum, minimum, mul, sub
from eqsat.ops.constants import constant, is_finite, splat_of
from eqsat.ops.movement import broadcast, pad, reshape, reverse, transpose
from eqsat.ops.products import (
    Window,
    conv,
    depthwise_conv,
    filter_size,
    grouped_conv,
    matmul,
)
from eqsat.ops.reductions import identity, pool, reduce
from eqsat.ops.sampling import Source, sample
from eqsat.rules.algebra import IDEMPOTENT, require_small
from eqsat.rules.factors import (
    Group,
    any_linear,
    applied,
    attributes,
    linear_groups,
    pattern_of,
    require_floats,
)

f, x, y, w, bias, value, before, after = variables("f x y w bias value before after")
combine, axis, axes, inner, to = variables("combine axis axes inner to")
low, high, gaps, size, step, gap = variables("low high gaps size step gap")
window, strides, dilations = variables("window strides dilations")
Axes = Sequence[int]


def _roles(op: Op[...], xs: Sequence[Value], bound: Any, result: Value) -> Roles:
    """A convolution of single pixels follows the axes that others slide along."""
    assert op.axis_roles
    signature = op.axis_roles(*xs, *attributes(op, bound))
    if op in (conv, depthwise_conv):
        plain = bound["window"] == Window() and filter_size(xs[1]) == (1, 1)
        if plain:
            signature = signature.replace("~~", "hw").replace("n**", "nhw")
    roles = parse(signature, (*[x.rank for x in xs], result.rank))
    require(roles is not None, "the op has no roles for these ranks")
    assert roles
    return roles


def _passes(roles: Roles, xs: Sequence[Value], group: Group, axis: int) -> bool:
    """Whether only the operands of the group vary along an axis of the result."""
    sources = roles.sources(axis)
    fixed = all(i in group or xs[i].shape[j] == 1 for i, j in sources.items())
    return group[0] in sources and fixed


def _inside(
    op: Op[...],
    group: Group,
    xs: Sequence[Value],
    roles: Roles,
    counts: dict[int, Dim],
    total: Callable[[Value, dict[int, int]], Value],
) -> list[Value]:
    """The operands, with sums of `counts` elements along some axes of the result.

    `total` takes them of one operand, given its own axis for each of those.
    """
    require_floats(*xs)
    found, copies = [*xs], []
    for i in group:
        own = {a: roles.sources(a)[i] for a in counts if i in roles.sources(a)}
        own = {a: j for a, j in own.items() if xs[i].shape[j] != 1}
        found[i] = total(xs[i], own) if own else xs[i]
        if repeats := static([n for a, n in counts.items() if a not in own]):
            found[i] = mul(found[i], math.prod(repeats))
            copies.append(xs[i])
    if op in (add, sub):
        # Apart, the sums of data and of its mean would be large, and then cancel.
        require(copies, "neither addend is repeated")
        if len(copies) == 1:
            require(copies[0].is_constant, "the addend may cancel the data")
            require_small(copies[0])
    return found


def _sum_first(op: Op[...], group: Group) -> Iterator[Rule]:
    names = [f"x{i}" for i in range(op.arity)]

    def sum_first(axes: Axes, **bound: Any) -> Value:
        """A sum or a sum pool of a linear op's result is that op on the sums."""
        xs = [bound[name] for name in names]
        result = applied(op, xs, bound)
        roles = _roles(op, xs, bound, result)
        counts = {
            a: result.shape[a]
            for a in axes
            if result.shape[a] != 1 and _passes(roles, xs, group, a)
        }
        require(counts, "another operand varies along the axes")
        # Of no elements, the sum is 0 whatever the other factor is.
        filled = is_static([*counts.values()]) and 0 not in counts.values()
        finite = all(i in group or is_finite(x) for i, x in enumerate(xs))
        require(filled or (finite and Trait.PRODUCT in op.traits), "it may be empty")

        def total(x: Value, own: dict[int, int]) -> Value:
            return reduce(x, add, sorted(own.values()))

        found = applied(op, _inside(op, group, xs, roles, counts, total), bound)
        rest = [a for a in axes if found.shape[a] != 1]
        return reduce(found, add, rest) if rest else found

    def pool_first(size: Axes, step: Axes, gap: Axes, **bound: Any) -> Value:
        xs = [bound[name] for name in names]
        result = applied(op, xs, bound)
        roles = _roles(op, xs, bound, result)
        counts: dict[int, Dim] = {
            a: n for a, n in enumerate(size) if (n, step[a]) != (1, 1)
        }
        require(counts, "it pools nothing")
        passes = all(_passes(roles, xs, group, a) for a in counts)
        require(passes, "another operand varies along the axes")

        def total(x: Value, own: dict[int, int]) -> Value:
            source = {j: a for a, j in own.items()}
            first, second, third = (
                [sizes[source[j]] if j in source else 1 for j in range(x.rank)]
                for sizes in (size, step, gap)
            )
            return pool(x, add, first, second, third)

        found = applied(op, _inside(op, group, xs, roles, counts, total), bound)
        shape = pool(result, add, size, step, gap).shape
        require(found.shape == shape, "the pool reads one element, or none")
        return found

    def sampled(outer: Op[...]) -> Callable[[Rule], Rule]:
        def sampler(s: Source) -> Value:
            term = any_linear(s, op)
            axes = sorted({s.axis(term) for _ in range(1 + s.below(2))})
            if outer is reduce:
                return reduce(term, add, axes)
            first, second, third = (
                [1 + s.below(most) * (i in axes) for i in range(term.rank)]
                for most in (3, 3, 2)
            )
            return pool(term, add, first, second, third)

        return sampled_by(sampler)

    declare = {"name": "sum-first", "error": 4, "sums_factors": op not in (add, sub)}
    term = pattern_of(op, names)
    for left, function in (
        (reduce(term, add, axes), sum_first),
        (pool(term, add, size, step, gap), pool_first),
    ):
        made = rule(left, **declare)(function)  # type: ignore[arg-type]
        yield only_if(_sums_linear)(sampled(left.op)(made))


def summing(op: Op[...]) -> Iterator[Rule]:
    """The rules that move sums through a linear op. Those that only move have others."""
    if op.axis_roles and (op.arity > 1 or op.mlir_name):
        # Where channels stay apart, no axis follows the filters alone.
        apart = op in (depthwise_conv, grouped_conv)
        for group in linear_groups(op)[: 1 if apart else None]:
            yield from _sum_first(op, group)


def _under(
    terms: Sequence[Value], *combiners: Op[...]
) -> Iterator[tuple[Value, Value]]:
    """Each reduction or pool by one of these, and its operand before any rearranging."""
    for term in terms:
        if term.op in (reduce, pool) and term.combine in combiners:
            x = term.args[0]
            while x.args and x.op.traits & (Trait.REARRANGES | Trait.ASSEMBLES):
                x = x.args[0]
            yield term, x


def _sums_linear(terms: Sequence[Value]) -> bool:
    """Whether a sum is taken of a product, or of an op that repeats an operand."""
    return any(
        x.op.linear and any(y.shape != x.shape or x.op.mlir_name for y in x.args)
        for _, x in _under(terms, add)
    ) or any(Trait.PRODUCT in x.op.traits for _, x in _under(terms, add))


def _rows(biased: bool) -> Rule:
    def sum_rows_first(
        x: Value, w: Value, to: Shape, axes: Axes, bias: Any = None
    ) -> Value:
        require_floats(x)
        require(x.rank == 2 < len(to), "the reshape does not split rows")
        whole = to[-1] == w.shape[1] and product(to[:-1]) == x.shape[0]
        require(whole, "the reshape cuts the rows")
        require(len(axes) > 0 and len(to) - 1 not in axes, "it does not sum rows")
        count = math.prod(static([to[a] for a in axes]))
        require(count > 1, "it sums no two rows")
        rows = reduce(reshape(x, (*to[:-1], x.shape[1])), add, axes)
        found = matmul(reshape(rows, (product(rows.shape[:-1]), x.shape[1])), w)
        if biased:
            require(bias.shape == (1, w.shape[1]), "the addend is no bias")
            found = add(found, mul(bias, count))
        return reshape(found, (*rows.shape[:-1], w.shape[1]))

    def sampler(s: Source) -> Value:
        batch, rows, depth, width = s.shape(4)
        term = s.input([batch * rows, depth], F32) @ s.operand([depth, width], F32)
        term = term + s.operand([1, width], F32) if biased else term
        axes = s.pick([[1], [0], [0, 1]])
        return reduce(reshape(term, (batch, rows, width)), add, axes)

    left = reduce(reshape(x @ w + bias if biased else x @ w, to), add, axes)
    made = rule(left, name="sum-first", error=4, sums_factors=True)(sum_rows_first)
    return only_if(_sums_linear)(sampled_by(sampler)(made))


def _contraction(s: Source) -> Value:
    shape, element = [1 + n for n in s.shape(s.pick([3, 2, 4]))], s.pick([F32, F64])
    a, b = (s.input([s.pick([n, 1]) for n in shape], element) for _ in range(2))
    return reduce(a * b, add, [i for i in range(len(shape)) if s.one_in(2)])


@only_if(_sums_linear)
@sampled_by(_contraction)
@rule(reduce(mul(x, y), add, axes), error=2)
def sum_as_matmul(x: Value, y: Value, axes: Axes) -> Value:
    """A sum of products in which one factor is repeated is a matrix product."""
    # A narrower matmul is summed in f32, and would not round its products.
    require(x.element in (F32, F64), "it is not in f32 or f64")
    shape = mul(x, y).shape
    batch, rows, depth, columns = (list[int]() for _ in range(4))
    for i, (m, n) in enumerate(zip(x.shape, y.shape, strict=True)):
        if i in axes:
            require(m == n, "a factor is repeated along a summed axis")
        (
            depth if i in axes else batch if m == n else rows if n == 1 else columns
        ).append(i)
    require(rows or columns, "neither factor is repeated")
    b, m, k, n = (product([shape[i] for i in p]) for p in (batch, rows, depth, columns))
    require(k != 1, "it sums nothing")
    lead = [b] if batch else []
    left = reshape(transpose(x, [*batch, *rows, *depth, *columns]), (*lead, m, k))
    right = reshape(transpose(y, [*batch, *rows, *depth, *columns]), (*lead, k, n))
    order = [*batch, *rows, *depth, *columns]
    found = reshape(matmul(left, right), [1 if i in axes else shape[i] for i in order])
    return transpose(found, inverse(order))


@rule(reduce(reduce(x, combine, inner), combine, axes), error=1)
def fuse_reductions(x: Value, combine: Op[...], inner: Axes, axes: Axes) -> Value:
    """Reductions and pools in a row are one, where each element is taken in once."""
    return reduce(x, combine, sorted({*inner, *axes}))


def _tiled(s: Source) -> Value:
    window = [s.pick([2, 1, 3]) for _ in range(s.rank)]
    x = s.input([k * n for k, n in zip(window, s.shape(), strict=True)])
    return pool(x, s.pick([add, maximum, minimum]), window, window, [1] * s.rank)


def _require_tiles(window: Axes, strides: Axes, dilations: Axes) -> None:
    for k, stride, gap in zip(window, strides, dilations, strict=True):
        require(k == stride and (gap == 1 or k == 1), "the windows do not tile")


def _reduced_tiles(s: Source) -> Value:
    x = _tiled(s)
    return reduce(
        x, x.combine, [i for i, k in enumerate(x.window) if k > 1 or s.one_in(2)]
    )


@sampled_by(_reduced_tiles)
@rule(
    reduce(pool(x, combine, window, strides, dilations), combine, axes),
    name="fuse-reductions",
    error=1,
)
def reduce_tiles(
    x: Value, combine: Op[...], window: Axes, strides: Axes, dilations: Axes, axes: Axes
) -> Value:
    _require_tiles(window, strides, dilations)
    for i, (n, k) in enumerate(zip(x.shape, window, strict=True)):
        require(k == 1 or (i in axes and n % k == 0), "a pooled axis stays, or is cut")
    return reduce(x, combine, axes)


def _pooled_tiles(s: Source) -> Value:
    x = _tiled(s)
    size, step = ([1 + s.below(2) for _ in x.shape] for _ in range(2))
    return pool(x, x.combine, size, step, [1] * x.rank)


@sampled_by(_pooled_tiles)
@rule(
    pool(pool(x, combine, window, strides, dilations), combine, size, step, gap),
    name="fuse-reductions",
    error=1,
)
def pool_tiles(
    x: Value,
    combine: Op[...],
    window: Axes,
    strides: Axes,
    dilations: Axes,
    size: Axes,
    step: Axes,
    gap: Axes,
) -> Value:
    _require_tiles(window, strides, dilations)
    require(all(n == 1 for n in gap), "it has a dilation")
    first, second = (
        [k * n for k, n in zip(window, p, strict=True)] for p in (size, step)
    )
    whole = pool(x, combine, first, second, gap)
    inner = pool(x, combine, window, strides, dilations)
    require(whole.shape == pool(inner, combine, size, step, gap).shape, "it cuts more")
    return whole


@rule(reduce(broadcast(x, to), combine, axes), error=2)
def reduce_copies(x: Value, to: Shape, combine: Op[...], axes: Axes) -> Value:
    """The sum of n copies is n times one, and their maximum or minimum is that one."""
    copied = [i for i in axes if x.shape[i] == 1 and to[i] != 1]
    require(copied, "it repeats no axis that is reduced")
    count = math.prod(static([to[i] for i in copied]))
    require(count > 0, "it is empty")
    less = [1 if i in copied else n for i, n in enumerate(to)]
    rest = [i for i in axes if less[i] != 1]
    found = reduce(broadcast(x, less), combine, rest) if rest else broadcast(x, less)
    if combine in IDEMPOTENT:
        return found
    require(combine is add, "the copies are not added")
    exact = x.element.bits > 16 and count < 1 << 24
    require(exact, "the type may not hold the count")
    return mul(found, count)


@rule(reduce(pad(x, value, low, high, gaps), combine, axes))
def skip_padding(
    x: Value,
    value: Value,
    low: Shape,
    high: Shape,
    gaps: Axes,
    combine: Op[...],
    axes: Axes,
) -> Value:
    """Zeros add nothing to a sum, nor does the least number to a maximum."""
    neutral = identity(combine, x.element)
    require(splat_of(value) == neutral, "the padding counts")
    sides: list[Any] = [
        [0 if i in axes else n for i, n in enumerate(side)]
        for side in (low, high, gaps)
    ]
    grows = any(side[i] != 0 for side in (low, high, gaps) if side for i in axes)
    require(grows, "no reduced axis is padded")
    return pad(reduce(x, combine, axes), constant(neutral, x.element), *sides)


@rule(reduce(reverse(x, axis), combine, axes), error=1)
def skip_reversal(x: Value, axis: int, combine: Op[...], axes: Axes) -> Value:
    """A reduction takes its elements in any order."""
    require(axis in axes, "the reversed axis stays")
    return reduce(x, combine, axes)


def _extremes_of_monotone(terms: Sequence[Value]) -> bool:
    return any(
        x.op.monotone and sum(y.shape == x.shape for y in x.args) == 1
        for _, x in _under(terms, maximum, minimum)
    )


def _extreme_first(outer: Op[...]) -> Rule:
    def extreme_first(
        f: Function, before: list[Value], x: Value, after: list[Value], **bound: Any
    ) -> Value:
        """A maximum or a minimum comes before an op that never decreases."""
        require(bound["combine"] in (maximum, minimum), "it takes no extreme")
        rises = len(before) in f.op.monotone and x.element.is_float
        require(rises, "the op is not monotone in that operand")
        found = outer(x, *[bound[name] for name in outer.attr_names])
        if outer is reduce:
            along = bound["axes"]
            require(0 not in static([x.shape[i] for i in along]), "it is empty")
        else:
            pairs = zip(bound["window"], bound["strides"], strict=True)
            along = [i for i, pair in enumerate(pairs) if pair != (1, 1)]
        for y in (*before, *after):
            require(all(y.shape[i] == 1 for i in along), "another operand varies there")
            # An infinity less another would be a NaN that the extreme then leaves out.
            require(is_finite(y), "another operand is no finite constant")
        return f(*before, found, *after)

    def sampler(s: Source) -> Value:
        x, op = s.input(), s.pick([op for op in KINDS if op.monotone])
        others = [s.operand(s.against(x.shape), x.element) for _ in range(op.arity - 1)]
        term = op(x, *others) if s.below(4) else op(*others, x)
        return outer(term, s.pick([maximum, minimum]), *sample(s, outer, [term])[2:])

    attrs = variables(" ".join(outer.attr_names))
    left = outer(elementwise(f, *before, x, *after), *attrs)
    made = rule(left, error=2)(extreme_first)
    return only_if(_extremes_of_monotone)(sampled_by(sampler)(made))


MADE = [
    *(made for op in LINEAR if not op.mlir_name for made in summing(op)),
    *map(_rows, (False, True)),
    _extreme_first(reduce),
    _extreme_first(pool),
]
