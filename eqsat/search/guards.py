"""Where a program must make NaN of an infinity, so that no NaN is lost.

`inf * a + inf * b` may be NaN where `inf * (a + b)` is an infinity, which a ReLU then
turns into 0. A rule that does this says `sums_factors`. A guard within such a rule would
keep it from matching its own results, so guards go in once the terms are chosen, and
only before an op that could hide an infinity.
"""

from __future__ import annotations

from collections.abc import Set

from eqsat.errors import Declined, Unsupported
from eqsat.extract.costs import Costs
from eqsat.ir.graph import Graph, kept
from eqsat.ir.value import Op, Trait, Value, expand
from eqsat.ir.walks import postorder
from eqsat.ops.arithmetic import add, nan_unless_finite
from eqsat.ops.reductions import pool, reduce

# What an op does with an infinity. One that reveals it gives nothing finite from it, but
# a sum or a padding may bring in another on purpose, as an attention mask does. So a
# guard waits only for the end of a run of ops that carry it.
_CARRIES, _REVEALS, _HIDES = range(3)


def _effect(term: Value) -> int:
    if not term.args or term.op.traits & (Trait.CARRIES_INFINITY | Trait.REARRANGES):
        return _CARRIES
    if term.op.traits & (Trait.REVEALS_INFINITY | Trait.PRODUCT | Trait.ASSEMBLES):
        return _REVEALS
    if term.op in (reduce, pool) and term.combine is add:
        return _REVEALS
    if term.op is kept:
        return max(map(_effect, term.node.terms))
    try:
        definition = expand(term)
    except (Declined, Unsupported):
        definition = None
    parts = postorder([definition], term.args, False) if definition else []
    return max(map(_effect, parts), default=_HIDES)


def would_be_ignored(graph: Graph) -> bool:
    """Whether an op passes over NaN, and so over a true infinity that a guard has met."""
    terms = (t for block in graph.walk() for node in block.nodes for t in node.terms)
    return any(
        isinstance(part, Op) and Trait.IGNORES_NAN in part.traits
        for term in terms
        for part in (term.op, *term.attrs)
    )


def needed(graph: Graph, summed: Set[Value]) -> dict[Value, Value]:
    """The terms that need a guard, each with a term of `summed` that it comes from."""
    order = postorder(graph.roots, constants=False) if summed else []
    effects = {term: _effect(term) for term in order}
    ends = {
        *graph.exports,
        *(x for n in graph.nodes if n.is_opaque for x in n.operands),
    }
    hidden = set(ends)
    for term in reversed(order):
        if term in hidden or effects[term] == _HIDES:
            hidden.update(term.args)
            ends.update(term.args if effects[term] > _CARRIES else ())
    sources: dict[Value, Value] = {}
    for term in order:
        carried = [sources[x] for x in term.args if x in sources and x not in ends]
        if term in summed and term.args and term.element.is_float:
            sources[term] = term
        elif carried and effects[term] == _CARRIES:
            sources[term] = carried[0]
    return {term: source for term, source in sources.items() if term in ends}


def price(term: Value, costs: Costs) -> float:
    return costs.total(postorder([nan_unless_finite(term)], [term], constants=False))
