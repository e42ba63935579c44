"""Saturation: egglog matches and merges, and Python answers each distinct match once."""

from __future__ import annotations

import functools
import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eqsat.egraph.engine import Engine
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.origins import Origins
from eqsat.egraph.query import MAX_OPERANDS, Query, queries
from eqsat.egraph.rule import Reach, Rule
from eqsat.egraph.symbols import Symbols, table_of
from eqsat.errors import Declined
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.movement import concat, reshape

#: A rewrite that moves along the program takes a few iterations for each op it passes.
MAX_ITERATIONS, ITERATIONS_PER_OP = 100, 4
#: A concat of more operands than a pattern can hold is matched in runs of this many.
_RUN = 16
SATURATED = "saturated"
SUPERSEDED = "a cheaper form has other constants here"
_log = logging.getLogger(__name__)


class Answer(NamedTuple):
    """A rule's right side for one key."""

    rule: Rule
    error: float
    #: The names of this rule and of those that made the constants it matched.
    lineage: tuple[str, ...]
    merges: bool = False  #: whether it is no more than an operand or a constant


@dataclass
class Statistics:
    stop: str = SATURATED  #: or the limit that was reached
    nodes: list[int] = field(
        default_factory=list
    )  #: at first, and after each iteration
    matches: Counter[str] = field(default_factory=Counter)
    answers: Counter[str] = field(default_factory=Counter)  #: distinct right sides
    seconds: dict[str, float] = field(default_factory=dict)  #: in each rule's function


@dataclass(eq=False)
class Search:
    """A query, and how far it has been answered."""

    number: int
    query: Query
    #: For each key, its answer's number or the reason for declining.
    outcomes: dict[tuple[int, ...], int | str] = field(default_factory=dict)
    matches: int = 0
    growth: int = 0  #: the most e-nodes that one match adds
    enabled: bool = True


