"""One block through the e-graph: saturate, price every e-node, and extract."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from eqsat.egraph.graph import EGraph
from eqsat.egraph.snapshot import Snapshot
from eqsat.errors import Declined, Unsupported
from eqsat.extract.costs import Costs
from eqsat.extract.problem import Choice, Problem, program, total
from eqsat.extract.solve import solve
from eqsat.formats.mlir.linalg.form import structured
from eqsat.ir.value import Value
from eqsat.ops.arithmetic import nan_unless_finite
from eqsat.pipeline.guards import guarded_classes
from eqsat.pipeline.lifting import Lifting, Role, Step
from eqsat.pipeline.settings import Settings
from eqsat.pipeline.writer import Plan, kept

# The seconds of an op that the target forbids. It stays only if nothing can replace it.
_FORBIDDEN = 10.0
_log = logging.getLogger(__name__)


class Kept(NamedTuple):
    """An op of the input as one more e-node, for one of its results."""

    step: Step
    result: int


class Search:
    """E-nodes are numbered as in the snapshot, and those in `kept` follow them."""

    def __init__(self, lifting: Lifting, costs: Costs, settings: Settings) -> None:
        self.lifting, self.costs = lifting, costs
        self._values = [s for s in lifting.steps if s.role is Role.VALUE]
        self._settings = settings
        self._prices: dict[tuple[int, ...], float] = {}
        with contextlib.closing(self._load()) as graph:
            limits = settings.nodes_for(len(graph.ids)), settings.deadline
            early = [rule for rule in settings.rules if not rule.late]
            graph.saturate(early, settings.numerics, *limits)
            if len(early) < len(settings.rules):
                if graph.has_new_constants and self._extract(graph):
                    graph.superseded = self._unused_constants()
                graph.saturate(settings.rules, settings.numerics, *limits)
            if prepare := costs.target.prepare:
                self.snapshot = Snapshot(graph)
                prepare(map(self.term_of, range(len(self.snapshot.nodes))))
                costs.forget()
                self._prices.clear()
                vars(self).pop("step_costs", None)
            if not self._extract(graph):
                raise Unsupported(f"{settings.target.name} has no legal form of it")

    def _extract(self, graph: EGraph) -> bool:
        _log.info("extracting")
        self.snapshot = Snapshot(graph)
        self.kept = dict(enumerate(self._keepable, len(self.snapshot.nodes)))
        self.problem = self._problem()
        choice = solve(self.problem, self._input(), self._settings.deadline)
        self.choice: Choice = choice or {}
        return choice is not None and total(self.problem, choice) < math.inf

    def _unused_constants(self) -> set[int]:
        """The heads of constants that no e-node of a chosen e-class reads."""
        snapshot = self.snapshot
        near = {
            c for n in snapshot.nodes if n.eclass in self.choice for c in n.children
        }
        atoms = (
            (c, snapshot.atom(c)) for c in range(len(snapshot.infos)) if c not in near
        )
        return {
            snapshot.infos[c]
            for c, atom in atoms
            if atom and atom.is_constant and atom.type.size != 1
        }

    def _load(self) -> EGraph:
        lifting = self.lifting
        terms, equal = [], []
        for step in lifting.steps:
            if step.role is Role.VALUE:
                terms += [
                    *map(lifting.value, step.operands),
                    *filter(None, step.results),
                ]
        terms += map(lifting.value, lifting.roots)
        for step in self._values:
            result = step.results[0] if step.own and step.faithful else None
            if result and (found := lifting.form(step.op)):
                operands = [lifting.value(v) for v in found[1]]
                terms.append(structured(operands, found[0], result.type, True))
                equal.append((result, terms[-1]))
        return EGraph(terms, equal)

    @functools.cached_property
    def _keepable(self) -> list[Kept]:
        keeps, found = self.costs.target.keeps, []
        for step in self._values:
            if step.own and step.own[-1].args:
                wanted = step.faithful and keeps(step.op)
                if wanted or not all(map(self.costs.can_write, step.own)):
                    found += [
                        Kept(step, i)
                        for i, r in enumerate(step.results)
                        if r in step.own
                    ]
        return found

    def class_of(self, term: Value | None) -> int:
        assert term
        return self.snapshot.classes[term]

    def term_of(self, node: int) -> Value:
        """An e-node of the snapshot as a term, over stand-ins and constants."""
        found = self.snapshot.nodes[node]
        head = self.snapshot.symbols.heads[found.head]
        return head.atom or head.op.build(self.snapshot.operands(found), head.attrs)

    def _problem(self) -> Problem:
        snapshot, lifting, prices = self.snapshot, self.lifting, self._prices
        cost = []
        for number, node in enumerate(snapshot.nodes):
            key = node.head, *[snapshot.infos[child] for child in node.children]
            if key not in prices:
                try:
                    prices[key] = self.costs.written(
                        self.term_of(number), snapshot.operands(node)
                    )
                except Declined:
                    prices[key] = math.inf
            cost.append(prices[key])
        eclass = [node.eclass for node in snapshot.nodes]
        children = [node.children for node in snapshot.nodes]
        for step, result in self.kept.values():
            eclass.append(self.class_of(step.results[result]))
            children.append(
                tuple(self.class_of(lifting.value(v)) for v in step.operands)
            )
            cost.append(self.step_costs[step] * self.costs.target.keeping)
        roots = dict.fromkeys(self.class_of(lifting.value(v)) for v in lifting.roots)
        return Problem(eclass, children, cost, list(roots))

    @functools.cached_property
    def step_costs(self) -> dict[Step, float]:
        """What each op of the input costs."""
        costs = {step: self.costs.total(step.own) for step in self._values}
        return {step: _FORBIDDEN if c == math.inf else c for step, c in costs.items()}

    def _input(self) -> Choice:
        """The input as a choice: in each e-class, what was loaded first."""
        numbers = {node: i for i, node in enumerate(self.snapshot.nodes)}
        ops: dict[Value | None, int] = {}
        for number, (step, result) in self.kept.items():
            ops.setdefault(step.results[result], number)
        first: Choice = {}
        for term, eclass in self.snapshot.classes.items():
            if eclass not in first:
                first[eclass] = ops.get(term) or numbers[self.snapshot.node_of(term)]
        return program(self.problem, first)

    def forbidden(self) -> list[Step]:
        """The ops that stay though the target forbids them."""
        chosen = (self.kept[n].step for n in self.choice.values() if n in self.kept)
        return [step for step in chosen if self.costs.total(step.own) == math.inf]

    def node_cost(self, node: int) -> float:
        """The seconds of an e-node, without the bias for or against keeping ops."""
        found = self.kept.get(node)
        return self.step_costs[found.step] if found else self.problem.cost[node]

    @functools.cached_property
    def positions(self) -> dict[int, int]:
        """For each e-class, the position of the op that it most nearly stands for."""
        members: dict[int, list[int]] = defaultdict(list)
        for node in self.snapshot.nodes:
            members[node.eclass] += node.children
        found: dict[int, int] = {}
        for step in self._values:
            for term in filter(None, step.results):
                found.setdefault(self.class_of(term), step.position)
        for step in self._values:
            for term in step.own:
                found.setdefault(self.class_of(term), step.position)
        frontier = list(found)
        for eclass in frontier:
            for child in members[eclass]:
                if child not in found:
                    found[child] = found[eclass]
                    frontier.append(child)
        chosen = {
            c: self.kept[n].step.position
            for c, n in self.choice.items()
            if n in self.kept
        }
        return found | chosen

    def plan(self) -> Plan:
        """The chosen program as terms."""
        terms: dict[int, Value] = {}
        stack, guarded = list(self.problem.roots)[::-1], self._guarded()
        while stack:
            node = self.choice[stack[-1]]
            missing = [c for c in self.problem.children[node] if c not in terms]
            if missing:
                stack += missing[::-1]
            elif (eclass := stack.pop()) not in terms:
                term = self._build(node, terms)
                terms[eclass] = nan_unless_finite(term) if eclass in guarded else term
        classes = self.snapshot.classes
        values = {
            ssa: terms[classes[term]]
            for ssa, term in self.lifting.values.items()
            if classes.get(term) in terms
        }
        positions = {
            t: self.positions[c] for c, t in terms.items() if c in self.positions
        }
        return Plan(values, positions)

    def terms_of(self, node: int) -> Sequence[Value]:
        """The terms that an e-node computes, be it a neutral op or one of the input."""
        found = self.kept.get(node)
        return found.step.own if found else [self.term_of(node)]

    def _guarded(self) -> set[int]:
        lifting = self.lifting
        last = lifting.block.operations[-1]
        returned = Counter(last.operands if last.name == "func.return" else ())
        others = Counter(lifting.roots) - returned
        handed_on = [self.class_of(lifting.value(v)) for v in others]
        return guarded_classes(
            self.snapshot, self.choice, self.problem.children, self.terms_of, handed_on
        )

    def _build(self, node: int, terms: dict[int, Value]) -> Value:
        args = tuple(terms[child] for child in self.problem.children[node])
        if node in self.kept:
            step, result = self.kept[node]
            return kept(
                self.lifting, step, result, dict(zip(step.operands, args, strict=True))
            )
        head = self.snapshot.symbols.heads[self.snapshot.nodes[node].head]
        return head.atom or head.op.build(args, head.attrs)
