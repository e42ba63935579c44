"""A result as JSON data. The format is described in docs/reports.md."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from eqsat.ir.graph import Check, Graph, Node, Status
from eqsat.ir.value import Value
from eqsat.ops.constants import empty
from eqsat.ops.movement import unbroadcast
from eqsat.search.breakdown import work_of
from eqsat.search.explain import Explanation
from eqsat.search.places import Place

#: Raise it whenever a key goes or changes its meaning.
VERSION = 1


def number(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def joined(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One report for those of the parts of a split file."""
    errors = [part["error"] for part in parts if part["error"] is not None]
    stops = [p["stop_reason"] for p in parts if p["stop_reason"] != "saturated"]
    costs = {key: [p[key] for p in parts] for key in ("cost_before", "cost_after")}
    return {
        **parts[0],
        **{key: None if None in each else sum(each) for key, each in costs.items()},
        **{k: [x for part in parts for x in part[k]] for k in ("notes", "functions")},
        "validated": all(part["validated"] for part in parts),
        "error": max(errors, default=None),
        "stop_reason": stops[0] if stops else "saturated",
    }


def function(
    before: Graph, after: Graph, blocks: Sequence[Explanation]
) -> dict[str, Any]:
    own = [block for block in blocks if block.graph.name == before.name]
    places = [place for block in own for place in block.places]
    return {
        "name": before.name,
        "places": [place for block in own for place in _places(block)],
        "work_before": _work(Place.unchanged(place.costs) for place in places),
        "work_after": _work(places),
        "unseen": _unseen(before),
        "saturation": [_saturation(block) for block in own if block.statistics.nodes],
        "graph_before": _picture(before),
        "graph_after": _picture(after),
    }


def _places(block: Explanation) -> list[dict[str, Any]]:
    return [
        {
            "location": place.node.location,
            "layer": place.node.layer,
            "layers": list(dict.fromkeys(n.layer for n in place.costs if n.layer)),
            "op": place.node.label,
            "type": ", ".join(place.node.types),
            "ops": [node.label for node in place.costs],
            "rules": list(place.rules),
            "cost_before": number(place.before),
            "cost_after": number(place.after),
            "error": place.error,
            "alternatives": [
                {"rule": a.rule, "op": a.op, "extra_cost": number(a.extra_cost)}
                for a in block.alternatives(place)
            ],
        }
        for place in block.places
    ]


def _work(places: Iterable[Place]) -> dict[str, float | None]:
    seconds = defaultdict[str, float](float)
    for place in places:
        for kind, each in place.work.items():
            seconds[kind] += each
    return {kind: number(total) for kind, total in seconds.items()}


def _unseen(function: Graph) -> list[dict[str, Any]]:
    """The ops that no rule could match, and that have no estimate either."""
    nodes = (node for graph in function.walk() for node in graph.nodes)
    counts = Counter(
        (node.label, node.status is Status.SEALED)
        for node in nodes
        if node.is_opaque and not (node.regions or node.callee)
        if not isinstance(node.tag, Check)
    )
    return [
        {"op": op, "count": count, "known": known}
        for (op, known), count in counts.most_common()
    ]


def _saturation(block: Explanation) -> dict[str, Any]:
    found = block.statistics
    return {
        "stop_reason": found.stop,
        "nodes": found.nodes,
        "rules": [
            {
                "name": name,
                "matches": found.matches[name],
                "answers": found.answers[name],
                "seconds": seconds,
            }
            for name, seconds in sorted(
                found.seconds.items(), key=lambda entry: -entry[1]
            )
        ],
    }


def _is_setup(node: Node) -> bool:
    """Whether an op only makes constants or empty tensors."""
    results = [term for term in node.results if term]
    idle = all(unbroadcast(t).is_constant or t.op is empty for t in results)
    return idle and not node.is_opaque


def _picture(function: Graph) -> list[dict[str, Any]]:
    """The ops that run, in order. `inputs` are positions in this list."""
    rows: list[dict[str, Any]] = []
    where: dict[Value | None, int] = {}

    def add(
        label: str,
        type_: str,
        reads: Sequence[Value],
        gives: Sequence[Value | None],
        terms: Sequence[Value] = (),
    ) -> None:
        inputs = sorted({where[x] for x in reads if x in where})
        where.update(dict.fromkeys(gives, len(rows)))
        work = work_of(term.op for term in terms)
        rows.append({"op": label, "type": type_, "inputs": inputs, "work": work})

    for graph in (function, *function.branches):
        for argument, type_ in zip(graph.inputs, graph.types, strict=True):
            add("argument", type_, [], [argument])
        for node in graph.nodes:
            if not _is_setup(node):
                types = ", ".join(node.types)
                add(node.label, types, node.operands, node.results, node.terms)
        add("results", "", graph.results, [])
    return rows
