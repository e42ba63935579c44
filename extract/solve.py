"""Find the cheapest program in an e-graph: reduce, go greedy, sweep, then the ILP."""

import math
import time

from eqsat.extract.greedy import Greedy
from eqsat.extract.ilp import ilp
from eqsat.extract.options import Options, Picks, options_of, size
from eqsat.extract.problem import Choice, Problem, cheaper, program, total
from eqsat.extract.reduce import Part, derivable, reduce
from eqsat.extract.sweep import sweep

# Work is bounded by counts, so that the same problem always gives the same choice.
_SWEEP_STEPS = 100_000
_LEAST_EFFORT = 4
_MOST_EFFORT = 100
_ILP_OPTIONS = 500
# Leaving the start costs this factor, so that ties in any one place keep its e-nodes.
_SURCHARGE = 1 + 1e-9


def solve(
    problem: Problem, start: Choice | None = None, deadline: float | None = None
) -> Choice | None:
    """The cheapest program found, or None where none has a finite cost.

    `start` comes back unless another is cheaper. Past `deadline`, a reading of
    `time.monotonic`, the remaining choices are greedy.
    """
    graph = options_of(problem)
    reduced = reduce(_favouring(graph, start) if start else graph, list(problem.roots))
    if reduced is None:
        return None
    nodes, parts = reduced
    for picks in _solve_parts(parts, math.inf if deadline is None else deadline):
        nodes.update((eclass, node) for eclass, (_, _, node) in picks.items())
    choice = program(problem, nodes)
    if start is None or cheaper(total(problem, choice), total(problem, start)):
        return choice
    return start


def _favouring(graph: Options, start: Choice) -> Options:
    """The graph with ties broken towards `start`, whose free classes are fixed."""
    kept = set(start.values())
    costless = {c: [o for o in graph[c] if o[2] in kept and not o[0]] for c in start}
    surcharged = {
        eclass: [
            o if o[2] in kept else (o[0] * _SURCHARGE, o[1], o[2]) for o in options
        ]
        for eclass, options in graph.items()
    }
    return surcharged | {eclass: costless[eclass] for eclass in derivable(costless)}


def _solve_parts(parts: list[Part], deadline: float) -> list[Picks]:
    """Sweep each part. The ILP takes small ones that are too tangled for that."""
    options = sum(size(part.graph) for part in parts)
    effort = min(max(_SWEEP_STEPS / (options or 1), _LEAST_EFFORT), _MOST_EFFORT)
    ilp_options = _ILP_OPTIONS
    solutions = []
    for part in parts:
        if len(part.graph) == 1:
            solutions.append({c: min(choices) for c, choices in part.graph.items()})
            continue
        picks, optimal = sweep(part, Greedy(part.graph).picks, effort, deadline)
        if (
            not optimal
            and size(part.graph) <= ilp_options
            and time.monotonic() < deadline
        ):
            ilp_options -= size(part.graph)
            picks = ilp(part, picks, deadline)
        solutions.append(picks)
    return solutions
