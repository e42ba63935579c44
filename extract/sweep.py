"""Dynamic programming from the roots down, over the sets of classes still needed.

A step replaces one class of such a frontier by the children of one of its options, so
the cheapest path from the roots to the empty frontier is the cheapest program. Steps
are taken in one strongly connected component at a time, parents first. A network has
few values alive at once, hence few frontiers per component, and the time is linear.

Where a component has too many frontiers, they are ranked by what the whole program
costs if it is finished greedily, and only the best go on.
"""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heappop, heappush

from eqsat.extract.options import Option, Picks, needed, size
from eqsat.extract.problem import cheaper
from eqsat.extract.reduce import Part

Frontier = tuple[int, ...]
"""The ranks of the classes still needed, ascending. Children rank below parents."""

Trail = tuple[int, Option, "Trail"] | None
"""The steps to a frontier, the last one first: a class's rank and its option."""

# How many times its allowance a component, or the whole sweep, may spend at most.
_OVERDRAFT = 3
# A frontier counts as one more unit of work for this many classes.
_CLASSES_PER_UNIT = 16


@dataclass
class _Stage:
    """The frontiers whose highest class is in one strongly connected component."""

    lowest: int
    options: int
    queue: list[tuple[float, Frontier, float]] = field(default_factory=list)
    reached: dict[Frontier, tuple[float, Trail]] = field(default_factory=dict)
    finish: dict[Frontier, float] = field(default_factory=dict)


def sweep(
    part: Part, greedy: Picks, effort: float, deadline: float
) -> tuple[Picks, bool]:
    """Picks no dearer than `greedy`, and whether they are known to be optimal.

    `greedy` covers every class, children first. `effort` is the work per option.
    """
    search = _Sweep(part, greedy)
    optimal = search.run(effort, deadline)
    return search.picks(), optimal


