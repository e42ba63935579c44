"""The extraction problem: one e-node per needed class, each paid for once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Choice = dict[int, int]
"""The e-node of exactly those classes that the roots reach. It has no cycle."""


@dataclass(frozen=True)
class Problem:
    """An e-graph as columns indexed by e-node. Classes are numbered from zero.

    Costs are not negative, and `math.inf` forbids an e-node.
    """

    eclass: Sequence[int]
    children: Sequence[tuple[int, ...]]
    cost: Sequence[float]
    roots: Sequence[int]


def total(problem: Problem, choice: Choice) -> float:
    """The cost of a program."""
    return math.fsum(problem.cost[node] for node in choice.values())


def program(problem: Problem, nodes: Mapping[int, int]) -> Choice:
    """The part of `nodes` that the roots reach."""
    choice: Choice = {}
    stack = list(problem.roots)
    while stack:
        eclass = stack.pop()
        if eclass not in choice:
            choice[eclass] = nodes[eclass]
            stack += problem.children[nodes[eclass]]
    return choice


def cheaper(cost: float, other: float) -> bool:
    """Whether `cost` is below `other` by more than the rounding of a long sum."""
    return cost < other * (1 - 1e-12)
