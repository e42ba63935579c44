"""Saturation: egglog matches and merges, and Python answers each distinct match once."""

from __future__ import annotations

import logging
import math
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from eqsat.egraph.engine import Engine
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.origins import Origins
from eqsat.egraph.query import Query, queries
from eqsat.egraph.rule import Rule
from eqsat.egraph.symbols import Symbols, table_of
from eqsat.errors import Declined
from eqsat.ir.value import Value, postorder

MAX_ITERATIONS = 100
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
    """Terms, and all that rules find equal to them. `Snapshot` reads it."""

    def __init__(
        self,
        terms: Iterable[Value],
        equal: Iterable[tuple[Value, Value]] = (),
    ) -> None:
        self.symbols = Symbols()
        self._folder = tempfile.TemporaryDirectory(prefix="eqsat-")
        self.engine = Engine(self.symbols, Path(self._folder.name))
        self.searches: dict[Any, Search] = {}
        self.answers: list[Answer] = []
        self.statistics = Statistics()
        #: A number for every term loaded, operands first.
        self.ids: dict[Value, int] = {}
        self._origins = Origins()
        #: The heads of constants that late rules pass over.
        self.superseded: set[int] = set()
        self._searched: tuple[int, int] = 0, 0
        for root in terms:
            self._load(root)
        for a, b in equal:
            self.engine.insert("same", (self.ids[a], self.ids[b]))
        self.engine.step("load")
        self._given = len(self.symbols.heads)

    def _load(self, root: Value) -> None:
        for term in postorder([root], self.ids, constants=False) or [root]:
            operands = () if term.is_constant else term.args
            for each in (*operands, term):
                if each not in self.ids:
                    self.ids[each] = len(self.ids)
                    args = [self.ids[a] for a in operands] if each is term else []
                    row = self.ids[each], *self.symbols.columns(each), *args
                    self.engine.insert(self.engine.loader(table_of(each)), row)

    @property
    def has_new_constants(self) -> bool:
        return bool(self._origins)

    def close(self) -> None:
        self._folder.cleanup()

    def match(self, rules: Sequence[Rule]) -> dict[str, int]:
        """Find the rules' new matches, and give the size of every table."""
        # Compiling a query costs more than running it, so each waits for its ops.
        present = {*self.engine.tables, *self.symbols.ops}
        if self._searched != (len(present), len(rules)):
            self._searched = len(present), len(rules)
            for rule in [*rules, *(r.reverse for r in rules if r.reverse)]:
                for key, query in queries(rule, self.engine.tables, self.symbols.ops):
                    if key not in self.searches:
                        search = self.searches[key] = Search(len(self.searches), query)
                        self.engine.search_for(search.number, query)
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
        statistics = self.statistics
        for _ in range(MAX_ITERATIONS):
            sizes = self.match(rules)
            statistics.nodes.append(sum(sizes[t] for t in self.engine.tables.values()))
            _log.info("saturating: %d e-nodes", statistics.nodes[-1])
            room = node_limit - statistics.nodes[-1]
            for search in self.searches.values():
                if search.enabled:
                    room -= self._advance(search, sizes, numerics, room, deadline)
            if time.monotonic() > deadline:
                statistics.stop = "time limit"
                return
            if not self.engine.step("apply"):
                return
        statistics.stop = "iteration limit"

    def _advance(
        self,
        search: Search,
        sizes: dict[str, int],
        numerics: Numerics,
        room: float,
        deadline: float,
    ) -> int:
        """Answer a search's new keys, and give the most e-nodes that it will add."""
        name, matches = search.query.rule.name, sizes[f"match{search.number}"]
        new, search.matches = max(matches - search.matches, 0), matches
        self.statistics.matches[name] += new
        keys = sizes[f"key{search.number}"] - len(search.outcomes)
        if keys and new * search.growth <= max(room, 0):
            start = time.monotonic()
            for key in self.engine.keys(search.number, len(search.outcomes)):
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
        infos = key[len(query.nodes) :]
        if query.rule.late and not self.superseded.isdisjoint(infos):
            return SUPERSEDED
        heads = [symbols.heads[head] for head in key[: len(query.nodes)]]
        operands = [symbols.operand(slot, info) for slot, info in enumerate(infos)]
        taken = [i for i, x in zip(infos, operands, strict=True) if x.is_constant]
        try:
            origin = self._origins.after(query.rule.name, taken)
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
