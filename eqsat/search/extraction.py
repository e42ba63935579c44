"""One graph through the e-graph: saturate, price every e-node, and extract."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from eqsat.egraph.graph import Answer, EGraph
from eqsat.egraph.snapshot import ENode, Snapshot
from eqsat.errors import Declined, Unsupported
from eqsat.extract.costs import Costs
from eqsat.extract.detours import guided_by
from eqsat.extract.problem import Choice, Problem, program, total
from eqsat.extract.reduce import derivable
from eqsat.extract.solve import solve
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph, Node, Status, kept
from eqsat.ir.value import Op, Trait, Value
from eqsat.ir.walks import postorder
from eqsat.ops.arithmetic import add, nan_unless_finite, sub
from eqsat.ops.movement import reshape, transpose
from eqsat.ops.reductions import pool, reduce
from eqsat.search import guards
from eqsat.search.settings import Settings

# The seconds of an op that the target forbids. It stays only if nothing can replace it.
_FORBIDDEN = 10.0
# Extraction runs again at most so often, to weigh the guards that its choice needs.
_MOST_ROUNDS = 6
_log = logging.getLogger(__name__)


class Kept(NamedTuple):
    """An op of the input as one more e-node, for one of its results."""

    node: Node
    result: int


class Extraction:
    """E-nodes are numbered as in the snapshot, and those in `kept` follow them."""

    def __init__(self, graph: Graph, costs: Costs, settings: Settings) -> None:
        self.graph, self.costs, self._settings = graph, costs, settings
        self._open = [node for node in graph.nodes if node.status is Status.OPEN]
        #: By an e-node's head and its operands' infos.
        self._prices: dict[tuple[int, ...], float] = {}
        self._writable: dict[tuple[int, ...], bool] = {}
        with (
            contextlib.closing(self._load()) as egraph,
            guided_by(costs.estimate) as guide,
        ):
            limits = settings.nodes_for(len(egraph.ids)), settings.saturation_deadline()
            early = [rule for rule in settings.rules if not rule.late]
            egraph.saturate(early, settings.numerics, *limits)
            if len(early) < len(settings.rules):
                if egraph.has_new_constants and self._extract(egraph):
                    egraph.superseded = self._unused_constants()
                egraph.saturate(settings.rules, settings.numerics, *limits)
            if prepare := costs.target.prepare:
                self.snapshot = Snapshot(egraph)
                prepare(map(self.term_of, range(len(self.snapshot.nodes))))
                costs.forget()
                self._prices.clear()
                vars(self).pop("node_costs", None)
            if not self._extract(egraph):
                raise Unsupported(f"{costs.target.name} has no legal form of it")
        self.output = self._guarded()
        #: Whether rules passed over steps that gain nothing, having tried their fill.
        self.pruned = guide.ran_out
        if settings.is_late:  # extraction has ended greedily
            egraph.statistics.stop = "time limit"
        stopped = (s.query.rule.name for s in egraph.searches.values() if not s.enabled)
        self._stopped = dict.fromkeys(stopped)

    def _load(self) -> EGraph:
        terms = [t for n in self._open for t in (*n.operands, *n.results) if t]
        terms += self.graph.roots
        equal = [
            (node.results[0], node.spelled(node.operands))
            for node in self._open
            if node.spelling and node.terms and node.faithful and node.results[0]
        ]
        terms += (spelled for _, spelled in equal)
        return EGraph(terms, equal, self.graph.roots)

    def _extract(self, egraph: EGraph) -> bool:
        _log.info("extracting")
        self.snapshot = Snapshot(egraph)
        self.kept = dict(enumerate(self._keepable, len(self.snapshot.nodes)))
        self._hopeful = self._priced()
        return self._solve(self._hopeful)

    def _solve(self, problem: Problem) -> bool:
        """Lowering every e-node is slow, so that waits until a chosen one fails."""
        start, deadline = self._input(), self._settings.deadline
        hopes = all(self._writable.values())
        choice = solve(problem, start, deadline) if hopes else None
        if not (choice and all(map(self._can_write, choice.values()))):
            choice = solve(problem := self._legal(problem), start, deadline)
        self.choice: Choice = choice or {}
        return choice is not None and total(problem, choice) < math.inf

    def _legal(self, problem: Problem) -> Problem:
        costs = enumerate(problem.cost)
        return replace(
            problem, cost=[c if self._can_write(n) else math.inf for n, c in costs]
        )

    @functools.cached_property
    @exclusive()
    def problem(self) -> Problem:
        """The e-nodes with their costs, which are infinite where they cannot be written."""
        return self._legal(self._hopeful)

    def _unused_constants(self) -> set[int]:
        """The heads of constants that no e-node of a chosen e-class reads."""
        snapshot = self.snapshot
        # An op that is chosen in one layout stands for its forms in the others too.
        chosen = set(self.choice)
        chosen.update(
            child
            for i, n in enumerate(snapshot.nodes)
            if n.eclass in self.choice and self.op_of(i) is transpose
            for child in n.children
        )
        near = {c for n in snapshot.nodes if n.eclass in chosen for c in n.children}
        atoms = (
            (c, snapshot.atom(c)) for c in range(len(snapshot.infos)) if c not in near
        )
        return {
            snapshot.infos[c]
            for c, atom in atoms
            if atom and atom.is_constant and atom.type.size != 1
        }

    @functools.cached_property
    def _keepable(self) -> list[Kept]:
        can_write = self.costs.dialect.can_write
        return [
            Kept(node, i)
            for node in self._open
            if node.terms and node.terms[-1].args
            if (node.faithful and node.legal) or not all(map(can_write, node.terms))
            for i, result in enumerate(node.results)
            if result in node.terms
        ]

    def class_of(self, term: Value | None) -> int:
        assert term
        return self.snapshot.classes[term]

    def term_of(self, enode: int) -> Value:
        """An e-node of the snapshot as a term, over stand-ins and constants."""
        found = self.snapshot.nodes[enode]
        head = self.snapshot.symbols.heads[found.head]
        return head.atom or head.op.build(self.snapshot.operands(found), head.attrs)

    def op_of(self, enode: int) -> Op[...]:
        if enode in self.kept:
            return kept
        return self.snapshot.symbols.heads[self.snapshot.nodes[enode].head].op

    def maker(self, enode: int) -> Answer | None:
        """The answer that first built an e-node; None for what the input had."""
        snapshot = self.snapshot
        return None if enode in self.kept else snapshot.maker(snapshot.nodes[enode])

    def _key(self, enode: int) -> tuple[int, ...]:
        _, head, children = self.snapshot.nodes[enode]
        return head, *map(self.snapshot.infos.__getitem__, children)

    def _steps(self, enode: int) -> list[Value]:
        """The terms that compute an e-node from its operands."""
        operands = self.snapshot.operands(self.snapshot.nodes[enode])
        return postorder([self.term_of(enode)], operands, constants=False)

    def _can_write(self, enode: int) -> bool:
        if enode in self.kept or self._hopeful.cost[enode] == math.inf:
            return True  # there is nothing more to find out
        if (key := self._key(enode)) not in self._writable:
            steps = self._steps(enode)
            self._writable[key] = all(map(self.costs.dialect.can_write, steps))
        return self._writable[key]

    def _priced(self) -> Problem:
        """The e-nodes with their costs, as if all could be written."""
        snapshot, prices, cost = self.snapshot, self._prices, []
        for number in range(len(snapshot.nodes)):
            if (key := self._key(number)) not in prices:
                try:
                    prices[key] = self.costs.total(self._steps(number))
                except (Declined, Unsupported):
                    prices[key] = math.inf
            cost.append(prices[key])
        eclass = [enode.eclass for enode in snapshot.nodes]
        children = [enode.children for enode in snapshot.nodes]
        for node, result in self.kept.values():
            eclass.append(self.class_of(node.results[result]))
            children.append(tuple(map(self.class_of, node.operands)))
            cost.append(self.node_costs[node] * self.costs.target.keeping)
        roots = dict.fromkeys(map(self.class_of, self.graph.roots))
        return Problem(eclass, children, cost, list(roots))

    @functools.cached_property
    def node_costs(self) -> dict[Node, float]:
        """What each op of the input costs."""
        costs, made = {}, dict[Value | None, tuple[Value, ...]]()
        for node in self._open:
            # An op that undoes the last step of the one before it repeats none of the work.
            earlier = {term for x in node.operands for term in made.get(x, ())}
            made.update(dict.fromkeys(node.results, node.terms))
            cost = self.costs.total(t for t in node.terms if t not in earlier)
            if node.spelling and node.terms:  # the target may know the op as a whole
                whole = self.costs.target.cost(node.spelled(node.operands))
                cost = min(cost, whole or cost)
            costs[node] = _FORBIDDEN if cost == math.inf else cost
        return costs

    def _input(self) -> Choice | None:
        """The input as a choice: in each e-class, what was loaded first."""
        numbers = {enode: i for i, enode in enumerate(self.snapshot.nodes)}
        ops: dict[Value | None, int] = {}
        for number, (node, result) in self.kept.items():
            ops.setdefault(node.results[result], number)
        first: Choice = {}
        for term, eclass in self.snapshot.classes.items():
            if eclass not in first:
                first[eclass] = ops.get(term) or numbers[self.snapshot.node_of(term)]
        # An op may give back a term inside one that cannot be kept, and close a cycle.
        start, children = program(self._hopeful, first), self._hopeful.children
        acyclic = derivable({c: [(0, children[n], n)] for c, n in start.items()})
        return start if len(acyclic) == len(start) else None

    def notes(self) -> Iterator[str]:
        """What the target or a limit stood in the way of."""
        for node in (self.kept[n].node for n in self.choice.values() if n in self.kept):
            if self.costs.total(node.terms) == math.inf:
                target = self.costs.target.name
                yield f"{node.location}: {target} forbids {node.label}, but no rule replaces it"
        if self._stopped:
            yield f"@{self.graph.name}: the node limit stopped {', '.join(self._stopped)}"

    def cost_of(self, enode: int) -> float:
        """The seconds of an e-node, without the bias for or against keeping ops."""
        if found := self.kept.get(enode):
            return self.node_costs[found.node]
        return self._hopeful.cost[enode] if self._can_write(enode) else math.inf

    @functools.cached_property
    def members(self) -> dict[int, list[ENode]]:
        found = defaultdict(list)
        for enode in self.snapshot.nodes:
            found[enode.eclass].append(enode)
        return found

    @functools.cached_property
    def _nearest(self) -> dict[int, int]:
        found: dict[int, int] = {}
        results = ((n, t) for n in self._open for t in n.results if t)
        for node, term in (*results, *((n, t) for n in self._open for t in n.terms)):
            found.setdefault(self.class_of(term), node.position)
        frontier = list(found)
        for eclass in frontier:
            for child in (c for n in self.members[eclass] for c in n.children):
                if child not in found:
                    found[child] = found[eclass]
                    frontier.append(child)
        return found

    def position(self, eclass: int) -> int:
        """That of the op which an e-class most nearly stands for."""
        found = self.kept.get(self.choice.get(eclass, -1))
        return found.node.position if found else self._nearest.get(eclass, 0)

    def _terms(self) -> dict[int, Value]:
        """The chosen term of each e-class, operands first."""
        terms: dict[int, Value] = {}
        stack = list(self._hopeful.roots)[::-1]
        while stack:
            enode = self.choice[stack[-1]]
            children = self._hopeful.children[enode]
            if missing := [c for c in children if c not in terms]:
                stack += missing[::-1]
            elif (eclass := stack.pop()) not in terms:
                terms[eclass] = self._built(enode, tuple(terms[c] for c in children))
        return terms

    def _built(self, enode: int, args: tuple[Value, ...]) -> Value:
        if enode in self.kept:
            node, i = self.kept[enode]
            result = node.results[i]
            assert result
            return kept(args, node, i, result.type)
        head = self.snapshot.symbols.heads[self.snapshot.nodes[enode].head]
        return head.atom or head.op.build(args, head.attrs)

    def _chosen(self, terms: dict[int, Value]) -> Graph:
        """The graph of these terms. Each is listed at the op that it stands for, or later."""
        graph, classes = self.graph, self.snapshot.classes
        #: The term that stands for each of the input's, where the output has one.
        self.equal = equal = {t: terms[c] for t, c in classes.items() if c in terms}
        wanted = {term: self.position(eclass) for eclass, term in terms.items()}
        ready = {
            r: n.position + 1 for n in graph.nodes if n.is_opaque for r in n.results
        }
        listed: dict[int, list[Value]] = defaultdict(list)
        for term in postorder(terms.values(), constants=False):
            if term.args:
                ready[term] = max(
                    wanted.get(term, 0), *(ready.get(a, 0) for a in term.args)
                )
                listed[ready[term]] += [term] if term in wanted else []
        nodes, due = [], list[Value]()
        for node in graph.nodes:
            due += listed[node.position]
            if node.status is Status.OPEN:
                results = tuple(r and equal.get(r) for r in node.results)
                node, due = (
                    replace(node, operands=(), results=results, terms=(*due,)),
                    [],
                )
            else:
                node = replace(node, operands=tuple(equal[x] for x in node.operands))
            nodes.append(node)
        results, exports = (
            tuple(equal[x] for x in xs) for xs in (graph.results, graph.exports)
        )
        return replace(graph, nodes=tuple(nodes), results=results, exports=exports)

    def _summed(self) -> set[int]:
        """The e-nodes that may come from a rule that sums factors."""
        snapshot = self.snapshot
        fired = (a.rule for found in snapshot.rewrites.values() for a in found)
        if not (names := {rule.name for rule in fired if rule.sums_factors}):
            return set()
        makers = {i: a for i in range(len(snapshot.nodes)) if (a := self.maker(i))}
        built = {self.op_of(i) for i, a in makers.items() if a.rule.sums_factors}
        # Not those that only bring the factors together.
        built -= {add, sub, reduce, pool, reshape, transpose}
        # Later rules pass on a new constant's lineage, and move an op that is new about.
        novel = built - {term.op for term in snapshot.classes}
        # The summed factors may end up in another kind of product.
        built |= {op for op in map(self.op_of, makers) if Trait.PRODUCT in op.traits}
        return {
            i
            for i, answer in makers.items()
            if self.op_of(i) in (novel if names.isdisjoint(answer.lineage) else built)
        }

    def _guarded(self) -> Graph:
        """The chosen graph with its guards. Where there are any, their cost has a say."""
        summed, eclasses = self._summed(), self._hopeful.eclass
        loaded = set(self.snapshot.classes.values())

        def attempt() -> tuple[Graph, dict[Value, int], dict[Value, Value]]:
            terms = self._terms()
            # A new product may be chosen in a form that some later rule gave it.
            suspects = {
                terms[c]
                for n in summed
                if (c := eclasses[n]) in terms
                and (self.choice[c] == n or c not in loaded)
            }
            graph = self._chosen(terms)
            return (
                graph,
                {t: c for c, t in terms.items()},
                guards.needed(graph, suspects),
            )

        graph, classes, needed = attempt()
        cost, priced, rounds = list(self._hopeful.cost), set[int](), 0
        # To avoid one guard, extraction may choose a form that needs another.
        while extra := {
            classes[source]: guards.price(term, self.costs)
            for term, source in needed.items()
            if classes[source] not in priced
        }:
            priced.update(extra)
            for enode, eclass in enumerate(eclasses):
                if enode in summed or eclass not in loaded:
                    cost[enode] += extra.get(eclass, 0)
            self._solve(replace(self._hopeful, cost=cost[:]))
            graph, classes, needed = attempt()
            if (rounds := rounds + 1) == _MOST_ROUNDS:
                break
        #: The seconds of the guard on each e-class that has one.
        self.guards = {classes[t]: guards.price(t, self.costs) for t in needed}
        return graph.rebuilt(needed.keys(), nan_unless_finite)
