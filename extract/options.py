"""The solvers' working form of a problem, and the walks over it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from eqsat.extract.problem import Problem

Option = tuple[float, tuple[int, ...], int]
"""A way to compute a class: its cost, its sorted distinct children, and its e-node."""

Options = dict[int, list[Option]]
"""The options of each class. Every child is a key."""

Picks = dict[int, Option]
"""An option per class, without cycles. It may hold classes that nothing needs."""


def options_of(problem: Problem) -> Options:
    """The allowed e-nodes of each class. A class may be left with none."""
    graph: Options = defaultdict(list)
    columns = zip(problem.eclass, problem.children, problem.cost, strict=True)
    for node, (eclass, children, cost) in enumerate(columns):
        if cost < math.inf and eclass not in children:
            if len(children) > 1:
                children = tuple(sorted(set(children)))
            graph[eclass].append((cost, children, node))
    return graph


def size(graph: Options) -> int:
    """The number of options."""
    return sum(map(len, graph.values()))


def children_of(graph: Options, eclass: int) -> list[int]:
    """The children of all of a class's options, with repeats."""
    return [child for _, children, _ in graph[eclass] for child in children]


def needed(picks: Picks, roots: Iterable[int]) -> Picks:
    """The picks that the roots reach."""
    reached: Picks = {}
    stack = list(roots)
    while stack:
        eclass = stack.pop()
        if eclass not in reached:
            reached[eclass] = picks[eclass]
            stack += picks[eclass][1]
    return reached


def price(picks: Picks, roots: Iterable[int]) -> float:
    """The cost of the picks that the roots reach."""
    return math.fsum(cost for cost, _, _ in needed(picks, roots).values())


def strong_components(graph: Options, roots: Iterable[int]) -> list[list[int]]:
    """The strongly connected components that the roots reach, children first.

    This is Tarjan's algorithm, with the roots as the children of a class -1.
    """
    components: list[list[int]] = []
    low: dict[int, float] = {-1: -1}
    unplaced: list[int] = []
    path: list[tuple[int, int, Iterator[int]]] = [(-1, -2, iter(roots))]
    while path:
        eclass, position, children = path[-1]
        for child in children:
            if child not in low:
                low[child] = len(unplaced)
                path.append((child, len(unplaced), iter(children_of(graph, child))))
                unplaced.append(child)
                break
            if low[child] < low[eclass]:
                low[eclass] = low[child]
        else:
            path.pop()
            if low[eclass] == position:
                components.append(unplaced[position:])
                del unplaced[position:]
                for member in components[-1]:
                    low[member] = math.inf
            elif path and low[eclass] < low[path[-1][0]]:
                low[path[-1][0]] = low[eclass]
    return components
