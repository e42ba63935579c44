"""Transposes and reshapes compose, and sink past other ops until they cancel.

They only sink. Each op then has a form in every layout that its operands come in, and
extraction picks the layouts for the whole graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eqsat.egraph.rule import Function, Reach, any_op, rule, sampled_by, variables
from eqsat.errors import require
from eqsat.ir.affine import inverse
from eqsat.ir.roles import Roles, letters
from eqsat.ir.sizes import Shape
from eqsat.ir.value import Trait, Value
from eqsat.ir.walks import postorder
from eqsat.ops.arithmetic import elementwise
from eqsat.ops.movement import (
    Perm,
    broadcast_shape,
    reshape,
    reshaped_operand,
    transpose,
)
from eqsat.ops.sampling import Source

f, x, y, before, after = variables("f x y before after")
perm, outer, to, other = variables("perm outer to other")

#: An op gets forms in at most this many layouts besides its own. With a form for every
#: transpose above it, and transposes between them all, a chain would grow cubically.
MAX_LAYOUTS = 4


#: Terms, and other such lists. Those are shared, as copies would make a chain quadratic.
Sources = list[Any]


def _terms_in(sources: Sources) -> set[Value]:
    found, seen, pending = set[Value](), set[int](), [sources]
    while pending:
        for item in pending.pop():
            if isinstance(item, Value):
                found.add(item)
            elif id(item) not in seen:
                seen.add(id(item))
                pending.append(item)
    return found


def _latecomers(results: Sequence[Value]) -> set[Value]:
    """The terms whose layouts would reach an op that has enough of them already."""
    late: set[Value] = set()
    refused: list[Sources] = []
    # For each term, its other layouts, oldest first, with the terms that they come from.
    layouts: dict[Value, dict[Any, Sources]] = {}
    for term in postorder(results, constants=False):
        offers = [item for a in term.args for item in layouts.get(a, {}).items()]
        if term.op is transpose:
            offers.append(((transpose, range(term.rank)), [*term.args]))
            offers = [
                ((op, tuple(axes[i] for i in term.perm)), sources)
                for (op, axes), sources in offers
                if op is transpose
            ]
        elif term.op is reshape:
            offers.append(((reshape, term.args[0].shape), [*term.args]))
            offers = [offer for offer in offers if offer[0][0] is reshape]
        elif Trait.ANY_LAYOUT not in term.op.traits:
            offers = []
        elif Trait.ELEMENTWISE not in term.op.traits:
            offers = [offer for offer in offers if offer[0][0] is transpose]
        known = layouts[term] = {}
        for layout, sources in offers:
            if layout in known or len(known) < MAX_LAYOUTS:
                known.setdefault(layout, []).append(sources)
            else:
                refused.append(sources)
        own = (transpose, tuple(range(term.rank))), (reshape, term.shape)
        if len(known) == MAX_LAYOUTS and known.keys().isdisjoint(own):
            # Its own layout is one more, which it shares with operands that it has not moved.
            late |= {term, *(() if term.op in (transpose, reshape) else term.args)}
    return late | _terms_in(refused)


in_few_layouts = Reach(x, _latecomers, False, "the op has enough layouts already")


@rule(transpose(transpose(x, perm), outer))
def fuse_transposes(x: Value, perm: Perm, outer: Perm) -> Value:
    """Two transposes are one."""
    return transpose(x, [perm[i] for i in outer])


@rule(reshape(reshape(x, other), to))
def fuse_reshapes(x: Value, to: Shape) -> Value:
    """Two reshapes are one."""
    return reshape(x, to)


def _movable(f: Function, operands: Sequence[Value], at: int, perm: Perm) -> Roles:
    """Roles that name each axis that `perm` moves in operand `at`; else declines."""
    if Trait.ANY_LAYOUT in f.op.traits:
        return Roles(tuple(letters(y.rank) for y in operands), letters(len(perm)))
    roles = f.roles(operands)
    axes = [roles.follows(at, i) for i, source in enumerate(perm) if i != source]
    readers = {axis is not None and tuple(roles.sources(axis)) for axis in axes}
    require(len(readers) == 1 and all(readers), "the op treats those axes differently")
    return roles


@in_few_layouts
@rule(any_op(f, *before, transpose(x, perm), *after))
def sink_transpose(
    f: Function, before: list[Value], x: Value, perm: Perm, after: list[Value]
) -> Value:
    """An op on a transpose is the transpose of that op, along the axes it had before."""
    require(f.op is not transpose, "two transposes fuse instead")
    operands, at = [*before, transpose(x, perm), *after], len(before)
    roles = _movable(f, operands, at, perm)
    names = roles.operands[at]
    swaps = {names[i]: names[j] for i, j in enumerate(inverse(perm)) if i != j}

    def back(axes: str) -> list[int]:
        return [axes.index(swaps[n]) if n in swaps else i for i, n in enumerate(axes)]

    order = back(roles.result)
    moved = [
        transpose(y, back(a)) for y, a in zip(operands, roles.operands, strict=True)
    ]
    moved[at] = x
    lists = [*f.op.per_axis_attrs, f.op.shape_attr]
    f = f.changed(lists, lambda items: items and [items[i] for i in order])
    f = f.changed([f.op.axis_attr], lambda axes: _renumbered(axes, order))
    return transpose(f(*moved), inverse(order))


def _renumbered(axes: int | Sequence[int], order: list[int]) -> int | list[int]:
    return (
        order.index(axes) if isinstance(axes, int) else sorted(map(order.index, axes))
    )


def _halved_axis(few: Shape, many: Shape) -> int:
    """The axis of `few` that is two axes of `many`; else declines."""
    require(len(many) == len(few) + 1, "it does not split or join just one axis")
    same = (
        i
        for i in range(len(few))
        if (*few[:i], *few[i + 1 :]) == (*many[:i], *many[i + 2 :])
    )
    axis = next((i for i in same if 1 not in many[i : i + 2]), None)
    require(
        axis is not None and 0 not in few, "it does not split or join just one axis"
    )
    return axis or 0


def _tokens(s: Source) -> Value:
    batch, height, width, channels = (1 + n for n in s.shape(4))
    if s.one_in(2):
        x = transpose(s.input([batch, height * width, channels]), (0, 2, 1))
        return reshape(x, (batch, channels, height, width))
    x = transpose(s.input([batch, height, width, channels]), (0, 3, 1, 2))
    return reshape(x, (batch, channels, height * width))


@in_few_layouts
@sampled_by(_tokens)
@rule(reshape(transpose(x, perm), to))
def reshape_first(x: Value, perm: Perm, to: Shape) -> Value:
    """A transpose sinks past a reshape between a sequence of tokens and an image."""
    shape = tuple(x.shape[i] for i in perm)
    if len(to) > x.rank:
        source = perm[_halved_axis(shape, to)]
        moved = [i + (i > source) for i in perm]
        moved.insert(moved.index(source) + 1, source + 1)
    else:
        axis = _halved_axis(to, shape)
        source = perm[axis]
        require(perm[axis + 1] == source + 1, "the axes were not neighbours before")
        moved = [i - (i > source) for i in perm if i != source + 1]
    return transpose(reshape(x, [to[i] for i in inverse(moved)]), moved)


def _fitted(y: Value, x: Value, to: Shape) -> Value:
    """A constant that broadcast against `reshape(x, to)`, shaped to go with x."""
    require(y.is_constant, "the other operand is not constant")
    require(broadcast_shape([to, y.shape]) == to, "the reshape is itself broadcast")
    shape = reshaped_operand(y.shape, to, x.shape)
    require(shape is not None, "the constant varies within axes that the reshape joins")
    return reshape(y, shape or ())


@in_few_layouts
@rule(elementwise(f, *before, reshape(x, to), *after), name="sink-reshape")
def reshape_past_constants(
    f: Function, before: list[Value], x: Value, to: Shape, after: list[Value]
) -> Value:
    """An elementwise op on reshapes and constants is the reshape of that op."""
    first, last = ([_fitted(y, x, to) for y in side] for side in (before, after))
    return reshape(f(*first, x, *last), to)


@in_few_layouts
@rule(elementwise(f, reshape(x, to), reshape(y, to)), name="sink-reshape")
def two_reshapes(f: Function, x: Value, y: Value, to: Shape) -> Value:
    require(x.shape == y.shape, "the operands come from different shapes")
    return reshape(f(x, y), to)
