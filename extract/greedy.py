"""Greedy extraction: settle the classes bottom-up, the cheapest first."""

import math
from collections import defaultdict
from heapq import heapify, heappop, heappush

from eqsat.extract.options import Option, Options, Picks

_GROUND = -1
# Estimates can still grow exponentially where sharing is off the spines.
_CEILING = 1e300


class Greedy:
    """The option with the least `estimate` for each class that can be computed.

    `picks` lists children before their parents.

    Summing over children counts a residual block's input twice, and keeping each
    class's descendants takes quadratic space. So a class remembers only its dearest
    child. These links form a tree of spines, and two children are taken to share what
    lies below the class where their spines meet. That is exact where nothing is shared.
    """

    def __init__(self, graph: Options) -> None:
        self.picks: Picks = {}
        self.estimate = {_GROUND: 0.0}
        # Depth, next class and a skew-binary shortcut, to meet in logarithmic time.
        self._spine = {_GROUND: (0, _GROUND, _GROUND)}
        self._settle_all(graph)

    def _settle_all(self, graph: Options) -> None:
        entries = [(eclass, option) for eclass in graph for option in graph[eclass]]
        waiting = [len(option[1]) for _, option in entries]
        users = defaultdict(list)
        for index, (_, option) in enumerate(entries):
            for child in option[1]:
                users[child].append(index)
        queue = [(entries[i][1][0], i) for i, count in enumerate(waiting) if not count]
        heapify(queue)
        offers: dict[int, float] = {}
        while queue:
            estimate, index = heappop(queue)
            eclass, option = entries[index]
            if eclass in self.picks:
                continue
            self._settle(eclass, option, estimate)
            for user in users[eclass]:
                waiting[user] -= 1
                parent, (cost, children, _) = entries[user]
                best = offers.get(parent, math.inf)
                if waiting[user] or parent in self.picks or cost + estimate >= best:
                    continue
                offer = cost + (self._joint(children) if children[1:] else estimate)
                if offer < best:
                    offers[parent] = offer
                    heappush(queue, (offer, user))

    def _settle(self, eclass: int, option: Option, estimate: float) -> None:
        self.picks[eclass] = option
        self.estimate[eclass] = estimate
        below = max(option[1], key=self.estimate.__getitem__, default=_GROUND)
        depth, _, far = self._spine[below]
        far_depth, _, farther = self._spine[far]
        equal_hops = depth - far_depth == far_depth - self._spine[farther][0]
        self._spine[eclass] = (depth + 1, below, farther if equal_hops else below)

    def _joint(self, children: tuple[int, ...]) -> float:
        """The estimated cost of computing all of `children`."""
        estimate = self.estimate
        dearest = max(children, key=estimate.__getitem__)
        joint = estimate[dearest]
        for child in children:
            if child != dearest:
                joint += estimate[child] - estimate[self._meeting(dearest, child)]
        return min(joint, _CEILING)

    def _meeting(self, a: int, b: int) -> int:
        """The first class on both spines."""
        spine = self._spine
        if spine[a][0] < spine[b][0]:
            a, b = b, a
        depth = spine[b][0]
        while spine[a][0] > depth:
            _, below, far = spine[a]
            a = far if spine[far][0] >= depth else below
        while a != b:
            (_, below_a, far_a), (_, below_b, far_b) = spine[a], spine[b]
            a, b = (below_a, below_b) if far_a == far_b else (far_a, far_b)
        return a
