"""Cases from a model or an author's examples: the places where a rule matches, cut out of their program."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from eqsat.egraph.matching import Bound, bindings
from eqsat.egraph.rule import Rule
from eqsat.errors import Declined, Error
from eqsat.ir.sizes import symbols
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder, substitute
from eqsat.module import Module
from eqsat.ops.constants import leaf
from eqsat.rulecheck.cases import Case, Crash, cases_of
from eqsat.rulecheck.reach import MOST_ASKED_FOR
from eqsat.rulecheck.soundness import Judgement

#: What a model's dynamic sizes are taken to be.
_DYNAMIC = 3


def terms_of(module: Module) -> list[Value]:
    graphs = (g for graph in module._document.read().values() for g in graph.walk())
    return postorder([root for g in graphs for root in g.roots], constants=False)


def examples_of(rule: Rule) -> Iterator[Case]:
    for example in rule.examples:
        yield from cases_in(rule, postorder([example], constants=False))


def _reasons(rule: Rule, example: Value) -> Iterator[str]:
    """For each match in an example, why the rule declines it; "" where it does not."""
    for left, bound in _matches(rule, postorder([example], constants=False)):
        try:
            rule.rewrite(bound, [term.type for term in left])
            yield ""
        except Error as error:  # a crash is the tester's to report
            yield str(error) or "no reason given" if isinstance(error, Declined) else ""


def missed_example(forms: Sequence[Rule]) -> Judgement | None:
    """The verdict on a rule that does not fire in an example of its author's."""
    for rule in forms:
        variants = [form for form in forms if form.function is rule.function]
        for i, example in enumerate(rule.examples, 1):
            reasons = [text for form in variants for text in _reasons(form, example)]
            if all(reasons):
                what = f"declines it: {reasons[0]}" if reasons else "does not match"
                fault = f"on its example {i}, it {what}"
                return Judgement(rule, fault=fault, crash=Crash(fault, [example]))
    return None


def _matches(rule: Rule, terms: Sequence[Value]) -> list[tuple[list[Value], Bound]]:
    found: list[tuple[list[Value], Bound]] = [([], {})]
    for pattern in rule.patterns:
        found = [
            ([*left, term], more)
            for left, bound in found
            for term in terms
            if term not in left
            for more in bindings(pattern, term, bound)
        ]
    return found


def cases_in(rule: Rule, terms: Sequence[Value]) -> Iterator[Case]:
    """A case for each match whose types, attributes or numbers are new."""
    seen = set()
    for left, bound in _matches(rule, terms):
        given = (x for b in bound.values() for x in (b if type(b) is list else [b]))
        operands = [x for x in given if isinstance(x, Value) and not x.is_constant]
        inputs = {x: leaf(("input", i), x.type) for i, x in enumerate(operands)}
        cut = [substitute(term, inputs) for term in left]
        inside = postorder(cut, constants=False)
        dims = (n for term in inside for n in term.shape)
        sizes = {repr(s): _DYNAMIC for n in dims for s in symbols(n)}
        # Layers that differ only in their weights are one case.
        form = tuple(
            (
                t.op,
                t.type,
                t.attrs,
                *(a.is_constant and a.type.size == 1 and a for a in t.args),
            )
            for t in inside
        )
        largest = max(math.prod(Case([], [], sizes).shape_of(t)) for t in inside)
        if form not in seen and largest <= 4 * MOST_ASKED_FOR:
            seen.add(form)
            yield from cases_of(rule, cut, sizes)
