"""Where the chosen program must make NaN of an infinity, so that no NaN is lost.

`inf * a + inf * b` may be NaN where `inf * (a + b)` is an infinity, which a ReLU then
turns into 0. Regrouped matmuls and recognised blends sum factors in that way. A guard in
those rules would keep them from matching their own results, so it goes in after
extraction, and only before an op that could hide an infinity.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from graphlib import TopologicalSorter

from eqsat import ops
from eqsat.egraph.snapshot import Snapshot
from eqsat.ir.value import Op, Value
from eqsat.ops import movement as mv
from eqsat.rules.matmuls import group_left, group_right
from eqsat.rules.resampling import step_as_blend

GUARDED = (group_left, group_right, step_as_blend)
# A guard waits for the end of a run of these. It never waits for a sum or a padding,
# which may bring in an infinity on purpose, as an attention mask does.
_CARRYING = {ops.matmul, ops.interpolate, mv.transpose, mv.reshape, mv.broadcast}
# These give nothing finite from an infinity.
_REVEALING = _CARRYING | {
    *(ops.add, ops.sub, ops.mul, ops.negate, ops.conv, ops.depthwise_conv),
    *(mv.slice_, mv.pad, mv.concat, mv.reverse, mv.take, mv.view, mv.assume),
}


def _rewritten(snapshot: Snapshot, choice: Mapping[int, int]) -> set[int]:
    """The chosen e-classes whose form may come from one of those rules."""
    fired = {answer.rule for found in snapshot.rewrites.values() for answer in found}
    if fired.isdisjoint(GUARDED):
        return set()
    blends = step_as_blend in fired
    loaded, found = set(snapshot.classes.values()), set()
    for number, node in enumerate(snapshot.nodes):
        head, maker = snapshot.symbols.heads[node.head], snapshot.maker(node)
        if maker and node.eclass in choice and head.type.element.is_float:
            chosen = choice[node.eclass] == number
            # A new product may be chosen in a form that some later rule gave it.
            regrouped = group_right.name in maker.lineage and (
                chosen or node.eclass not in loaded
            )
            if regrouped or (chosen and blends and head.op is ops.interpolate):
                found.add(node.eclass)
    return {eclass for eclass in found if not snapshot.atom(eclass)}


def guarded_classes(
    snapshot: Snapshot,
    choice: Mapping[int, int],
    children: Sequence[Sequence[int]],
    terms_of: Callable[[int], Sequence[Value]],
    handed_on: Collection[int],
) -> set[int]:
    """`terms_of` gives an e-node's work; unknown ops read the e-classes `handed_on`."""
    suspects = _rewritten(snapshot, choice)
    if not suspects:
        return set()
    operands = {eclass: children[node] for eclass, node in choice.items()}
    order = list(TopologicalSorter(operands).static_order())
    work: dict[int, set[Op[...]]] = {
        eclass: {t.op for t in terms_of(node) if t.args and not t.is_constant}
        for eclass, node in choice.items()
    }
    hidden, ends = set(handed_on), set(handed_on)
    for eclass in reversed(order):
        if eclass in hidden or not work[eclass] <= _REVEALING:
            hidden.update(operands[eclass])
            if not work[eclass] <= _CARRYING:
                ends.update(operands[eclass])
    for eclass in order:
        if work[eclass] <= _CARRYING and (suspects & set(operands[eclass])) - ends:
            suspects.add(eclass)
    return suspects & ends
