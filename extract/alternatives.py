"""What each e-node that lost would have cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from eqsat.extract.greedy import Greedy
from eqsat.extract.options import Option, Options, Picks, options_of, strong_components
from eqsat.extract.problem import Choice, Problem


class Alternatives:
    """Call it with a chosen class for the extra cost of each of its other e-nodes.

    The classes that an e-node lacks are completed greedily, and those that the program
    no longer needs are credited. An e-node costs `math.inf` if it is forbidden, cannot
    be computed without its own class, or leaves that class with no use.
    """

    def __init__(self, problem: Problem, choice: Choice) -> None:
        self._graph = options_of(problem)
        self._members = defaultdict(list)
        for node, eclass in enumerate(problem.eclass):
            self._members[eclass].append(node)
        self._chosen: Picks = {
            eclass: (problem.cost[node], tuple(set(problem.children[node])), node)
            for eclass, node in choice.items()
        }
        self._uses = Counter(problem.roots)
        self._uses.update(
            c for _, children, _ in self._chosen.values() for c in children
        )
        paid: Options = {eclass: [(0.0, (), node)] for eclass, node in choice.items()}
        self._completion = Greedy(self._graph | paid)
        self._picks = self._completion.picks | self._chosen
        components = strong_components(self._graph, choice)
        self._component = {c: component for component in components for c in component}

    def __call__(self, eclass: int) -> dict[int, float]:
        """How much more the whole program costs with each other e-node of `eclass`."""
        extra = dict.fromkeys(self._members[eclass], math.inf)
        del extra[self._chosen[eclass][2]]
        if extra:
            users = self._users(eclass)
            detours = self._detours(eclass, users)
            for option in self._graph[eclass]:
                if option[2] in extra and all(
                    child in (detours if child in users else self._picks)
                    for child in option[1]
                ):
                    extra[option[2]] = self._extra(eclass, option, detours)
        return extra

    def below(self, eclass: int) -> dict[int, float]:
        """The same for the e-nodes of each unused class that one of those reads."""
        users, extra = self._users(eclass), dict[int, float]()
        for option in self._graph[eclass]:
            lacking = [child for child in option[1] if child not in self._chosen]
            if len(lacking) != 1 or not self._is_free_of(option, users - {*lacking}):
                continue
            for other in self._graph[lacking[0]]:
                if self._is_free_of(other, users | {*lacking}):
                    found = self._extra(eclass, option, {lacking[0]: other})
                    extra[other[2]] = min(found, extra.get(other[2], math.inf))
        return extra

    def added(self, children: Sequence[int]) -> dict[int, int]:
        """The classes that the program lacks to compute these, each with its e-node."""
        found: dict[int, int] = {}
        stack = list(children)
        while stack:
            eclass = stack.pop()
            if eclass in self._picks and not (
                eclass in self._chosen or eclass in found
            ):
                _, below, found[eclass] = self._picks[eclass]
                stack += below
        return found

    def _is_free_of(self, option: Option, classes: set[int]) -> bool:
        """Whether an option can be computed, and without these classes."""
        needed = {*option[1], *self.added(option[1])}
        return needed <= self._picks.keys() and needed.isdisjoint(classes)

    def _users(self, eclass: int) -> set[int]:
        """The classes on a cycle with `eclass` whose picks need it, and itself."""
        parents = defaultdict(list)
        for member in self._component[eclass]:
            if member in self._picks:
                for child in self._picks[member][1]:
                    parents[child].append(member)
        users = {eclass}
        stack = [eclass]
        while stack:
            found = [parent for parent in parents[stack.pop()] if parent not in users]
            users.update(found)
            stack += found
        return users

    def _detours(self, eclass: int, users: set[int]) -> Picks:
        """Picks that compute `users` without `eclass`, for those that have any."""
        estimate = self._completion.estimate
        graph: Options = defaultdict(list)
        original = {}
        for user in users - {eclass}:
            for option in self._graph[user]:
                cost, children, node = option
                cost += sum(
                    estimate.get(c, math.inf) for c in children if c not in users
                )
                if cost < math.inf:
                    original[node] = option
                    inside = tuple(child for child in children if child in users)
                    graph[user].append((cost, inside, node))
        return {user: original[pick[2]] for user, pick in Greedy(graph).picks.items()}

    def _extra(self, eclass: int, option: Option, detours: Picks) -> float:
        """The change in cost from taking `option`, by counting references."""
        changes = {eclass: option}
        stack = list(option[1])
        while stack:
            child = stack.pop()
            if child in detours and child not in changes:
                changes[child] = detours[child]
                stack += detours[child][1]
        uses: dict[int, int] = {}
        costs: list[float] = []

        def count(start: list[Option], sign: int) -> None:
            for cost, children, _ in start:
                costs.append(sign * cost)
                for child in children:
                    before = uses.get(child, self._uses[child])
                    uses[child] = before + sign
                    if not before or not uses[child]:
                        start.append(changes.get(child) or self._picks[child])

        # Adding first keeps what both programs need from being freed and bought again.
        replaced = [changed for changed in changes if changed in self._chosen]
        count([changes[changed] for changed in replaced], 1)
        count([self._chosen[changed] for changed in replaced], -1)
        if uses.get(eclass) == 0:
            return math.inf
        return math.fsum(costs) if all(map(math.isfinite, costs)) else -math.inf
