"""Slices, takes, concats, pads and broadcasts move through any op whose roles allow it.

Each moves the way that leaves the op fewer elements: what selects rises to the
operands, and what repeats or joins sinks to the result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from eqsat.egraph.rule import Function, Reach, any_op, rule, variables
from eqsat.errors import Declined, require
from eqsat.extract.work import sizes as assumed
from eqsat.ir.data import compact
from eqsat.ir.roles import Roles
from eqsat.ir.sizes import Dim, Shape
from eqsat.ir.types import F32, F64
from eqsat.ir.value import Trait, Value
from eqsat.ir.walks import postorder
from eqsat.ops.arithmetic import add
from eqsat.ops.constants import array_of, constant, splat_of
from eqsat.ops.movement import (
    broadcast,
    concat,
    full,
    gather,
    pad,
    replaced,
    reshape,
    slice_,
    slice_axis,
    take,
)
from eqsat.ops.regions import (
    Needs,
    Region,
    Span,
    all_of,
    cut,
    needs,
    region_of,
    reshape_needs,
    shape_of,
)

f, x, xs, before, after, value = variables("f x xs before after value")
starts, sizes, steps, axis, indices = variables("starts sizes steps axis indices")
low, high, gaps, to = variables("low high gaps to")

#: A value that is needed in more regions than this counts as needed whole.
MAX_REGIONS = 8
Values = list[Value]


def _needs(f: Function, operands: Sequence[Value], region: Region) -> Needs:
    shapes, shape = [y.shape for y in operands], f.shape(operands)
    if f.op is reshape:
        return reshape_needs(shapes[0], shape, region)
    return needs(f.roles(operands), shapes, shape, region)


def _reads(term: Value, region: Region) -> list[Region]:
    """The region of each operand that a region of a term is computed from."""
    if term.op is slice_:
        return [tuple(map(Span.within, region, region_of(*term.attrs)))]
    try:
        found = _needs(Function(term.op, term.attrs), term.args, region).operands
    except Declined:
        return [all_of(y.shape) for y in term.args]
    # Of a take, and of a gather that stands for takes, only the counts matter here.
    if term.op is take:
        found[0] = replaced(found[0], term.axis, Span(0, len(set(term.indices))))
    elif term.op is gather and all(index.is_constant for index in term.args[1:]):
        counts = (np.unique(compact(array_of(index))).size for index in term.args[1:])
        found[0] = all_of(tuple(counts))
    return found


def _partly_needed(results: Sequence[Value]) -> list[Value]:
    """The terms of which the program needs fewer elements than they have."""
    wanted: dict[Value, set[Region]] = defaultdict(set)
    for term in results:
        wanted[term].add(all_of(term.shape))
    found = []
    for term in reversed(postorder(results, constants=False)):
        regions, whole = wanted[term], {all_of(term.shape)}
        count = sum(math.prod(assumed(shape_of(region))) for region in regions)
        if count < math.prod(assumed(term.shape)) and len(regions) <= MAX_REGIONS:
            found.append(term)
        elif term.op in (slice_, take, gather):
            regions = whole
        else:
            regions = set()
            for operand in term.args:
                wanted[operand].add(all_of(operand.shape))
        for region in regions:
            for operand, read in zip(term.args, _reads(term, region), strict=True):
                wanted[operand].add(read)
    return found


# Otherwise one row would be computed again through every layer, beside all the rows.
if_partly_needed = Reach(f, _partly_needed, True, "all of the op's result is needed")


@if_partly_needed
@rule(slice_(any_op(f, *xs), starts, sizes, steps))
def raise_slice(
    f: Function, xs: Values, starts: Shape, sizes: Shape, steps: Shape
) -> Value:
    """A slice of an op's result is that op on slices of its operands."""
    require(f.op is not slice_, "two slices fuse instead")
    require(0 not in sizes, "it is empty")
    region = region_of(starts, sizes, steps)
    parts, given = _needs(f, xs, region)
    require(given != all_of(f.shape(xs)), "it cuts no axis that the op follows")
    smaller = f.giving(shape_of(given))(*map(cut, xs, parts))
    rest = (
        Span(0, a.size) if a == b else a for a, b in zip(region, given, strict=True)
    )
    return cut(smaller, tuple(rest))


@if_partly_needed
@rule(take(any_op(f, *xs), axis, indices))
def raise_take(f: Function, xs: Values, axis: int, indices: Sequence[int]) -> Value:
    """Some positions of an op's result are that op on those positions of its operands."""
    shape, sources = f.shape(xs), f.roles(xs).sources(axis)
    require(
        0 < len(indices) < shape[axis], "it takes no fewer positions than there are"
    )
    require(sources, "the op does not follow that axis")
    taken = [
        take(y, sources[i], indices) if i in sources and y.shape[sources[i]] != 1 else y
        for i, y in enumerate(xs)
    ]
    return f.giving(replaced(shape, axis, len(indices)))(*taken)


def _alone(roles: Roles, operands: Values, at: int, axis: int) -> int | None:
    """The result's axis that follows this one, if no other operand varies along it."""
    follower = roles.follows(at, axis)
    sources = {} if follower is None else roles.sources(follower)
    alone = all(i == at or operands[i].shape[j] == 1 for i, j in sources.items())
    return follower if alone else None


def _on_less(f: Function, operands: Values, at: int, less: Value) -> Value:
    """An op with a smaller operand in place of one, where that changes it alone."""
    roles, shape = f.roles(operands), list(f.shape(operands))
    for axis, (old, new) in enumerate(zip(operands[at].shape, less.shape, strict=True)):
        if old != new:
            follower = _alone(roles, operands, at, axis)
            require(follower is not None, "the op needs all of that axis")
            require(shape[follower or 0] == old, "the op broadcasts that axis")
            shape[follower or 0] = new
    return f.giving(shape)(*replaced(operands, at, less))


