"""`optimize`: read, rewrite, write, and check against the input."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from eqsat import files
from eqsat import rules as catalogue
from eqsat.bisection import retreat
from eqsat.compare import Comparison, Validator
from eqsat.egraph.rule import Rule
from eqsat.errors import Error
from eqsat.extract.costs import Costs
from eqsat.extract.work import assuming
from eqsat.formats import Unwritable
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph, Node, Status
from eqsat.module import Module
from eqsat.precision.budget import budget_of
from eqsat.precision.files import narrowed, samples_for
from eqsat.result import Result
from eqsat.search import Rewritten, rewrite, steps
from eqsat.search.forced import unapplied
from eqsat.search.settings import Settings, amount, deadline_after, numerics_of
from eqsat.targets import Default, find_target, target_for
from eqsat.targets.growth import frugal, weights_in
from eqsat.targets.target import Target
from eqsat.tuning.tune import tuned

_PORTABLE = Default("portable")
_HALVINGS = 5


@exclusive()
def optimize(
    module: Module,
    *,
    target: str | Target = _PORTABLE,
    numerics: str = "relaxed",
    tolerance: float | None = None,
    rules: catalogue.Selection | None = None,
    apply: catalogue.Selection | None = None,
    validate: bool = True,
    inputs: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    tune: bool = False,
    profile: files.PathLike | None = None,
    node_limit: int | None = None,
    time_limit: float | None = None,
    max_growth: float | None = None,
    max_error: float | None = None,
    samples: Iterable[Any] | None = None,
    metric: Callable[[Any, Any], float] | None = None,
) -> Result:
    """The cheapest program for `target` that the rules find equal to `module`.

    For an ONNX model, the default target is "onnxruntime", and with `max_error` some of
    its products are in int8.
    """
    if not isinstance(module, Module):
        raise Error(
            f"optimize takes a Module, not {type(module).__name__}; see eqsat.load"
        )
    target = target_for(target, module._document.format)
    chosen = target if isinstance(target, Target) else find_target(target, profile)
    selected = catalogue.select(rules, target=chosen.base)
    selected = selected if apply is None else catalogue.select(apply, also=selected)
    settings = Settings(
        selected,
        numerics_of(numerics, tolerance).allowing(r.approximate for r in selected),
        apply is not None,
        amount("the node limit", node_limit),
        deadline_after(time_limit),
        compact=apply is None,
    )
    chosen = tuned(chosen) if tune else chosen
    module = module._in_format(chosen.format)
    budget, runtime = budget_of(max_error, samples, metric), module._document.runtime
    given = samples_for(runtime, budget) if budget and runtime else None
    inputs = given.first if given and inputs is None else inputs
    validator = Validator(module, settings.numerics, inputs) if validate else None
    with assuming(module._document.usual_sizes(inputs)):
        if max_growth is not None:
            chosen, settings = _within(max_growth, module, chosen, settings)
        result = _Optimization(module, chosen, settings, validator).result()
        if given and runtime:
            wide = result.module._document
            document, account = narrowed(runtime, wide, given, chosen, selected)
            result.module, result.error = Module(document), account.data["error"]
            result._budget, result._hints = (
                account.data,
                [*result._hints, account.summary],
            )
            result.notes += account.notes
        elif budget:
            result.notes.append(
                f"kept the f32 program for max_error={budget.max_error:g}: MLIR gets no"
                " narrow formats, but a program that `compile` makes of it does"
            )
    return result


def _size(module: Module) -> int:
    return module._document.size or weights_in(module._document.read())


def _within(
    growth: float, module: Module, target: Target, settings: Settings
) -> tuple[Target, Settings]:
    """What to optimize with, for a model that is at most this many times as large."""
    if settings.forced:
        raise Error("the growth cannot be bounded where rules are forced")
    if not (isinstance(growth, int | float) and growth >= 1):
        raise Error(f"the growth must be a factor of 1 or more, but is {growth!r}")
    size = _size(module)
    # The largest weights go first, as they gain the least for each byte.
    bounds = dict.fromkeys(
        [math.inf, *((growth - 1) * size / 2**i for i in range(_HALVINGS))]
    )
    trials = [(frugal(target, most), settings) for most in bounds]
    for trial in [(target, replace(settings, compact=False)), *trials]:
        if _size(_Optimization(module, *trial, None).result().module) <= growth * size:
            return trial
    return target, replace(settings, rules=[], forced=True)


def _reopened(given: Graph, forced: Graph) -> Graph:
    """Forced rules leave each other op as it was written. A back end may write it anew."""
    blocks = given.walk()

    def opened(before: Node, node: Node) -> Node:
        if before.status is Status.OPEN and node.status is Status.KEPT:
            return replace(node, status=Status.OPEN, respelled=False)
        return node

    def one(block: Graph) -> Graph:
        return replace(block, nodes=(*map(opened, next(blocks).nodes, block.nodes),))

    return forced.mapped(one)


class _Attempt(NamedTuple):
    """Rewritten functions, once they are written and compared with the input."""

    module: Module
    comparisons: dict[str, Comparison]  #: for each function that changed
    lacking: set[str]  #: the ops that are left in, though the target refuses them

    @property
    def faults(self) -> dict[str, str]:
        return {name: c.fault for name, c in self.comparisons.items() if c.fault}


class _Optimization:
    def __init__(
        self,
        module: Module,
        target: Target,
        settings: Settings,
        validator: Validator | None,
    ) -> None:
        self._module, self._target = module, target
        self._settings, self._validator = settings, validator
        self._graphs = module._document.read(
            target.keeps, settings.numerics.exact, settings.compact
        )
        if not settings.numerics.exact:
            self._graphs = steps.protected(self._graphs)
        self._rules = dict.fromkeys(self._graphs, settings.rules)
        self._outcomes = {n: self._rewrite(n, settings.rules) for n in self._graphs}
        self._notes = list[str]()
        self._left: set[str] = set()  #: the functions that were given up on

    def result(self) -> Result:
        if self._validator and self._target.previews:
            self._target.previews(self._chosen())
        while (attempt := self._attempt(self._outcomes)).faults:
            self._retreat(attempt.faults)
        outcomes, name = self._outcomes.values(), self._target.name
        blocks = [block for outcome in outcomes for block in outcome.blocks]
        notes = [*self._notes, *(note for o in outcomes for note in o.notes)]
        notes += steps.notes(self._graphs, blocks)
        if lacking := ", ".join(sorted(attempt.lacking)):
            notes.append(f"left in, though {name} lacks them: {lacking}")
        result = Result(
            self._module,
            attempt.module,
            name,
            self._graphs,
            blocks,
            [*attempt.comparisons.values()] if self._validator else None,
            notes,
        )
        result._hints = unapplied(
            self._settings, (p.rules for b in blocks for p in b.places)
        )
        result._chosen = self._chosen()
        return result

    def _chosen(self) -> dict[str, Graph]:
        graphs = {name: outcome.graph for name, outcome in self._outcomes.items()}
        if not self._settings.forced:
            return graphs
        return {name: _reopened(self._graphs[name], g) for name, g in graphs.items()}

    def _rewrite(self, name: str, rules: Iterable[Rule]) -> Rewritten:
        costs = Costs(self._target, self._module._document.dialect_of(name))
        return rewrite(
            self._graphs[name], costs, replace(self._settings, rules=[*rules])
        )

    def _attempt(self, outcomes: Mapping[str, Rewritten]) -> _Attempt:
        target, settings, lacking = self._target, self._settings, set[str]()
        graphs = {name: outcome.graph for name, outcome in outcomes.items()}
        fuse = {name for name in graphs if self._rules[name] and not settings.forced}
        try:
            document, changed = self._module._document.write(
                graphs, target.dialect, fuse
            )
        except Unwritable as error:
            failed = dict.fromkeys(outcomes, Comparison(fault=str(error)))
            return _Attempt(self._module, failed, lacking)
        if target.dialect and not settings.forced:
            document, lacking = document.lowered(target.keeps, target.passes)
        output, validator = Module(document), self._validator
        comparisons = {
            name: validator.compare(
                name,
                output,
                [(b.graph, b.equal) for b in outcomes[name].blocks],
            )
            if validator
            else Comparison()
            for name in changed
        }
        return _Attempt(output, comparisons, lacking)

    def _retreat(self, faults: Mapping[str, str]) -> None:
        """Drop the rules at fault from a function; else all rules; else keep its input."""
        outcomes, names = self._outcomes, [n for n in faults if n not in self._left]
        if self._settings.forced or not names:
            name, fault = next(iter(faults.items()))
            raise Error(f"{self._graphs[name].location}: @{name}: {fault}")
        name, others = names[0], outcomes
        # A caller fails with its callee, so blame a function that fails on its own.
        for each in names if names[1:] else ():
            if each in self._attempt({each: outcomes[each]}).faults:
                name, others = each, {}
                break
        fault, rules = faults[name], self._rules[name]
        if not rules:
            self._notes.append(f"@{name} was left as it is: {fault}")
            self._left.add(name)
            blocks = [block.undone() for block in outcomes[name].blocks]
            outcomes[name] = Rewritten(
                self._graphs[name].mapped(Graph.as_it_is), blocks, []
            )
            return

        def without(dropped: Sequence[str]) -> tuple[Rewritten, str]:
            outcome = self._rewrite(name, (r for r in rules if r.name not in dropped))
            return outcome, self._attempt({**others, name: outcome}).faults.get(
                name, ""
            )

        (outcome, left), dropped = retreat(
            (outcomes[name], fault),
            lambda attempt: attempt[1],
            lambda attempt: _suspects(attempt[0], rules),
            without,
        )
        # Past the time limit no rule fires, so every trial passes and proves nothing.
        if left or self._settings.is_late:
            dropped, rules = {"all rules": fault}, []
            outcome = self._rewrite(name, rules)
        self._notes += (f"@{name}: dropped {n}: {why}" for n, why in dropped.items())
        self._rules[name] = [rule for rule in rules if rule.name not in dropped]
        outcomes[name] = outcome


def _suspects(outcome: Rewritten, rules: Sequence[Rule]) -> list[str]:
    blocks = outcome.blocks
    chosen = {name for b in blocks for place in b.places for name in place.rules}
    # A rule may do its harm by merging e-classes, and leave no e-node that is chosen.
    fired = [r for r in rules if any(b.statistics.answers[r.name] for b in blocks)]
    return by_suspicion(fired, chosen)


def by_suspicion(rules: Iterable[Rule], chosen: Container[str]) -> list[str]:
    """The rules' names, with those that a fault most likely lies in last."""

    def suspicion(rule: Rule) -> tuple[bool, bool, bool, float]:
        is_users = not catalogue.is_built_in(rule)
        return is_users, rule.name in chosen, rule.late, rule.error or 0

    ordered = sorted(rules, key=suspicion, reverse=True)
    return list(dict.fromkeys(rule.name for rule in ordered))[::-1]
