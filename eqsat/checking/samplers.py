"""Samplers for products, and for Linalg's structured ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from eqsat.errors import Declined, require
from eqsat.formats.mlir.linalg import generics, named
from eqsat.formats.mlir.linalg.form import structured
from eqsat.ir.sizes import static
from eqsat.ir.types import F32, I32, Element
from eqsat.ir.value import Op, Value, postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions
from eqsat.ops.sampling import ELEMENTS, Arguments, Source, sample

__all__ = ["ELEMENTS", "Source", "sample"]


def _weights(s: Source, shape: list[int], axis: int, like: Element) -> Value:
    if s.one_in(12):  # some rules only trouble with large weights
        shape[axis] = 1 + 4100 * shape[axis] // int(np.prod(shape))
    return s.operand(shape, like)


def _matmul(s: Source, a: Value | None, b: Value | None) -> Arguments:
    if b and not a:
        require(b.rank > 1, "it is no matrix")
        a = s.operand([*static(b.shape[:-2]), s.size(), int(b.shape[-2])], b.element)
    a = a or s.input(s.shape(3 if s.rank == 3 else 2))
    require(a.rank > 1, "it is no matrix")
    b = b or _weights(
        s, [*static(a.shape[:-2]), int(a.shape[-1]), s.size()], -1, a.element
    )
    wide = {"i8": I32, "f16": F32}.get(a.element.name)
    return a, b, wide if s.one_in(2) else None


def _conv(
    op: Op[...], s: Source, x: Value | None, w: Value | None, bias: Value | None
) -> Arguments:
    x, pick = x or s.input(s.shape(4)), s.pick
    require(x.rank == 4 and x.element.kind != "bool", "it is no image")
    size, c = (
        pick([(1, 1), (3, 3), (2, 2), (5, 5), (1, 3), (3, 1), (1, 5), (3, 2)]),
        int(x.shape[3]),
    )
    if op is pr.depthwise_conv:
        w = w or s.operand([*size, c], x.element)
    else:
        w = w or _weights(s, [s.size(), *size, c], 0, x.element)
    strides = pick([(1, 1), (2, 2), (1, 1), (1, 2), (3, 2)])
    gaps = (1, 1) if op is pr.conv_transpose else pick([(1, 1), (1, 1), (1, 1), (2, 1)])
    amounts = [0, 1, 2, -1] if op is pr.conv_transpose else [0, 1, 2]
    padded = s.one_in(2)
    rows, columns = ((pick(amounts) * padded, pick(amounts) * padded) for _ in range(2))
    window = pr.Window(strides, gaps, (rows, columns))
    zero_points = (
        (pick([0, 3, -1]), pick([0, -2])) if x.element.name == "i8" else (0, 0)
    )
    wide = I32 if x.element.name == "i8" else x.element
    shape = op(x, w, mv.full([1] * 4, 0, wide), window, zero_points).shape
    require(min(static(shape)) > 0, "it is empty")
    return x, w, bias or s.operand(s.against(shape), wide), window, zero_points


pr.matmul.sampler = pr.matmul.sampler or _matmul
for _op in (pr.conv, pr.depthwise_conv, pr.conv_transpose):
    _op.sampler = _op.sampler or functools.partial(_conv, _op)


@structured.sample
def _structured(s: Source, *given: Value | None) -> Arguments:
    """One of the structured ops that some neutral op is written as."""
    ops: list[Op[...]] = [pr.matmul, pr.conv, mv.transpose, mv.broadcast]
    ops += [reductions.pool, *ew.KINDS]
    op = s.pick(ops[: s.pick([5, 20, 99])])
    term = op(*sample(s, op, [None] * op.arity))
    require(not term.is_constant and term.args, "it is constant")
    terms = [
        t for t in postorder([generics.lower(term)], term.args) if t.op is structured
    ]
    require(terms, "it is no structured op")
    form = terms[-1].form
    operands: Sequence[Value] = terms[-1].args
    try:
        naming = s.pick([None, None, named.as_any_named, named.as_category])
        form, operands = naming(form, operands) if naming else (form, operands)
    except Declined:
        pass
    fresh = [
        x if x.is_constant or not x.args else s.input(static(x.shape), x.element)
        for x in operands
    ]
    return *fresh, form, terms[-1].type, True
