"""Reductions that IREE gets wrong or refuses, in two steps that it gets right."""

from __future__ import annotations

from collections.abc import Iterable

from eqsat.formats.mlir.linalg.form import Form, argument, operands_in, structured
from eqsat.formats.mlir.linalg.generics import Generic, spread
from eqsat.formats.mlir.program import Ssa
from eqsat.ir.affine import AffineMap, inverse
from eqsat.ir.sizes import is_static
from eqsat.ir.types import Type
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import empty, leaf, splat_of
from eqsat.targets.iree.fences import behind_fence, makers

#: IREE puts a constant of at most this many bytes, and so elements, into its dispatch.
_MOST_INLINED = 256


def _may_fold(terms: Iterable[Value]) -> bool:
    """Whether one is an integer that can absorb another, as in `a & false`."""
    return any(
        x.element.is_integer and splat_of(x) in (0, -1, x.element.kind == "bool")
        for x in terms
    )


def may_reduce_constant(v: Value, position: int) -> bool:
    """If what a reduction takes in folds to one number, IREE takes that in only once."""
    fused = (m for m in makers(v.args[position]) if not m.form.reductions)
    return bool(v.form.reductions) and any(
        _may_fold([*m.args, *postorder(m.form.body)]) for m in fused
    )


def _unfused(v: Value, term: Value) -> Value:
    """The reduction of a tensor that holds `term`, where an input gives its shape."""
    form: Form = v.form
    for x, indexing in zip(v.args[: form.inputs], form.maps, strict=False):
        if order := indexing.permutation:
            type_ = Type(tuple(x.shape[i] for i in inverse(order)), term.element)
            each = AffineMap.identity(form.loops)
            operands = mv.replaced(v.args, form.inputs, empty(type_))
            first = Form((*form.maps[:-1], each), form.inputs, (), (term,))
            terms = behind_fence(structured(operands, first, type_))
            body = form.body[0].op(*(argument(i, term.element) for i in (1, 0)))
            second = Form((each, form.maps[-1]), 1, form.reductions, (body,))
            return structured([terms, v.args[form.inputs]], second, v.type)
    return v


def _may_be_inlined(x: Value) -> bool:
    """An op that stays whole sees each operand as a leaf, be it a constant or not."""
    unseen = x.op is leaf and isinstance(x.key, Ssa) and x.key.type.kind == "tensor"
    varies = x.is_constant and splat_of(x) is None
    return (unseen or varies) and is_static(x.shape) and x.type.size <= _MOST_INLINED


def _from_zero(v: Value, start: Value) -> Value:
    """IREE cannot slide a window onto a small constant, so that is added afterwards."""
    zeros = spread(mv.full([1] * v.rank, -0.0, v.element), v.shape)
    operands = mv.replaced(v.args, v.form.inputs, zeros)
    g = Generic(v.rank)
    sums = g.along(structured(operands, v.form.generic, v.type))
    return g.fill(ew.add(sums, g.along(start)), v.shape)


def with_sound_reduction(v: Value) -> Value:
    """A structured op of one result, or an equal one."""
    form: Form = v.form
    [body], start = form.body, v.args[form.inputs]
    own = argument(form.inputs, body.element)
    terms = [x for x in body.args if x is not own]
    plain = body.op in ew.KINDS and len(body.args) == 2 == len(terms) + 1
    if (
        form.checks
        or not (form.reductions and plain)
        or form.inputs in operands_in(terms)
    ):
        return v
    if _may_fold(postorder(terms)) and ew.KINDS[body.op].commutative:
        return _unfused(v, terms[0])
    slides = any(m.projection is None for m in form.maps)
    if slides and body.op is ew.add and _may_be_inlined(start):
        return _from_zero(v, start)
    return v
