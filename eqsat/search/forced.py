"""`apply`: take rules' results wherever they match, and change nothing else."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from eqsat.egraph.graph import Answer, EGraph, Statistics
from eqsat.egraph.snapshot import Match, Snapshot
from eqsat.errors import Declined
from eqsat.extract.costs import Costs
from eqsat.ir.graph import Graph, Node, Status
from eqsat.ir.sizes import is_static
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.arithmetic import nan_unless_finite
from eqsat.search import guards
from eqsat.search.settings import Settings

#: Rules are forced on their own results this many times at most.
MAX_ROUNDS = 12


def _matches(
    roots: Sequence[Value], settings: Settings
) -> dict[Value, list[tuple[Match, list[Value], list[Value]]]]:
    """For each term, the matches that start there, with their outputs and operands."""
    with contextlib.closing(EGraph(roots)) as graph:
        graph.match(settings.rules)
        snapshot = Snapshot(graph)
    terms = {eclass: term for term, eclass in reversed(snapshot.classes.items())}
    found = defaultdict(list)
    for match in snapshot.matches():
        if match.query.rule in settings.rules:  # not the way back of a two-way rule
            outputs, operands = (
                [terms[c] for c in cs] for cs in (match.roots, match.operands)
            )
            found[terms[min(match.roots)]].append((match, outputs, operands))
    return found


def unapplied(settings: Settings, fired: Iterable[Sequence[str]]) -> list[str]:
    """A hint, where rules were forced and none of them fired at any place."""
    names = list(dict.fromkeys(rule.name for rule in settings.rules))
    if not (settings.forced and names) or any(fired):
        return []
    listed = ", ".join(names) if len(names) < 4 else f"each of the {len(names)} rules"
    return [
        f"nothing was applied: {listed} declined or did not match. A search may still use"
        f" it, once other rules have prepared the way: see `eqsat rules why {names[0]}`"
    ]


class Forced:
    """Rewrites terms from the operands up, and remembers which answers led to each."""

    def __init__(self, graph: Graph, costs: Costs, settings: Settings) -> None:
        self.graph, self.costs, self._settings = graph, costs, settings
        #: The answers taken in place of each node.
        self.answers: dict[Node, list[Answer]] = defaultdict(list)
        self._seen: set[Value] = set()
        self._summed: set[Value] = set()
        self._owners: dict[Value, list[Node]] = defaultdict(list)
        #: What each result and each spelling has become.
        self._now: dict[Value, Value] = {}
        for node in graph.nodes:
            results = [r for r in node.results if r and node.status is Status.OPEN]
            # An op that computes again what an earlier one did shares its terms.
            twins = [r for r in results if r in self._owners and r not in node.operands]
            owned = (node.terms or twins) if results else ()
            spelling = [node.spelling] if node.spelling else []
            self._now.update({term: term for term in (*results, *spelling)})
            for term in (*owned, *spelling):
                self._owners[term].append(node)
        self.statistics, rounds = Statistics(), 1
        while self._round():
            if (rounds := rounds + 1) > MAX_ROUNDS or settings.is_late:
                self.statistics.stop = (
                    "time limit" if settings.is_late else "iteration limit"
                )
                break
        self.output = self._guarded(self._rewritten())

    @property
    def equal(self) -> dict[Value, Value]:
        """The term that stands for each result of the input."""
        results = (r for node in self.graph.nodes for r in node.results if r)
        return {r: self._now[r] for r in results if r in self._now}

    def _round(self) -> bool:
        roots = list(self._now.values())
        matches = _matches(roots, self._settings)
        better: dict[Value, Value] = {}
        fired = False
        for term in postorder(roots, constants=False):
            if term not in better:
                fired |= any(
                    self._take(*match, better) for match in matches.get(term, ())
                )
            if term not in better:
                args = tuple(better.get(a, a) for a in term.args)
                if args != term.args:
                    better[term] = term.op.build(args, term.attrs)
                    self._inherit(term, better[term], args, term in self._summed)
        self._now = {old: better.get(now, now) for old, now in self._now.items()}
        return fired

    def _take(
        self,
        match: Match,
        outputs: Sequence[Value],
        given: Sequence[Value],
        better: dict[Value, Value],
    ) -> bool:
        operands = [better.get(x, x) for x in given]
        try:
            results, error = match.query.answer(
                match.heads, operands, self._settings.numerics
            )
        except Declined:
            return False
        inside = postorder(results, operands, constants=False)
        if any(x in better or x in inside for x in outputs) or self._seen.intersection(
            results
        ):
            return False
        rule, left = match.query.rule, postorder(outputs, given, constants=False)
        # A rule holds for every size, but a target may write its result for fixed ones alone.
        if (dialect := self.costs.target.dialect) and not rule.linalg:
            dynamic = (term for term in inside if not is_static(term.shape))
            if not all(map(dialect.can_write, dynamic)):
                return False
        summed = rule.sums_factors or not self._summed.isdisjoint(left)
        for old, new in zip(outputs, results, strict=True):
            better[old] = new
            if new not in operands:
                self._seen.add(old)
            self._inherit(old, new, operands, summed)
            for node in self._owners[old]:
                self.answers[node].append(Answer(rule, error, (rule.name,)))
        return True

    def _inherit(
        self, old: Value, new: Value, operands: Sequence[Value], summed: bool
    ) -> None:
        self._summed.update([new] * summed)
        for term in postorder([new], operands, constants=False):
            self._owners[term] = list(
                dict.fromkeys(self._owners[term] + self._owners[old])
            )

    def _rewritten(self) -> Graph:
        """The graph in which only the nodes that a rule changed are open."""
        earlier, nodes, graph = set[Value](), [], self.graph

        def now(terms: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(self._now.get(term, term) for term in terms)

        for node in graph.nodes:
            answers, operands = self.answers.get(node, []), now(node.operands)
            results = tuple(r and self._now.get(r, r) for r in node.results)
            spelling = node.spelling and self._now[node.spelling]
            respelled = spelling is not node.spelling
            status: Status = Status.KEPT if node.status is Status.OPEN else node.status
            if not respelled and (answers or not node.used):
                status = Status.OPEN if answers else Status.PINNED
            earlier.update(operands)
            terms = postorder(filter(None, results), earlier, constants=False)
            earlier.update(filter(None, results))
            nodes.append(
                replace(
                    node,
                    status=status,
                    operands=operands,
                    results=results,
                    terms=tuple(terms),
                    spelling=spelling,
                    respelled=respelled,
                    dialect="linalg" * any(a.rule.linalg for a in answers),
                )
            )
        results, exports = now(graph.results), now(graph.exports)
        return replace(graph, nodes=tuple(nodes), results=results, exports=exports)

    def _guarded(self, graph: Graph) -> Graph:
        needed = guards.needed(graph, self._summed).keys()
        nodes = (
            n if needed.isdisjoint(n.terms) else replace(n, status=Status.OPEN)
            for n in graph.nodes
        )
        return replace(graph, nodes=tuple(nodes)).rebuilt(needed, nan_unless_finite)