class EGraph:
    """Terms, and all that rules find equal to them. `Snapshot` reads it.

    `results` are the terms that are needed for their own sake: by default, those that
    nothing uses.
    """

    def __init__(
        self,
        terms: Iterable[Value],
        equal: Iterable[tuple[Value, Value]] = (),
        results: Sequence[Value] = (),
    ) -> None:
        self.symbols = Symbols()
        self.engine = Engine(self.symbols)
        self.searches: dict[Any, Search] = {}
        self.answers: list[Answer] = []
        self.statistics = Statistics()
        #: A number for every term loaded, operands first.
        self.ids: dict[Value, int] = {}
        #: The concats that egglog holds only as concats of runs of their operands.
        self.wide: list[Value] = []
        self._marks: dict[Reach | None, int] = {None: 0}
        self._origins = Origins()
        #: The heads of constants that late rules pass over.
        self.superseded: set[int] = set()
        self._waiting: dict[Any, Query] = {}
        self._cancels = False
        self._searched: tuple[int, int] = 0, 0
        for root in terms:
            self._load(root)
        for a, b in equal:
            self.engine.insert("same", (self.ids[a], self.ids[b]))
        self.engine.step("load")
        self._given = len(self.symbols.heads)
        used = {arg for term in self.ids for arg in term.args}
        self._results = results or [term for term in self.ids if term not in used]

    def _load(self, root: Value) -> None:
        for term in postorder([root], self.ids, constants=False) or [root]:
            operands = () if term.is_constant else term.args
            for each in (*operands, term):
                if each not in self.ids:
                    self._add(each, operands if each is term else ())

    def _add(self, term: Value, operands: Sequence[Value]) -> None:
        number = self.ids[term] = len(self.ids)
        if term.op is concat and len(operands) > MAX_OPERANDS:
            starts = range(0, len(operands), _RUN)
            runs = [concat(operands[i : i + _RUN], term.axis) for i in starts]
            self._load(nested := concat(runs, term.axis))
            self.engine.insert("same", (number, self.ids[nested]))
            self.wide.append(term)
        else:
            row = (
                number,
                *self.symbols.columns(term),
                *map(self.ids.__getitem__, operands),
            )
            self.engine.insert(self.engine.loader(table_of(term)), row)

    def _mark(self, reach: Reach | None) -> int:
        """The bit that is set in the e-classes that a reach finds."""
        if reach and reach not in self._marks:
            self._marks[reach] = 1 << len(self._marks)
            for term in reach.find(self._results):
                self.engine.insert("marked", (self.ids[term], self._marks[reach]))
            self.engine.step("load")
        return self._marks[reach]

    def _depth(self) -> int:
        """The most ops on one path through the input."""
        depths: dict[Value, int] = {}
        for term in self.ids:
            depths[term] = 1 + max((depths.get(a, 0) for a in term.args), default=0)
        return max(depths.values(), default=0)

    @property
    def has_new_constants(self) -> bool:
        return bool(self._origins)

    def close(self) -> None:
        self.engine.close()

    def match(self, rules: Sequence[Rule]) -> dict[str, int]:
        """Find the rules' new matches, and give the size of every table."""
        if not self._cancels and reshape in self.symbols.ops:
            # Or each form of a value would get an e-class of its own in another shape,
            # and an op on several values one for each combination of those.
            self.engine.cancel((reshape.family, 1), self.symbols.op(reshape))
            self._cancels = True
        # Compiling a query costs more than running it, so each waits until it may match.
        present = {*self.engine.tables, *self.symbols.ops}
        if self._searched != (len(present), len(rules)):
            self._searched = len(present), len(rules)
            self._waiting = {
                key: query
                for rule in [*rules, *(r.reverse for r in rules if r.reverse)]
                for key, query in queries(rule, self.engine.tables, self.symbols.ops)
                if key not in self.searches
            }
        for key, query in list(self._waiting.items()):
            if query.may_match(self.symbols):
                search = Search(len(self.searches), self._waiting.pop(key))
                self.searches[key] = search
                self.engine.search_for(
                    search.number, query, self._mark(query.rule.reach)
                )
        self.engine.step("search")
        return self.engine.sizes()

    def saturate(
        self,
        rules: Sequence[Rule],
        numerics: Numerics,
        node_limit: float = math.inf,
        deadline: float = math.inf,
    ) -> None:
        """Apply rules until nothing changes. One that would pass the limit is left out."""
        statistics, terms = self.statistics, [*self.ids]
        holds = functools.cache(lambda wanted: wanted(terms))
        rules = [rule for rule in rules if not rule.wanted or holds(rule.wanted)]
        for _ in range(MAX_ITERATIONS + ITERATIONS_PER_OP * self._depth()):
            sizes = self.match(rules)
            statistics.nodes.append(sum(sizes[t] for t in self.engine.tables.values()))
            _log.info("saturating: %d e-nodes", statistics.nodes[-1])
            room = node_limit - statistics.nodes[-1]
            keys = self.engine.keys()
            for search in self.searches.values():
                if search.enabled:
                    count, found = sizes[f"match{search.number}"], keys[search.number]
                    room -= self._advance(
                        search, count, found, numerics, room, deadline
                    )
            if time.monotonic() > deadline:
                statistics.stop = "time limit"
                return
            if not self.engine.step("apply"):
                return
        statistics.stop = "iteration limit"

    def _advance(
        self,
        search: Search,
        matches: int,
        found: Sequence[tuple[int, ...]],
        numerics: Numerics,
        room: float,
        deadline: float,
    ) -> int:
        """Answer a search's new keys, and give the most e-nodes that it will add."""
        name = search.query.rule.name
        new, search.matches = max(matches - search.matches, 0), matches
        self.statistics.matches[name] += new
        keys = [key for key in found if key not in search.outcomes]
        if keys and new * search.growth <= max(room, 0):
            start = time.monotonic()
            for key in keys:
                if time.monotonic() > deadline:
                    break
                search.outcomes[key] = self._answer(search, key, numerics)
            seconds = self.statistics.seconds
            seconds[name] = seconds.get(name, 0) + time.monotonic() - start
        growth = new * search.growth
        if growth <= max(room, 0):
            return growth
        search.enabled, self.statistics.stop = False, "node limit"
        self.engine.disable(search.number)
        return 0

    def _answer(
        self, search: Search, key: tuple[int, ...], numerics: Numerics
    ) -> int | str:
        query, symbols = search.query, self.symbols
        infos = key[len(query.nodes) :][: len(query.variables)]
        if (reach := query.rule.reach) and bool(key[-1]) != reach.among:
            return reach.reason
        if query.rule.late and not self.superseded.isdisjoint(infos):
            return SUPERSEDED
        heads = [symbols.heads[head] for head in key[: len(query.nodes)]]
        operands = [symbols.operand(slot, info) for slot, info in enumerate(infos)]
        taken = [slot for slot in query.slots if operands[slot].is_constant]
        try:
            origin = self._origins.after(query.rule, [infos[slot] for slot in taken])
            results, error = query.answer(heads, operands, numerics)
        except Declined as reason:
            return str(reason)
        number = len(self.answers)
        merges = all(r in operands or r.is_constant for r in results)
        self.answers.append(Answer(query.rule, error, origin.rules, merges))
        self.statistics.answers[query.rule.name] += 1

        names = {operand: f"v{slot}" for slot, operand in enumerate(operands)}
        nodes, row = [], [*key, number]
        terms = postorder(results, names, constants=False)
        used = (*results, *(a for term in terms for a in term.args))
        constants = [term for term in used if term.is_constant]
        if len(taken) > 1:
            given = {infos[slot]: operands[slot] for slot in taken}
            origin = self._origins.joined(origin, query.rule, given, constants)
        for term in (*constants, *terms):
            if term not in names:
                args = () if term.is_constant else term.args
                nodes.append((table_of(term), tuple(names[a] for a in args)))
                names[term] = f"r{len(nodes) - 1}"
                row += symbols.columns(term)
                if term.is_constant and row[-1] >= self._given:
                    self._origins.setdefault(row[-1], origin)
        structure = tuple(nodes), tuple(names[r] for r in results)
        self.engine.insert(self.engine.answers(search.number, query, structure), row)
        search.growth = max(search.growth, len(nodes))
        return number
