"""Chooses the kernels for a block's terms, by the target's rules and its prices."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence

from eqsat import rules
from eqsat.egraph.matching import bindings
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import Rule
from eqsat.errors import Declined
from eqsat.ir.types import F32
from eqsat.ir.value import Value, expand
from eqsat.ir.walks import postorder
from eqsat.rules.resampling import gather_as_takes, sum_as_blend
from eqsat.targets.numpy.costs import share
from eqsat.targets.numpy.ops import KERNELS

Step = Callable[[Value], Value]
#: A kernel may round otherwise than the ops that it stands for, but barely.
_NUMERICS = Numerics(tolerance=4 * F32.epsilon)


@functools.cache
def _rules() -> list[Rule]:
    """Those that undo what writing Linalg does to a term, then the target's own."""
    known = rules.built_in()
    return [
        *(rule for rule in known if rule.name == "fuse-reshapes"),
        *(gather_as_takes, sum_as_blend),
        *(rule for rule in known if rule.family == "numpy-kernels"),
    ]


def _by_rule(rule: Rule, term: Value) -> Value:
    for bound in bindings(rule.patterns[0], term):
        with contextlib.suppress(Declined):
            [found] = rule.rewrite(bound, [term.type])
            _NUMERICS.admit(rule.error, [term.element])
            if found.op not in KERNELS or share(found) < 1:
                return found
    return term


def _opened(term: Value) -> Value:
    """A term that NumPy has no call for, by its definition."""
    definition = None if term.op.expression or term.op.kernel else expand(term)
    if definition is None:
        return term
    inner = postorder([definition], term.args, constants=False)
    return _rebuilt(inner, _opened).get(definition, definition)


def _rebuilt(terms: Sequence[Value], step: Step) -> dict[Value, Value]:
    """What `step` changes, as it goes from the operands up."""
    changed: dict[Value, Value] = {}
    for term in terms:
        args = tuple([changed.get(a, a) for a in term.args])
        new = term if args == term.args else term.op.build(args, term.attrs)
        if (new := new if new.is_constant else step(new)) is not term:
            changed[term] = new
    return changed


def with_kernels(roots: Sequence[Value]) -> dict[Value, Value]:
    """What to print in place of each term under `roots`."""
    terms = postorder(roots, constants=False)
    chosen = {term: term for term in terms}
    steps: list[Step] = [functools.partial(_by_rule, rule) for rule in _rules()]
    for step in [_opened, *steps, _opened]:
        if changed := _rebuilt(terms, step):
            chosen = {old: changed.get(new, new) for old, new in chosen.items()}
            terms = postorder([chosen.get(r, r) for r in roots], constants=False)
    return chosen
