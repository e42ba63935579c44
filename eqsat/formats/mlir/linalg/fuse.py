"""Fuses all-parallel structured ops into their consumers, by composing indexing maps.

That covers elementwise chains, and transposes and broadcasts that become maps.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence, Set

from eqsat.formats.mlir.linalg.form import Form, Loop, index, leaves, structured
from eqsat.formats.mlir.linalg.generics import Generic
from eqsat.formats.mlir.linalg.lift_scalars import apply_map
from eqsat.ir.affine import AffineMap, inverse
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder, substitute
from eqsat.ops.constants import empty, leaf

#: Bodies stop growing at this many terms, so that fusing a long chain takes linear time.
MAX_BODY = 64


def _plain(v: Value) -> bool:
    if v.op is not structured or v.type.element.name == "opaque":
        return False
    form: Form = v.form
    simple = len(form.body) == 1 and not (form.extra or form.checks)
    return simple and len(postorder(form.body)) < MAX_BODY


def _absorbs(consumer: Value, position: int, producer: Value, shared: bool) -> bool:
    outer, inner = consumer.form, producer.form
    if (
        inner.reductions
        or inner.reads(inner.inputs)
        or inner.maps[-1].permutation is None
    ):
        return False
    loops = outer.maps[position].projection
    # Products and pooling keep the shape that backends know them by.
    if loops is None or (outer.reductions and outer.inputs > 1):
        return False
    if outer.maps[-1].permutation is None and not outer.maps[position].permutation:
        return False  # this operand alone gives a loop its extent
    if any(m.projection is None for m in inner.maps) and outer.reductions:
        return False
    if outer.reductions and not any(m.permutation for m in inner.maps[: inner.inputs]):
        return False
    only_moves = inner.body[0].op is leaf
    once = len(set(loops) - {None}) >= sum(n != 1 for n in consumer.shape)
    return only_moves or (once and not shared)


def _inlined(
    g: Generic, v: Value, loops: AffineMap, items: Mapping[int, Value]
) -> Value:
    """The body of v at these loops of g. `items` has operands that are already read."""
    form, bound = v.form, {}
    indices = apply_map(loops, [index(i) for i in range(g.loops)], 0)
    for item in leaves(form.body):
        if isinstance(item.key, Loop):
            bound[item] = indices[item.key.loop]
        elif (position := item.key.position) in items:
            bound[item] = items[position]
        elif position < form.inputs:
            bound[item] = g.read(v.args[position], form.maps[position].after(loops))
        else:
            bound[item] = g.capture(v.args[position])
    return substitute(form.body[0], bound)


def _fused(consumer: Value, producers: Mapping[int, Value]) -> Value:
    form: Form = consumer.form
    g, out = Generic(form.loops), consumer.args[form.inputs]
    own = leaf("own", form.body[0].type)
    items = {form.inputs: own}
    for position, producer in producers.items():
        order = inverse(producer.form.maps[-1].permutation)
        loops = AffineMap.select(len(order), order).after(form.maps[position])
        items[position] = _inlined(g, producer, loops, {})
    body = _inlined(g, consumer, AffineMap.identity(form.loops), items)
    if not form.reads(form.inputs) and not form.reductions:
        out = empty(consumer.type)
    return g.build(body, out, form.maps[-1], own)


def fuse(terms: Sequence[Value], stay: Set[Value]) -> Mapping[Value, Value]:
    users = Counter(arg for term in terms for arg in set(term.args))
    fused: dict[Value, Value] = {}
    for term in filter(_plain, terms):
        if (
            term.form.maps[-1].projection is None
            or None in term.form.maps[-1].projection
        ):
            continue
        producers = {
            i: fused.get(x, x)
            for i, x in enumerate(term.args[: term.form.inputs])
            if _plain(fused.get(x, x))
            and _absorbs(term, i, fused.get(x, x), x in stay or users[x] > 1)
        }
        if producers:
            fused[term] = _fused(term, producers)
    return fused
