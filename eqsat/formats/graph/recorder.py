"""Builds a `Graph` from a model's ops, one at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from eqsat.errors import require
from eqsat.formats.graph.conditions import Assertions
from eqsat.formats.graph.foreign import Foreign, Slot
from eqsat.ir.graph import Check, Graph, Node, Status
from eqsat.ir.sizes import Dim, Size, Symbol
from eqsat.ir.types import OPAQUE, Element, Type
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import leaf

MAIN = "main"
#: A tensor's shape, with None for each size that is new, and its elements. None if it is
#: no tensor, or none that terms can hold.
Declared = tuple[Sequence[Dim | None], Element] | None
#: Whether the back end gets a term's own op right.
Computes = Callable[[Value], bool]


class Recorder:
    """A `label` is the framework's name for an op, and a `layer` the model's for its place."""

    def __init__(self, name: str, computes: Computes) -> None:
        self._name, self._computes = name, computes
        self._slots = itertools.count()
        self._inputs: list[Value] = []
        self._nodes: list[Node] = []
        self._known: set[Value] = set()
        self._checked: set[Value] = set()

    def _leaf(self, declared: Declared) -> Value:
        number, type_ = next(self._slots), OPAQUE
        if declared:
            sizes = enumerate(declared[0])
            shape = (Size.of(Symbol(number, i)) if n is None else n for i, n in sizes)
            type_ = Type(tuple(shape), declared[1])
        self._known.add(made := leaf(Slot(number), type_))
        return made

    def input(self, declared: Declared) -> Value:
        """The next input. All come before any op."""
        self._inputs.append(self._leaf(declared))
        return self._inputs[-1]

    def lifted(
        self, label: str, layer: str, results: Sequence[Value], needs: Assertions
    ) -> None:
        """An op that has terms. It declines, and records nothing, if one cannot be computed."""
        checks = {t: m for t, m in needs.messages.items() if t not in self._checked}
        for term in postorder([*checks, *results], self._known, constants=False):
            require(self._computes(term), f"the back end lacks {term.op}")
        self._checked.update(checks)
        for truth, message in checks.items():
            self._open(label, layer, [truth])
            check = Check(f"{layer}: {message}" if layer else message)
            self._add(Status.PINNED, "check", layer, [truth], [], tag=check)
        self._open(label, layer, results)

    def _open(self, label: str, layer: str, results: Sequence[Value]) -> None:
        if terms := postorder(results, self._known, constants=False):
            own = set(terms)
            read = dict.fromkeys(x for t in terms for x in t.args if x not in own)
            new = [x for x in dict.fromkeys(results) if x in own]
            self._known.update(new)
            self._add(Status.OPEN, label, layer, [*read], new, terms=tuple(terms))

    def foreign(
        self,
        label: str,
        layer: str,
        call: Callable[[Sequence[Any]], Sequence[Any]],
        operands: Sequence[Value | Dim],
        results: Sequence[Declared],
    ) -> list[Value]:
        """An op that `call` runs, as `Foreign` describes. It gives a leaf for each result."""
        varying = [x for x in operands if isinstance(x, Value) and not x.is_constant]
        self._open(label, layer, varying)
        made = [*map(self._leaf, results)]
        tag = Foreign(call, operands)
        self._add(Status.PINNED, label, layer, varying, made, tag=tag)
        return made

    def _add(
        self,
        status: Status,
        label: str,
        layer: str,
        operands: Sequence[Value],
        results: Sequence[Value | None],
        **fields: Any,
    ) -> None:
        position = len(self._nodes)
        self._nodes.append(
            Node(
                position,
                status,
                tuple(operands),
                tuple(results),
                legal=False,  # there is no op of a file to keep
                label=label,
                location=f"{self._name}:{layer or position}",
                types=tuple(str(x.type) for x in results if x),
                layer=layer,
                **fields,
            )
        )

    def graph(self, results: Sequence[Value]) -> Graph:
        """The program, less the terms that nothing needs."""
        self._open("result", "", results)
        pinned = (n for n in self._nodes if n.status is Status.PINNED)
        roots = [*results, *(x for node in pinned for x in node.operands)]
        live = set(postorder(roots, constants=False))
        nodes, self._nodes = self._nodes, []
        for n in nodes:
            if n.status is Status.PINNED:
                self._add(n.status, n.label, n.layer, n.operands, n.results, tag=n.tag)
            elif used := [x for x in n.results if x in live]:
                terms = tuple(filter(live.__contains__, n.terms))
                read = {x for term in terms for x in term.args}
                operands = [x for x in n.operands if x in read]
                self._add(n.status, n.label, n.layer, operands, used, terms=terms)
        return Graph(
            MAIN,
            tuple(self._inputs),
            tuple(self._nodes),
            tuple(results),
            location=self._name,
            types=tuple(str(x.type) for x in self._inputs),
        )
