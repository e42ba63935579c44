"""Evaluates every e-node of a search, also those that no target would choose."""

import numpy as np

from eqsat import ops
from eqsat.ir.sizes import is_static
from eqsat.ops.constants import array_of, computed, leaf


def fired(result):
    """The names of the rules that matched."""
    return {name for block in result._blocks for name in block.statistics.answers}


def _value(head, types, operands, given):
    if atom := head.atom:
        if atom.op is leaf:
            return given[atom.key]
        return array_of(atom) if atom.is_constant else computed(atom, [])
    stand_ins = [
        ops.constant(x, t.element) for x, t in zip(operands, types, strict=True)
    ]
    term = head.op.build(tuple(stand_ins), head.attrs)
    return array_of(term) if term.is_constant else computed(term, operands)


def members(result, inputs):
    """For each e-node: its op, the rule that made it or None for the input's own, its
    value, and that of the first of its e-class. None where they cannot be evaluated."""
    searches = [block.extraction for block in result._blocks if block.extraction]
    if len(searches) != 1:
        return None
    snapshot, arguments = (
        searches[0].snapshot,
        [x.key for x in searches[0].graph.inputs],
    )
    if not all(is_static(head.type.shape) for head in snapshot.symbols.heads):
        return None
    given = dict(zip(arguments, inputs, strict=True))
    numbers = {node: i for i, node in enumerate(snapshot.nodes)}
    loaded = dict.fromkeys(numbers[snapshot.node_of(term)] for term in snapshot.classes)
    pending, values, found = list(dict.fromkeys([*loaded, *numbers.values()])), {}, []
    while pending:
        number = pending.pop(0)
        node = snapshot.nodes[number]
        head = snapshot.symbols.heads[node.head]
        if not all(child in values for child in node.children):
            pending.append(number)
            continue
        if head.op is leaf and head.atom.key not in given:
            return None  # an op that stays as it is
        operands = [values[child] for child in node.children]
        with np.errstate(all="ignore"):
            value = _value(head, snapshot.operands(node), operands, given)
        maker = snapshot.maker(node)
        rule = (
            None if number in loaded else maker.rule.name if maker else "a normal form"
        )
        found.append((head.op, rule, value, values.setdefault(node.eclass, value)))
    return found