@rule(any_op(f, *before, take(x, axis, indices), *after))
def sink_take(
    f: Function,
    before: Values,
    x: Value,
    axis: int,
    indices: Sequence[int],
    after: Values,
) -> Value:
    """An op on repeated positions is the repetition of that op."""
    require(f.op is not take, "it is a take itself")
    # With a position left out, the op could meet a divisor of 0 that it never met.
    repeats = len(indices) > x.shape[axis] == len(set(indices))
    require(repeats, "it does not repeat the whole axis")
    operands, at = [*before, take(x, axis, indices), *after], len(before)
    smaller = _on_less(f, operands, at, x)
    return take(smaller, f.roles(operands).follows(at, axis) or 0, indices)


@rule(any_op(f, *before, broadcast(x, to), *after))
def sink_broadcast(
    f: Function, before: Values, x: Value, to: Shape, after: Values
) -> Value:
    """An op on a broadcast is the broadcast of that op."""
    operands, at = [*before, broadcast(x, to), *after], len(before)
    roles = f.roles(operands)
    less = tuple(
        1 if n == 1 and _alone(roles, operands, at, i) is not None else to[i]
        for i, n in enumerate(x.shape)
    )
    require(less != to, "the op needs all that is repeated")
    return broadcast(_on_less(f, operands, at, broadcast(x, less)), f.shape(operands))


@rule(any_op(f, *before, pad(x, value, low, high, gaps), *after))
def sink_pad(
    f: Function,
    before: Values,
    x: Value,
    value: Value,
    low: Shape,
    high: Shape,
    gaps: Sequence[int],
    after: Values,
) -> Value:
    """An op on padding gives one constant, with which its result can be padded."""
    require(f.op is not pad, "it is a pad itself")
    constants = all(y.is_constant for y in (*before, value, *after))
    require(constants, "the padding or another operand is not constant")
    padded = pad(x, value, low, high, gaps)
    operands, at = [*before, padded, *after], len(before)
    smaller, roles = _on_less(f, operands, at, x), f.roles(operands)
    grown = [i for i in range(x.rank) if x.shape[i] != padded.shape[i]]
    edge = [1 if i in grown else n for i, n in enumerate(x.shape)]
    number = splat_of(_on_less(f, operands, at, full(edge, splat_of(value), x.element)))
    require(number is not None, "the op makes the padding vary")
    source = {roles.follows(at, i): i for i in grown}
    sides: list[list[Dim]] = [
        [side[source[j]] if side and j in source else 0 for j in range(smaller.rank)]
        for side in (low, high, gaps)
    ]
    return pad(smaller, constant(number, smaller.element), *sides)  # type: ignore[arg-type]


def _after_concats(results: Sequence[Value]) -> list[Value]:
    """The terms on the way from a concat to the next product, while nothing joins or parts.

    Any further, and an image's class token would split each op of every layer in two.
    """
    terms = postorder(results, constants=False)
    users: dict[Value, set[Value]] = defaultdict(set)
    for term in terms:
        for operand in term.args:
            users[operand].add(term)
    found: dict[Value, None] = {}
    for term in terms:
        product = Trait.PRODUCT in term.op.traits
        varying = {y for y in term.args if not y.is_constant}
        reached = any(
            y.op is concat
            or (y in found and len(users[y]) == 1 and Trait.PRODUCT not in y.op.traits)
            for y in varying
        )
        if reached and term.op is not concat and (product or len(varying) == 1):
            found[term] = None
    return list(found)


near_a_concat = Reach(f, _after_concats, True, "the op is not close after the concat")


def _in_parts(
    operands: Values, at: int, parts: Values, axes: dict[int, int]
) -> list[Values]:
    """For each part of the concat at `at`, the operands that go with it along `axes`."""
    lengths = [part.shape[axes[at]] for part in parts]
    require(0 not in lengths and operands[at].shape[axes[at]] != 1, "a part is empty")
    return [
        [
            part
            if i == at
            else slice_axis(y, axes[i], start, n)
            if i in axes and y.shape[axes[i]] != 1
            else y
            for i, y in enumerate(operands)
        ]
        for part, n, start in zip(
            parts, lengths, itertools.accumulate([0, *lengths]), strict=False
        )
    ]


@near_a_concat
@rule(any_op(f, *before, concat([*xs], axis), *after))
def sink_concat(
    f: Function, before: Values, xs: Values, axis: int, after: Values
) -> Value:
    """An op on a concat is the concat of that op on each part."""
    operands, at = [*before, concat(xs, axis), *after], len(before)
    roles, shape = f.roles(operands), f.shape(operands)
    follower = roles.follows(at, axis)
    require(follower is not None, "the op does not follow the axis of the concat")
    assert follower is not None
    results = [
        f.giving(replaced(shape, follower, part[at].shape[axis]))(*part)
        for part in _in_parts(operands, at, xs, roles.sources(follower))
    ]
    return concat(results, follower)


@near_a_concat
@rule(any_op(f, *before, concat([*xs], axis), *after), name="sink-concat", error=2)
def sum_in_parts(
    f: Function, before: Values, xs: Values, axis: int, after: Values
) -> Value:
    operands, at = [*before, concat(xs, axis), *after], len(before)
    axes = f.roles(operands).summed_with(at, axis)
    require(axes, "the op does not sum over the axis of the concat")
    # Narrower floats would round each part, and TOSA's integers may not overflow in one.
    require(f(*operands).element in (F32, F64), "the sum is not in f32 or f64")
    sums = [f(*part) for part in _in_parts(operands, at, xs, axes)]
    return functools.reduce(add, sums)
