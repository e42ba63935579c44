"""The egglog program: tables of e-nodes, a rule for each query and each right side."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eqsat import scratch
from eqsat.egraph.query import Query
from eqsat.egraph.symbols import Symbols, Table
from eqsat.errors import Error
from eqsat.ir.value import Variable

if TYPE_CHECKING:
    from egglog.bindings import EGraph

#: The e-nodes of a right side, each a table and its operands, and then its outputs.
#: An operand is `v<variable>` of the query, or `r<e-node>` of the right side.
Structure = tuple[tuple[tuple[Table, tuple[str, ...]], ...], tuple[str, ...]]
Row = Sequence[int]

_PRELUDE = """
(sort T)
(constructor id (i64) T)
(function info (T) i64 :merge (max old new))
(function marks (T) i64 :merge (| old new))
(relation marked (i64 i64))
(relation merged (T i64))
(relation same (i64 i64))
(relation enabled (i64))
(relation integer (i64))
(ruleset load) (ruleset search) (ruleset apply)
(sort Key (Vec i64))
(relation fresh (Key))
(rule ((fresh k)) ((delete (fresh k))) :ruleset search)
(rule ((same a b)) ((union (id a) (id b))) :ruleset load)
(rule ((marked a m)) ((set (marks (id a)) m)) :ruleset load)
"""
#: In a table of makers, what the e-graph was loaded with.
INPUT = -1

_BINDINGS = "egglog.bindings"
_FORKED = (
    "eqsat cannot search in a process that was forked from one that had searched, "
    "since egglog's threads do not survive a fork; "
    'start workers with multiprocessing.get_context("spawn")'
)


@functools.cache
def _bindings() -> Any:
    """egglog's engine without its Python DSL, which takes 0.4 s to import."""
    if _BINDINGS in sys.modules:
        return sys.modules[_BINDINGS]
    package = importlib.util.find_spec("egglog")
    assert package
    folders = package.submodule_search_locations
    spec = importlib.machinery.PathFinder.find_spec(_BINDINGS, folders)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    # A later `import egglog` must find it missing, to make it an attribute of the package.
    sys.modules.pop(_BINDINGS, None)
    return module


_forks_since_import: list[bool] = []
if hasattr(os, "fork"):
    os.register_at_fork(
        after_in_child=lambda: _forks_since_import.append(
            _BINDINGS in sys.modules or bool(_bindings.cache_info().currsize)
        )
    )


def _words(prefix: str, count: int) -> str:
    return " ".join(f"{prefix}{i}" for i in range(count))


