"""The meaning of every structured op, from its maps and its body alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from eqsat.errors import Declined, Unsupported, require
from eqsat.formats.mlir.linalg.form import (
    STATED,
    Body,
    Form,
    Loop,
    argument,
    index,
    operands_in,
    read_form,
    structured,
    uses_index,
)
from eqsat.formats.mlir.linalg.lift_products import as_pool, as_product
from eqsat.formats.mlir.linalg.loops import Labels, Space, arrange
from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.scope import STRUCTURED, Lifted, Scope, lifts
from eqsat.formats.mlir.shapes import as_size
from eqsat.ir.types import I1, I64, Type
from eqsat.ir.value import Op, Value
from eqsat.ir.walks import postorder, substitute
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import empty, iota, is_zero, leaf, scalar, splat_of
from eqsat.ops.movement import assume, broadcast, full, gather
from eqsat.ops.reductions import argmax, can_combine, identity, reduce
from eqsat.ops.scans import scan

_COMPARING = {
    *(ew.greater, ew.greater_equal, ew.equal, ew.not_equal, ew.isnan),
    *(ew.and_, ew.or_, ew.xor),
}


@lifts(STRUCTURED, knows=STATED)
def _structured(scope: Scope, op: Operation, *_: Value) -> Lifted:
    form, operands = read_form(scope, op)
    return meaning(form, [scope.value(v) for v in operands])


def meaning(form: Form, operands: Sequence[Value]) -> Lifted:
    """The new contents of each output."""
    zeroed = {
        i: full(operands[i].shape, 0, operands[i].element)
        for i in form.outputs
        if operands[i].op is empty and form.reads(i)
    }
    space = Space(form, [zeroed.get(i, x) for i, x in enumerate(operands)])
    results = [_output(space, i) for i in form.outputs]
    everywhere = list(range(form.loops))
    checks = [(space.whole(c, everywhere), text) for c, text in form.checks]
    rounds = any(
        not r.element.is_integer
        and _rounds(form, i)
        and bool(form.reductions or _folded(space, i))
        for i, r in zip(form.outputs, results, strict=True)
        if r
    )
    return Lifted(results, checks, not rounds, bool(zeroed) or space.misfits)


def _folded(space: Space, output: int) -> list[int]:
    """The loops that write each element of this output more than once."""
    labels = space.form.maps[output].projection or ()
    return [i for i, n in enumerate(space.extents) if i not in labels and n != 1]


def accumulation(form: Form, output: int) -> tuple[Op[...], Value] | None:
    """`(combine, term)` where the body gives `combine(output, term)`."""
    result = form.body[output - form.inputs]
    own = argument(output, result.element)
    if own in result.args and can_combine(result.op, result.element):
        term = result.args[1 - result.args.index(own)]
        if operands_in([term]).isdisjoint(form.outputs):
            return result.op, term
    return None


def _rounds(form: Form, output: int) -> bool:
    found = accumulation(form, output)
    return found is not None and found[0] in (ew.add, ew.mul)


def _output(space: Space, output: int) -> Value | None:
    form, init = space.form, space.operands[output]
    labels = form.maps[output].projection
    if labels is None or any(
        i is None and n != 1 for i, n in zip(labels, init.shape, strict=True)
    ):
        return None
    result, folded = form.body[output - form.inputs], _folded(space, output)
    if result is argument(output, init.element):
        return init
    if (found := accumulation(form, output)) and (folded or form.reductions):
        return _reduction(space, output, *found, labels)
    # Another output is only unwritten where nothing is written twice.
    shared = operands_in([result]) & set(form.outputs)
    if folded or any(_folded(space, i) for i in shared):
        return _argmax(space, output, labels) or _position(space, output, labels)
    return _expanded(space, result, labels) or space.whole(result, labels)


def _expanded(space: Space, term: Value, labels: Labels) -> Value | None:
    """A dynamic broadcast is spelled as a read at `0 if size == 1 else index`."""
    if term.op is not gather or term.args[0].op is not leaf:
        return None
    x, axes = space.operands[term.args[0].key.position], []
    for size, at in zip(x.shape, term.args[1:], strict=True):
        if at.op is ew.select and at.args[0].op is ew.equal and is_zero(at.args[1]):
            sides = at.args[0].args
            fixed = not uses_index(sides) and all(
                i >= len(space.form.maps) for i in operands_in(sides)
            )
            compared = fixed and {as_size(v) for v in space.tensors(sides, [])}
            at = at.args[2] if compared == {size, 1} else at
        loop = at.key.loop if at.op is leaf and isinstance(at.key, Loop) else None
        if size != (1 if loop is None else space.extents[loop]):
            return None
        if not (is_zero(at) if loop is None else loop in labels and loop not in axes):
            return None
        axes.append(loop)
    shape = [1 if i is None else space.extents[i] for i in labels]
    return broadcast(arrange(x, axes, labels), shape)


def _wins_as_in_argmax(beats: Value, new: Value, best: Value) -> bool:
    """It only compares the two, so a number of each order class stands for all."""
    steps = postorder([beats], (new, best), constants=False)
    inner = {x for term in steps for x in term.args} - {new, best}
    if (
        any(x.element is not I1 for x in inner)
        or not {t.op for t in steps} <= _COMPARING
    ):
        return False
    for a, b in itertools.product([0, 1, *[math.nan] * new.element.is_float], repeat=2):
        found = substitute(beats, {new: scalar(a, new), best: scalar(b, new)})
        if splat_of(found) != (not (a <= b or math.isnan(b))):
            return False
    return True


def _argmax(space: Space, output: int, labels: Labels) -> Value | None:
    """An index, from 0, that is noted where an element beats the best so far."""
    form, init = space.form, space.operands[output]
    result, folded = form.body[output - form.inputs], _folded(space, output)
    if result.op is not ew.select or len(folded) != 1 or init.element.kind != "int":
        return None
    beats, *noted = result.args
    length = space.extents[folded[0]]
    if not (is_zero(init) and isinstance(length, int) and length) or noted != [
        ew.cast(index(folded[0]), init.element),
        argument(output, init.element),
    ]:
        return None
    for other, source in itertools.product(form.outputs, range(form.inputs)):
        new, best = (argument(i, space.operands[i].element) for i in (source, other))
        if (
            new.element is best.element
            and form.maps[other] == form.maps[output]
            and _wins_as_in_argmax(beats, new, best)
            and form.body[other - form.inputs]
            in (ew.select(beats, new, best), ew.maximum(new, best))
        ):
            order = [*labels, folded[0]]
            start = arrange(*space.labelled(other), order)
            found = argmax(ew.maximum(space.whole(new, order), start), len(labels))
            return arrange(ew.cast(found, init.element), order, labels)
    return None


def _position(space: Space, output: int, labels: Labels) -> Value | None:
    """An index that is noted whenever another output, a running extreme, is beaten."""
    form, init = space.form, space.operands[output]
    result, folded = form.body[output - form.inputs], _folded(space, output)
    if result.op is not ew.select or len(folded) != 1 or init.element.kind != "int":
        return None
    beats, position, otherwise = result.args
    noted = ew.cast(index(folded[0]), init.element), argument(output, init.element)
    if (position, otherwise) != noted or beats.op is not ew.greater:
        return None
    for other in form.outputs:
        own = argument(other, space.operands[other].element)
        combine, term = accumulation(form, other) or (None, own)
        wanted = {ew.maximum: (term, own), ew.minimum: (own, term)}
        if combine in wanted and beats.args == wanted[combine]:
            break
    else:
        return None
    if form.maps[other] != form.maps[output]:
        return None
    order, axis = [*labels, folded[0]], len(labels)
    x = space.whole(term, order)
    at = arrange(ew.cast(iota(x.shape[axis]), I64), folded, order)

    def first(hit: Value) -> Value:
        last = scalar(identity(ew.minimum, I64), at)
        return reduce(ew.select(hit, at, last), ew.minimum, [axis])

    if x.element.is_float:  # once the extreme is NaN, nothing beats it
        counts = ew.greater(first(ew.not_equal(x, x)), at)
        x = ew.select(counts, x, identity(combine, x.element))
    best = reduce(x, combine, [axis])
    found = arrange(ew.cast(first(ew.equal(x, best)), init.element), order, labels)
    pair = arrange(best, order, labels), space.labelled(other)[0]
    beaten = ew.greater(*(pair if combine is ew.maximum else pair[::-1]))
    return ew.select(beaten, found, space.labelled(output)[0])


def _reduction(
    space: Space, output: int, combine: Op[...], term: Value, labels: Labels
) -> Value:
    init, _ = space.labelled(output)
    try:
        if combine is ew.add and term.op is ew.mul and len(set(term.args)) > 1:
            return as_product(space, term, init, labels)
        total = as_pool(space, combine, term, labels)
    except Declined:
        # Keep the axes in the order of the largest input, which then needs no copy.
        used = sorted(operands_in([term]) & set(range(space.form.inputs)))
        orders = [space.form.maps[i].projection or () for i in used]
        first = [i for i in max(orders, key=len, default=()) if i is not None]
        order = list(dict.fromkeys([*first, *range(space.form.loops)]))
        axes = [axis for axis, loop in enumerate(order) if loop not in labels]
        total = arrange(reduce(space.whole(term, order), combine, axes), order, labels)
    start = identity(combine, init.element)
    if is_zero(init) if start == 0 else splat_of(init) == start:
        return total
    return combine(init, total)


@lifts("tm_tensor.scan", knows="dimension inclusive")
def _scan(scope: Scope, op: Operation, x: Value, *_: Value) -> Lifted:
    """How torch-mlir writes `cumsum`. Its second result is only room to work in."""
    body, pair = Body(scope, 2), [argument(i, x.element) for i in (0, 1)]
    body.values.update(zip(op.body.arguments, pair, strict=True))
    [term] = body.run(op.body)
    require(op.attributes.get("inclusive"), "it leaves out each element itself")
    require(set(term.args) == set(pair) and not body.checks, "its body is not one op")
    rounds = term.op in (ew.add, ew.mul) and not x.element.is_integer
    found = scan(x, op.attributes["dimension"], term.op)
    return Lifted([found, None], exact=not rounds)


@structured.define
def _(
    operands: Sequence[Value],
    form: Form,
    result: Type,
    origin: Operation | bool = False,
) -> Value:
    found = meaning(form, operands).results[0]
    if found is None:
        raise Unsupported("no neutral term computes it")
    return assume(found, result.shape)
