"""The kernels that a program runs, noted as it is written."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eqsat.extract.dialect import Schedule
from eqsat.extract.work import assuming
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import Symbol
from eqsat.ir.value import Value
from eqsat.targets.target import Target

#: A kernel as the JSON report has it.
Kernel = dict[str, Any]


class Listing:
    """It holds no terms, and so no weights."""

    def __init__(self) -> None:
        self.kernels: dict[str, Kernel] = {}
        self._declined: dict[tuple[str, str], list[str]] = defaultdict(list)

    def watching(
        self,
        target: Target,
        graphs: Mapping[str, Graph],
        sizes: Callable[[Symbol], int | None],
    ) -> Target:
        """The target, which tells this listing of each schedule, made for these sizes."""
        backend = target.backend
        if not (backend and backend.dialect and (inner := backend.dialect.schedule)):
            return target

        def schedule(roots: Sequence[Value]) -> Mapping[Value, Value]:
            with assuming(sizes):  # a document may be written only when it is needed
                if isinstance(found := inner(roots), Schedule):
                    self._add(found, graphs, target.cost)
            return found

        dialect = replace(backend.dialect, schedule=schedule)
        return replace(target, backend=replace(backend, dialect=dialect))

    def _add(
        self,
        schedule: Schedule,
        graphs: Mapping[str, Graph],
        cost: Callable[[Value], float | None],
    ) -> None:
        nodes = (n for graph in graphs.values() for g in graph.walk() for n in g.nodes)
        layers: dict[Value | None, str] = {t: n.layer for n in nodes for t in n.terms}
        for name, kind, term, origin in schedule.launches:
            first = {"name": name, "kind": kind, "type": str(term.type), "layers": []}
            kernel = self.kernels.setdefault(name, {**first, "runs": 0, "cost": 0.0})
            seconds = cost(term) or 0.0
            kernel["runs"] += 1
            kernel["cost"] += seconds if math.isfinite(seconds) else 0.0
            if (layer := layers.get(origin)) and layer not in kernel["layers"]:
                kernel["layers"].append(layer)
        for term, reason in schedule.declined:
            self._declined[term.op.name, reason].append(layers.get(term, ""))

    def notes(self, backend: str) -> list[str]:
        return [
            f"{backend}'s own loops compute {op} x{len(layers)}"
            f"{f', as in {layers[0]}' if layers[0] else ''}: {reason}"
            for (op, reason), layers in self._declined.items()
        ]


def with_times(
    kernels: Sequence[Kernel], times: Mapping[str, tuple[int, float]]
) -> list[Kernel]:
    """The slowest first, among those that the back end wrote itself.

    `times` has, by name, how often each ran in one call and how long all that took.
    """
    known = {kernel["name"]: kernel for kernel in kernels}
    others: Kernel = {"kind": "back end", "type": "", "layers": [], "cost": None}
    found = [
        {**known.get(name, {"name": name, **others}), "runs": runs, "time": seconds}
        for name, (runs, seconds) in times.items()
    ]
    found += ({**k, "time": None} for name, k in known.items() if name not in times)
    return sorted(found, key=lambda kernel: -(kernel["time"] or kernel["cost"] or 0))