class Engine:
    """Commands are queued, and rows go in bulk through temporary files.

    Only the thread that made an engine may use it, and that thread must close it.
    """

    def __init__(self, symbols: Symbols) -> None:
        if any(_forks_since_import):
            raise Error(_FORKED)
        # Loaded late, so that a process that has not searched may still fork.
        self._egraph: EGraph = _bindings().EGraph()
        self._symbols = symbols
        self._integers = {INPUT}
        self._commands = [_PRELUDE]
        self._rows: dict[str, list[Row]] = {}
        self._structures: dict[tuple[int, Structure], str] = {}
        self.tables: dict[Table, str] = {}

    def run(self, command: str) -> Any:
        if not self._rows:
            return self._flush(command)
        try:
            with scratch.folder() as folder:
                for name, rows in self._rows.items():
                    file = Path(folder, name)
                    lines = ("\t".join(map(str, row)) + "\n" for row in rows)
                    file.write_text("".join(lines))
                    path = json.dumps(str(file), ensure_ascii=False)
                    self._commands.append(f"(input {name} {path})")
                return self._flush(command)
        except OSError as error:
            raise Error(
                f"cannot write a temporary file: {error.strerror}; "
                "TMPDIR names the folder for them"
            ) from None

    def close(self) -> None:
        """Drop the e-graph here: egglog refuses to be collected on another thread."""
        del self._egraph

    def _flush(self, command: str) -> Any:
        text = "\n".join([*self._commands, command])
        self._commands, self._rows = [], {}
        return self._egraph.run_program(*self._egraph.parse_program(text))

    def insert(self, relation: str, row: Row) -> None:
        self._rows.setdefault(relation, []).append(row)
        self._integers.update(row)

    def table(self, table: Table) -> str:
        """The constructor `(name op head operands...)`. `made_name` has its nodes' makers."""
        if table not in self.tables:
            name = self.tables[table] = f"t{len(self.tables)}"
            operands = "T " * table[1]
            self._commands.append(
                f"(constructor {name} (i64 i64 {operands}) T)"
                f"(function made_{name} (i64 {operands}) i64 :merge (min old new))"
            )
        return self.tables[table]

    def loader(self, table: Table) -> str:
        """The relation that loads rows of id, op, head, info and operands' ids."""
        new, name, arity = table not in self.tables, self.table(table), table[1]
        if new:
            operands = " ".join(f"(id a{i})" for i in range(arity))
            self._commands.append(
                f"(relation load_{name} ({'i64 ' * (4 + arity)}))"
                f"(rule ((load_{name} i o h n {_words('a', arity)}))"
                f" ((let e ({name} o h {operands})) (union (id i) e)"
                f" (set (info e) n) (set (marks e) 0) (set (made_{name} h {operands}) {INPUT})) :ruleset load)"
            )
        return f"load_{name}"

    @staticmethod
    def _match(number: int, query: Query) -> tuple[str, str]:
        """A query's row of matches, and the key that ends it."""
        count = len(query.variables)
        key = f"{_words('h', len(query.nodes))} {_words('i', count)}"
        key += " m" * bool(query.reached)
        roots = " ".join(f"n{i}" for i in query.roots)
        return f"(match{number} {roots} {_words('v', count)} {key})", key

    def search_for(self, number: int, query: Query, mark: int) -> None:
        facts = [f"(enabled {number})"]
        facts += [f"(= i{i} (info v{i}))" for i in range(len(query.variables))]
        if query.reached:
            facts.append(f"(= m (& (marks {query.reached}) {mark}))")
        for i, (pattern, table, operands) in enumerate(query.nodes):
            any_op = isinstance(pattern.op, Variable)
            op = f"o{i}" if any_op else self._symbols.op(pattern.op)  # type: ignore[arg-type]
            facts.append(
                f"(= n{i} ({self.tables[table]} {op} h{i} {' '.join(operands)}))"
            )
        roots = query.roots
        # Nothing is cheaper than an atom, and its e-class may hold a cycle to go round.
        if len(roots) == 1:
            facts.append(f"(< (info n{roots[0]}) 0)")
        facts += [f"(!= n{a} n{b})" for a in roots for b in roots if a < b]
        match, key = self._match(number, query)
        classes, numbers = (
            "T " * (len(roots) + len(query.variables)),
            "i64 " * len(key.split()),
        )
        self._commands.append(
            f"(relation match{number} ({classes} {numbers}))"
            f"(enabled {number})"
            f"(rule ({' '.join(facts)}) ({match} (fresh (vec-of {number} {key}))) :ruleset search)"
        )

    def answers(self, number: int, query: Query, structure: Structure) -> str:
        """The relation for rows of key, answer, and each e-node's op, head and info."""
        if (number, structure) not in self._structures:
            name = self._structures[number, structure] = (
                f"answer{len(self._structures)}"
            )
            (nodes, outputs), (match, key) = structure, self._match(number, query)
            columns = " ".join(
                [key, "a", *(f"p{i} q{i} s{i}" for i in range(len(nodes)))]
            )
            actions = [
                f"(let r{i} ({self.table(table)} p{i} q{i} {' '.join(operands)}))"
                f"(set (info r{i}) s{i}) (set (marks r{i}) 0)"
                f"(set (made_{self.table(table)} q{i} {' '.join(operands)}) a)"
                for i, (table, operands) in enumerate(nodes)
            ]
            for root, output in zip(query.roots, outputs, strict=True):
                actions.append(f"(union n{root} {output}) (merged n{root} a)")
            self._commands.append(
                f"(relation {name} ({'i64 ' * len(columns.split())}))"
                f"(rule ((enabled {number}) {match} ({name} {columns}))"
                f" ({' '.join(actions)}) :ruleset apply)"
            )
        return self._structures[number, structure]

    def cancel(self, table: Table, op: int) -> None:
        """From now on, operands of one type are equal if this op's results on them are."""
        a, b = (
            f"(= e ({self.table(table)} {op} h {x})) (= i (info {x}))" for x in "ab"
        )
        self._commands.append(f"(rule ({a} {b} (!= a b)) ((union a b)) :ruleset apply)")

    def disable(self, number: int) -> None:
        self._commands.append(f"(delete (enabled {number}))")

    def step(self, ruleset: str) -> bool:
        """Run a ruleset once, and say whether anything changed."""
        return bool(self.run(f"(run {ruleset} 1)")[-1].report.updated)

    def sizes(self) -> dict[str, int]:
        return dict(self.run("(print-size)")[-1].sizes)

    def keys(self) -> dict[int, list[tuple[int, ...]]]:
        """By query, the keys of the matches that the last search found.

        A key that an earlier search gave may come again.
        """
        found = defaultdict(list)
        text = str(self.run("(print-function fresh)")[-1])
        for row in re.findall(r"^\s*\(fresh \(vec-of ([^)]*)\)", text, re.MULTILINE):
            number, *key = map(int, row.split())
            found[number].append(tuple(key))
        return found

    def freeze(self) -> tuple[Any, Callable[[Any], int]]:
        """Every table by name, and the function that reads an integer in one.

        Both outlive the engine, and serve any thread.
        """
        # Rows that wait for the next step stay out of the picture.
        waiting, self._rows = self._rows, {"integer": [[n] for n in self._integers]}
        self.run("")
        self._rows = waiting
        tables, read = self._egraph.freeze().functions, self._egraph.value_to_i64
        integers = (row.inputs[0] for row in tables["integer"].rows)
        return tables, {value: read(value) for value in integers}.__getitem__
