"""Reductions that keep an optimum, and the split into independent parts."""

from collections import defaultdict
from dataclasses import dataclass

from eqsat.extract.options import Option, Options, children_of, size, strong_components

_SHARED = -1
# Another round of reductions pays only after one that left less than this share.
_PROGRESS = 0.8


@dataclass(frozen=True)
class Part:
    """A problem that shares no class with any other part."""

    graph: Options
    roots: list[int]
    components: list[list[int]]
    """The strongly connected components, children first."""


def reduce(
    graph: Options, roots: list[int]
) -> tuple[dict[int, int], list[Part]] | None:
    """The e-nodes that need no search and the parts that do; None if infeasible."""
    costless = {c: [option for option in graph[c] if not option[0]] for c in graph}
    decided = derivable(costless)
    free = set(decided)
    graph = {c: _without(graph[c], free) for c in graph if c not in free}
    roots = [root for root in dict.fromkeys(roots) if root not in free]
    graph = _feasible(graph)
    if not all(root in graph for root in roots):
        return None
    components = strong_components(graph, roots)
    while True:
        before = size(graph)
        graph = _inline_private(graph, roots, components, decided)
        roots = _cut_at_forced(graph, roots, components)
        components = strong_components(graph, roots)
        if size(graph) >= _PROGRESS * before:
            return decided, _split(graph, roots, components)


def derivable(graph: Options) -> dict[int, int]:
    """An e-node for each class that can be computed without a cycle."""
    users = defaultdict(list)
    waiting = {}
    ready = []
    for eclass, options in graph.items():
        for _, children, node in options:
            waiting[node] = len(children)
            for child in children:
                users[child].append((eclass, node))
            if not children:
                ready.append((eclass, node))
    nodes = {}
    for eclass, node in ready:
        if eclass not in nodes:
            nodes[eclass] = node
            for user in users.get(eclass, ()):
                waiting[user[1]] -= 1
                if not waiting[user[1]]:
                    ready.append(user)
    return nodes


def _feasible(graph: Options) -> Options:
    """The classes that can be computed, with the options that need only those."""
    classes = set(derivable(graph))
    return {
        eclass: [option for option in options if classes.issuperset(option[1])]
        for eclass, options in graph.items()
        if eclass in classes
    }


def _without(options: list[Option], paid: set[int]) -> list[Option]:
    """The options, no longer asking for the classes that are `paid` for."""
    disjoint = paid.isdisjoint
    return [
        option
        if disjoint(option[1])
        else (option[0], tuple([c for c in option[1] if c not in paid]), option[2])
        for option in options
    ]


def _undominated(options: list[Option]) -> list[Option]:
    """Drop the options that cost no less than one with a subset of their children.

    Only subsets that are quick to look up are tried.
    """
    if len(options) == 1:
        return options
    kept: dict[tuple[int, ...], Option] = {}
    for option in sorted(options):
        children = option[1]
        if children in kept or (
            len(children) in (2, 3)
            and any(children[:i] + children[i + 1 :] in kept for i in range(3))
        ):
            continue
        kept[children] = option
        if not children:
            break
    return list(kept.values())


def _inline_private(
    graph: Options,
    roots: list[int],
    components: list[list[int]],
    decided: dict[int, int],
) -> Options:
    """Fold each class with one option into its users, if they exclude each other.

    They do where all are options of one class. The folded e-nodes go to `decided`.
    """
    order = [eclass for component in components for eclass in reversed(component)]
    owner = dict.fromkeys(roots, _SHARED)
    for eclass in order:
        for child in children_of(graph, eclass):
            if owner.setdefault(child, eclass) != eclass:
                owner[child] = _SHARED
    reduced: Options = {}
    private: dict[int, dict[int, Option]] = defaultdict(dict)
    # On a cycle, a class that comes after its owner is too late to be folded.
    passed = {_SHARED}
    for eclass in order:
        options = graph[eclass]
        if eclass in private:
            inner = private.pop(eclass)
            options = [_inlined(option, inner) for option in options]
            options = [option for option in options if eclass not in option[1]]
        options = _undominated(options)
        passed.add(eclass)
        # Long lists of children would be copied again at each level of a chain.
        if len(options) == 1 and owner[eclass] not in passed and len(options[0][1]) < 8:
            private[owner[eclass]][eclass] = options[0]
            decided[eclass] = options[0][2]
        else:
            reduced[eclass] = options
    return reduced


def _inlined(option: Option, inner: dict[int, Option]) -> Option:
    cost, children, node = option
    if inner.keys().isdisjoint(children):
        return option
    merged: set[int] = set()
    for child in children:
        if child in inner:
            cost += inner[child][0]
            merged.update(inner[child][1])
        else:
            merged.add(child)
    return cost, tuple(sorted(merged)), node


def _cut_at_forced(
    graph: Options, roots: list[int], components: list[list[int]]
) -> list[int]:
    """Make roots of the classes that every program needs, and drop the edges to them.

    Edges within a strongly connected component stay, since they may close a cycle.
    """
    forced = list(roots)
    known = set(roots)
    for eclass in forced:
        first, *others = (children for _, children, _ in graph[eclass])
        found = sorted(set(first).intersection(*others) - known)
        known.update(found)
        forced += found
    below: set[int] = set()
    for component in components:
        if below:
            for eclass in component:
                if eclass in graph:
                    graph[eclass] = _without(graph[eclass], below)
        below.update(known.intersection(component))
    return forced


def _split(graph: Options, roots: list[int], components: list[list[int]]) -> list[Part]:
    """The weakly connected components, by union-find."""
    leader = {eclass: component[0] for component in components for eclass in component}

    def find(eclass: int) -> int:
        while leader[eclass] != eclass:
            leader[eclass] = leader[leader[eclass]]
            eclass = leader[eclass]
        return eclass

    for component in components:
        for child in {c for eclass in component for c in children_of(graph, eclass)}:
            leader[find(component[0])] = find(child)
    parts: dict[int, Part] = defaultdict(lambda: Part({}, [], []))
    for component in components:
        part = parts[find(component[0])]
        part.components.append(component)
        part.graph.update((eclass, graph[eclass]) for eclass in component)
    for root in roots:
        parts[find(root)].roots.append(root)
    return list(parts.values())
