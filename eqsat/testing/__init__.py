"""Assertions for tests of rules. Keywords are those of `eqsat.optimize`.

A program is a `Module` or MLIR text. A form is a rule or its name, an op's name, a
pattern, or another program with the same arguments.
"""

from __future__ import annotations

import difflib
from typing import Any

from eqsat import rules as catalogue
from eqsat.egraph.rule import Rule
from eqsat.egraph.symbols import is_atom
from eqsat.errors import unknown
from eqsat.formats.mlir.unrolling import results_of
from eqsat.ir.value import Pattern, Value
from eqsat.ir.walks import postorder
from eqsat.module import Module, parse
from eqsat.optimizing import optimize
from eqsat.result import Result
from eqsat.rulecheck.equivalence import equivalent
from eqsat.rulecheck.why import Matcher, why
from eqsat.search.extraction import Extraction
from eqsat.search.view import EGraphView
from eqsat.testing.harness import shown

__all__ = ["assert_chosen", "assert_equivalent", "assert_not_reached", "assert_reached"]

Form = Rule | Module | Value | str


def _module(program: Module | str) -> Module:
    return parse(program) if isinstance(program, str) else program


def _shown(**programs: object) -> str:
    """Each program, and then how the last two differ."""
    texts = {name: shown(program) for name, program in programs.items()}
    *_, (old, before), (new, after) = texts.items()
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="")
    texts[f"from {old} to {new}"] = "\n".join([*lines][2:]) or "no difference"
    return "".join(f"\n--- {name}\n{text}" for name, text in texts.items())


def _computes(search: Extraction, goal: Module) -> bool:
    """Whether each result of `goal` is in the e-class of the input's."""
    arguments, snapshot = search.graph.inputs, search.snapshot
    function = goal._program.entry(None)
    if len(function.body.arguments) != len(arguments):
        return False
    terms = results_of(function, arguments, goal._program.functions)
    nodes = {(node.head, node.children): node.eclass for node in snapshot.nodes}
    classes: dict[Value, int] = {}
    for term in postorder(terms):
        children = () if is_atom(term) else tuple(classes[a] for a in term.args)
        classes[term] = nodes.get((snapshot.symbols.columns(term)[1], children), -1)
    return [classes[t] for t in terms] == [*map(search.class_of, search.graph.results)]


class _Check:
    def __init__(
        self, program: Module | str, form: Form, options: dict[str, Any]
    ) -> None:
        self.module = _module(program)
        self.form: Any = (
            parse(form) if isinstance(form, str) and "func.func" in form else form
        )
        target = options.get("target")
        base = getattr(target, "base", target)
        known = catalogue.select(options.get("rules"), target=base)
        if isinstance(form, Rule) and form not in known:
            options = {**options, "rules": (known := [*known, form])}
        name = form.name if isinstance(form, Rule) else form
        self.rules = [rule for rule in known if rule.name == name]
        if isinstance(self.form, str) and "-" in self.form and not self.rules:
            raise unknown("rule", form, [rule.name for rule in known])
        self.result = optimize(self.module, **options)

    def holds(self, result: Result) -> bool:
        searches = [b.extraction for b in result._blocks if b.extraction]
        if self.rules:
            return any(
                s.snapshot.statistics.answers[self.rules[0].name] for s in searches
            )
        if isinstance(self.form, Module):
            return any(_computes(search, self.form) for search in searches[-1:])
        if isinstance(self.form, Pattern):
            matchers = ((Matcher(s), len(s.snapshot.infos)) for s in searches)
            return any(
                not m.follow(self.form, c)[1] for m, n in matchers for c in range(n)
            )
        return any(
            node.op == self.form for s in searches for node in EGraphView(s).nodes
        )

    def is_chosen(self) -> bool:
        if self.rules:
            return any(self.rules[0].name in r.rules for r in self.result.rewrites)
        return self.holds(optimize(self.result.module, rules=[], validate=False))

    def fail(self, what: str) -> AssertionError:
        reasons = (
            [*why(self.result, self.rules), *self.result.notes] if self.rules else []
        )
        goal = {"goal": self.form} if isinstance(self.form, Module) else {}
        name = "the goal" if goal else self.rules[0].name if self.rules else self.form
        programs = _shown(input=self.module, **goal, optimized=self.result.module)
        return AssertionError("\n".join([f"{name} {what}", *reasons]) + programs)


def assert_reached(program: Module | str, form: Form, **options: Any) -> None:
    """The saturated e-graph holds the form, whatever it costs."""
    check = _Check(program, form, options)
    if not check.holds(check.result):
        raise check.fail("was not reached")


def assert_not_reached(program: Module | str, form: Form, **options: Any) -> None:
    """The saturated e-graph does not hold the form."""
    check = _Check(program, form, options)
    if check.holds(check.result):
        raise check.fail("was reached")


def assert_chosen(program: Module | str, form: Form, **options: Any) -> None:
    """The optimized program has the form."""
    check = _Check(program, form, options)
    if not check.is_chosen():
        raise check.fail("was not chosen")


def assert_equivalent(
    first: Module | str, second: Module | str, **options: Any
) -> None:
    """Two programs agree. Keywords are those of `eqsat.equivalent`."""
    verdict = equivalent(_module(first), _module(second), **options)
    if not verdict:
        raise AssertionError(f"{verdict}{_shown(first=first, second=second)}")
