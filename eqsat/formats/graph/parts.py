"""Cuts a graph at its foreign ops into parts that can be compiled, and runs those in turn."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat.formats import Plan, Run, Step
from eqsat.formats.graph.foreign import Foreign, Slot
from eqsat.ir.data import Data, compact
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph, Node
from eqsat.ir.sizes import Dim, Size, Symbol, lone_symbol, symbols_within
from eqsat.ir.types import I8, INDEX, Type
from eqsat.ir.value import Trait, Value
from eqsat.ir.walks import postorder, rebuild
from eqsat.ops.constants import array_of, leaf, literal


def foreign_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.tag, Foreign)]


def _is_repeated(term: Value) -> bool:
    """Whether each part that needs a term computes it, which is cheaper than passing it."""
    is_view = Trait.REARRANGES in term.op.traits and len(term.args) == 1
    return is_view or term.element is INDEX or not term.args


class _Part:
    """The work that has to be done before a foreign op, or before the end."""

    def __init__(self, checks: Sequence[Node], terms: Sequence[Value]) -> None:
        self.checks, self.terms = checks, terms
        self.inputs: list[Value] = []
        self.results: dict[Value, None] = {}


class Cut:
    """Each term is computed in the first part that needs it."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._foreign = graph, foreign_nodes(graph)
        leaves = (*graph.inputs, *(x for n in self._foreign for x in n.results if x))
        self._slots: dict[Value, int] = {x: x.key.number for x in leaves}
        self._numbers = itertools.count(len(self._slots))
        self._makers: dict[Value, _Part | None] = dict.fromkeys(self._slots)
        parts, checks = list[_Part](), list[Node]()
        for node in (node for node in graph.nodes if node.is_opaque):
            if isinstance(node.tag, Foreign):
                parts.append(self._part(checks, node.operands))
                checks = []
            else:
                checks.append(node)
        parts.append(self._part(checks, graph.results))
        self.graphs: list[Graph] = []
        steps: list[Step] = []
        for position, part in enumerate(parts):
            if part.results or part.checks:
                steps.append(self._function(part))
            for node in self._foreign[position : position + 1]:
                reads, writes = map(self._numbered, (node.operands, node.results))
                steps.append(Step(position, reads, [], writes))
        self.graphs = self.graphs or [Graph("part0", (), (), ())]  # a module needs one
        self.plan = Plan(steps, self._numbered(graph.results))

    def _part(self, checks: Sequence[Node], wanted: Sequence[Value]) -> _Part:
        roots = [*(x for check in checks for x in check.operands), *wanted]
        part = _Part(checks, postorder(roots, self._makers, constants=False))
        read = (*roots, *(x for term in part.terms for x in term.args))
        earlier = [x for x in dict.fromkeys(read) if x in self._makers]
        used = {*read[: len(checks)], *read[len(roots) :]}
        part.inputs = [x for x in earlier if x in used and not x.is_constant]
        own = {term for term in part.terms if not _is_repeated(term)}
        self._makers |= dict.fromkeys(own.union(wanted) - self._makers.keys(), part)
        for x in (*part.inputs, *wanted):
            if maker := self._makers[x]:
                maker.results[x] = None
        return part

    def _numbered(self, values: Sequence[Value | None]) -> list[int]:
        for x in values:
            if x and x not in self._slots:
                self._slots[x] = next(self._numbers)
        return [self._slots[x] for x in values if x]

    def _function(self, part: _Part) -> Step:
        inputs = part.inputs
        new = {x: leaf(Slot(self._numbered([x])[0]), x.type) for x in inputs}
        rebuild(part.terms, new)
        arguments, sizes = [new[x] for x in inputs], _missing(inputs, part.terms)
        if sizes:
            arguments.append(leaf("sizes", Type((0, *map(Size.of, sizes)), I8)))
        own, name = set(part.terms), f"part{len(self.graphs)}"
        working = (
            replace(node, terms=tuple(new[t] for t in node.terms if t in own))
            for node in self._graph.nodes
            if not own.isdisjoint(node.terms)
        )
        checks = (
            replace(check, operands=tuple(new.get(x, x) for x in check.operands))
            for check in part.checks
        )
        results = tuple(new.get(x, x) for x in part.results)
        self.graphs.append(Graph(name, (*arguments,), (*working, *checks), results))
        axes = [[symbol.source, symbol.axis or 0] for symbol in sizes]
        return Step(name, self._numbered(inputs), axes, self._numbered([*part.results]))


def _missing(inputs: Sequence[Value], terms: Sequence[Value]) -> list[Symbol]:
    """The dynamic sizes that are needed, and that no axis of an input has."""
    needed = symbols_within(tuple((x.shape, x.attrs) for x in (*inputs, *terms)))
    there = {lone_symbol(size) for x in inputs for size in x.shape}
    return [symbol for symbol in dict.fromkeys(needed) if symbol not in there]


@exclusive()
def _detached(op: Foreign) -> Foreign:
    """With constants of its own, so that a later change of the model does not reach it."""

    def own(x: Value | Dim) -> Value | Dim:
        if not (isinstance(x, Value) and x.is_constant):
            return x
        copy = np.broadcast_to(np.array(compact(array := array_of(x))), array.shape)
        return literal(Data.of(copy, x.element))

    return replace(op, operands=[*map(own, op.operands)])


def linked(plan: Plan, graph: Graph, load: Callable[[str], Run]) -> Run:
    """The whole program, given a graph with its foreign ops and a way to open each part."""
    foreign = [_detached(node.tag) for node in foreign_nodes(graph)]
    parts = {s.callee: load(s.callee) for s in plan.steps if isinstance(s.callee, str)}
    last_use = {slot: i for i, step in enumerate(plan.steps) for slot in step.reads}
    last_use |= dict.fromkeys(plan.results, len(plan.steps))
    compiled = {slot for s in plan.steps if s.callee in parts for slot in s.writes}

    def run(inputs: Sequence[Any]) -> list[Any]:
        values = dict(enumerate(map(signless, inputs)))
        shapes = {slot: getattr(x, "shape", ()) for slot, x in values.items()}
        for i, (callee, reads, sizes, writes) in enumerate(plan.steps):
            given = [values[slot] for slot in reads]
            if sizes:
                given.append(np.empty([0, *(shapes[s][a] for s, a in sizes)], np.int8))
            found = (
                parts[callee](given)
                if isinstance(callee, str)
                else foreign[callee](given, shapes)
            )
            for slot, x in zip(writes, found, strict=True):
                values[slot], shapes[slot] = x, getattr(x, "shape", ())
            for slot in (slot for slot in {*reads} if last_use[slot] == i):
                del values[slot]
        # A framework's result may be a view of an input, of a weight or of another.
        return [
            values[slot]
            if slot in compiled and slot not in plan.results[:i]
            else np.array(values[slot])
            for i, slot in enumerate(plan.results)
        ]

    return run


def signless(x: Any) -> Any:
    """An array of unsigned integers as terms hold it. Anything else stays as it is."""
    is_unsigned = isinstance(x, np.ndarray) and x.dtype.kind == "u"
    return x.view(f"i{x.itemsize}") if is_unsigned else x
