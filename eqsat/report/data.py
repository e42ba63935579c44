"""A result as JSON data. The format is described in docs/reports.md."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from eqsat.errors import Unsupported
from eqsat.formats.mlir.lift import Scope
from eqsat.formats.mlir.program import Operation, Ssa
from eqsat.module import Module
from eqsat.ops.constants import empty
from eqsat.ops.movement import unbroadcast
from eqsat.pipeline.explain import Explanation
from eqsat.result import Result

#: Raise it whenever a key goes or changes its meaning.
VERSION = 1


def _number(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def collect(results: Sequence[Result]) -> dict[str, Any]:
    """One report; there are several results where the input was split."""
    errors = [r.error for r in results if r.error is not None]
    stops = [r.stop_reason for r in results if r.stop_reason != "saturated"]
    return {
        "version": VERSION,
        "input": results[0]._original._document.name,
        "target": results[0].target,
        "cost_before": _number(sum(r.cost_before for r in results)),
        "cost_after": _number(sum(r.cost_after for r in results)),
        "validated": all(r.validated for r in results),
        "error": _number(max(errors, default=None)),
        "stop_reason": stops[0] if stops else "saturated",
        "notes": [note for r in results for note in r.notes],
        "functions": [
            _function(r, name)
            for r in results
            for name in r._original._program.functions
        ],
    }


def _function(result: Result, name: str) -> dict[str, Any]:
    blocks = [block for block in result._blocks if block.function == name]
    return {
        "name": name,
        "places": [place for block in blocks for place in _places(block)],
        "saturation": [
            _saturation(block) for block in blocks if block.statistics.nodes
        ],
        "graph_before": _graph(result._original, name),
        "graph_after": _graph(result.module, name),
    }


def _places(block: Explanation) -> list[dict[str, Any]]:
    return [
        {
            "location": place.step.op.location,
            "op": place.step.op.name,
            "type": ", ".join(str(r.type) for r in place.step.op.results),
            "ops": [step.op.name for step in place.costs],
            "rules": list(place.rules),
            "cost_before": _number(place.before),
            "cost_after": _number(place.after),
            "error": place.error,
            "alternatives": [
                {"rule": a.rule, "op": a.op, "extra_cost": _number(a.extra_cost)}
                for a in block.alternatives(place)
            ],
        }
        for place in block.places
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


def _is_setup(scope: Scope, op: Operation) -> bool:
    """Whether an op only makes constants or empty tensors."""
    try:
        terms = [term for term in scope.lift(op).results if term]
    except Unsupported:
        return False
    setup = all(unbroadcast(t).is_constant or t.op is empty for t in terms)
    if setup and len(terms) == len(op.results):
        scope.values.update(zip(op.results, terms, strict=True))
    return setup and bool(op.results or op.name == "cf.assert")


def _graph(module: Module, name: str) -> list[dict[str, Any]]:
    """The ops that run, in order. `inputs` are positions in this list."""
    function, scope = module._program.functions[name], Scope()
    nodes: list[dict[str, Any]] = []
    where: dict[Ssa, int] = {}

    def add(label: str, results: Sequence[Ssa], operands: Sequence[Ssa]) -> None:
        inputs = sorted({where[v] for v in operands if v in where})
        where.update(dict.fromkeys(results, len(nodes)))
        nodes.append(
            {
                "op": label,
                "type": ", ".join(str(r.type) for r in results),
                "inputs": inputs,
            }
        )

    for block in function.blocks:
        for argument in block.arguments:
            add("argument", [argument], [])
        for op in block.operations:
            if not _is_setup(scope, op):
                add(op.name, op.results, (*op.operands, *op.captures))
    return nodes