class _Sweep:
    def __init__(self, part: Part, greedy: Picks) -> None:
        self.part = part
        self.greedy = greedy
        self.classes: list[int] = []
        self.stages: list[_Stage] = []
        self.stage_of: list[_Stage] = []
        settled = {eclass: index for index, eclass in enumerate(greedy)}
        for component in part.components:
            options = sum(len(part.graph[eclass]) for eclass in component)
            self.stages.append(_Stage(len(self.classes), options))
            self.stage_of += [self.stages[-1]] * len(component)
            self.classes += sorted(component, key=settled.__getitem__)
        self.moves: list[list[tuple[float, list[int], Option]]] = []
        self.first = self._add_moves()
        self.work = 0
        self.limit = math.inf
        self.best: tuple[float, Frontier, Trail] = (math.inf, self.first, None)

    def _add_moves(self) -> Frontier:
        """List each rank's options, the greedy one first, and give the first frontier.

        A root asks for the next roots below it, to keep the others out of frontiers.
        """
        rank = {eclass: index for index, eclass in enumerate(self.classes)}
        roots = set(self.part.roots)
        next_roots: list[int] = []
        for component in self.part.components:
            for eclass in sorted(component, key=rank.__getitem__):
                extra = next_roots if eclass in roots else []
                pick = self.greedy[eclass]
                others = [o for o in self.part.graph[eclass] if o is not pick]
                self.moves.append(
                    [
                        (o[0], [rank[c] for c in o[1]] + extra, o)
                        for o in (pick, *others)
                    ]
                )
            next_roots = [rank[c] for c in component if c in roots] or next_roots
        return tuple(sorted(next_roots))

    def run(self, effort: float, deadline: float) -> bool:
        """Visit every stage, and say whether no frontier was given up."""
        self.limit = _OVERDRAFT * effort * size(self.part.graph)
        self._reach(self.first, 0.0, None)
        complete = True
        for stage in reversed(self.stages):
            if self.work > self.limit or time.monotonic() > deadline:
                return False
            if stage.queue:
                complete &= self._visit(stage, effort * stage.options)
            stage.queue, stage.reached, stage.finish = [], {}, {}
        return complete and self.work <= self.limit

    def _visit(self, stage: _Stage, allowance: float) -> bool:
        """Expand a stage's frontiers, the most promising first; say whether all were.

        Past the allowance, only frontiers with a class that no better one has go on.
        They keep alive an investment, like a merged matmul, that pays at its last use.
        """
        start = self.work
        complete = True
        seen: dict[int, set[int]] = defaultdict(set)
        while stage.queue and self.work - start <= _OVERDRAFT * allowance:
            _, frontier, spent = heappop(stage.queue)
            least, trail = stage.reached[frontier]
            if spent > least or self._dominated(frontier, spent):
                continue
            companions = seen[frontier[-1]]
            if self.work - start > allowance and companions.issuperset(frontier):
                complete = False
                continue
            companions.update(frontier)
            self._expand(stage, frontier, spent, trail)
        if complete and not stage.queue:
            return True
        self._carry_best(stage)
        return False

    def _expand(
        self, stage: _Stage, frontier: Frontier, spent: float, trail: Trail
    ) -> None:
        # Within a component, any of the needed classes may be the one computed last.
        for index in reversed(range(len(frontier))):
            rank = frontier[index]
            if rank < stage.lowest:
                break
            rest = frontier[:index] + frontier[index + 1 :]
            for cost, children, option in self.moves[rank]:
                after = tuple(sorted({*rest, *children}))
                self._reach(after, spent + cost, (rank, option, trail))

    def _reach(self, frontier: Frontier, spent: float, trail: Trail) -> None:
        self.work += 1 + len(frontier) // _CLASSES_PER_UNIT
        whole = spent
        if frontier:
            stage = self.stage_of[frontier[-1]]
            known = stage.reached.get(frontier)
            if known is not None and known[0] <= spent:
                return
            stage.reached[frontier] = (spent, trail)
            finish = stage.finish.get(frontier)
            whole += self._finish(frontier) if finish is None else finish
            heappush(stage.queue, (whole, frontier, spent))
        if whole < self.best[0] and cheaper(whole, self.best[0]):
            self.best = (whole, frontier, trail)

    def _dominated(self, frontier: Frontier, spent: float) -> bool:
        """Whether a frontier with one class fewer was reached for no more."""
        if 1 < len(frontier) < _CLASSES_PER_UNIT:
            for index in range(len(frontier)):
                rest = frontier[:index] + frontier[index + 1 :]
                known = self.stage_of[rest[-1]].reached.get(rest)
                if known is not None and known[0] <= spent:
                    return True
        return False

    def _finish(self, frontier: Frontier) -> float:
        """The cost of finishing greedily. Such paths soon merge, so each is kept."""
        path = []
        remaining = 0.0
        while frontier:
            finish = self.stage_of[frontier[-1]].finish
            if frontier in finish:
                remaining = finish[frontier]
                break
            self.work += 1 + len(frontier) // _CLASSES_PER_UNIT
            if self.work > self.limit:
                return math.inf
            cost, children, _ = self.moves[frontier[-1]][0]
            path.append((finish, frontier, cost))
            frontier = tuple(sorted({*frontier[:-1], *children}))
        for finish, frontier, cost in reversed(path):
            remaining += cost
            finish[frontier] = remaining
        return remaining

    def _carry_best(self, stage: _Stage) -> None:
        """Take the best program through a stage that was cut short."""
        whole, frontier, trail = self.best
        while frontier and frontier[-1] >= stage.lowest:
            _, children, option = self.moves[frontier[-1]][0]
            trail = (frontier[-1], option, trail)
            frontier = tuple(sorted({*frontier[:-1], *children}))
        self.best = (whole, frontier, trail)
        if whole < math.inf:
            self._reach(frontier, whole - self._finish(frontier), trail)

    def picks(self) -> Picks:
        """The best program. Of two steps for one class, the lower avoids a cycle."""
        _, frontier, trail = self.best
        picks = needed(self.greedy, (self.classes[rank] for rank in frontier))
        while trail is not None:
            rank, option, trail = trail
            picks.setdefault(self.classes[rank], option)
        return self.greedy | picks
