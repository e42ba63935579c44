"""DAG extraction, against brute force and against optima known by construction."""

import functools
import graphlib
import itertools
import math
import random

import pytest

from eqsat.extract.alternatives import Alternatives
from eqsat.extract.greedy import Greedy
from eqsat.extract.ilp import ilp
from eqsat.extract.options import options_of, price
from eqsat.extract.problem import Problem, total
from eqsat.extract.reduce import reduce
from eqsat.extract.solve import solve
from eqsat.extract.sweep import sweep


class Builder:
    """An e-graph whose classes have names."""

    def __init__(self):
        self.numbers = {}
        self.nodes = []

    def number(self, name):
        return self.numbers.setdefault(name, len(self.numbers))

    def add(self, name, cost, *children):
        self.nodes.append((self.number(name), tuple(map(self.number, children)), cost))
        return len(self.nodes) - 1

    def layouts(self, name, count, cost):
        """Let the classes (name, 0), (name, 1), ... be transposes of each other."""
        for a, b in itertools.permutations(range(count), 2):
            self.add((name, a), cost, (name, b))

    def problem(self, *roots):
        return Problem(*zip(*self.nodes, strict=True), [*map(self.number, roots)])


def reachable(problem, nodes):
    """The children of each class that the roots reach. A cycle raises CycleError."""
    edges, stack = {}, list(problem.roots)
    while stack:
        eclass = stack.pop()
        if eclass not in edges:
            edges[eclass] = problem.children[nodes[eclass]]
            stack += edges[eclass]
    graphlib.TopologicalSorter(edges).prepare()
    return edges


def checked_cost(problem, choice):
    assert reachable(problem, choice).keys() == choice.keys()
    assert all(problem.eclass[node] == eclass for eclass, node in choice.items())
    return total(problem, choice)


def programs(problem):
    """Every program of finite cost, with that cost."""
    members = [[] for _ in range(max(problem.eclass) + 1)]
    for node, eclass in enumerate(problem.eclass):
        members[eclass].append(node)
    for nodes in itertools.product(*members):
        try:
            choice = {eclass: nodes[eclass] for eclass in reachable(problem, nodes)}
        except graphlib.CycleError:
            continue
        if (cost := sum(problem.cost[node] for node in choice.values())) < math.inf:
            yield cost, choice


def random_problem(seed, classes=7):
    rng = random.Random(seed)
    backward = rng.choice([0, 0.2, 0.6])
    graph = Builder()
    for eclass in range(classes):
        for _ in range(rng.randint(1, 3)):
            pool = range(classes if rng.random() < backward else eclass)
            children = rng.choices(pool, k=rng.choice([1, 1, 2, 3])) if pool else []
            cost = rng.choices([0, 1, rng.uniform(0, 5), math.inf], [3, 4, 12, 1])[0]
            graph.add(eclass, cost, *children)
        if rng.random() < 0.3:
            graph.add(eclass, rng.uniform(0, 12))
    return graph.problem(classes - 1, *rng.choices(range(classes), k=rng.randint(0, 2)))


def residual_chain(blocks, layouts):
    """x = add(T'(tanh(T(x))), x) repeated. An op costs 1 and a transpose 0.5."""
    graph = Builder()
    graph.add((("x", 0), 0), 0)
    graph.layouts(("x", 0), layouts, 0.5)
    for block in range(blocks):
        x, tanh, after = ("x", block), ("tanh", block), ("x", block + 1)
        for layout in reversed(range(layouts)):
            graph.add((tanh, layout), 1, (x, layout))
            graph.add((after, layout), 1, (tanh, layout), (x, layout))
        graph.layouts(tanh, layouts, 0.5)
        graph.layouts(after, layouts, 0.5)
    return graph.problem((("x", blocks), 0))


def matrix_chain(sizes):
    graph = Builder()
    for i in range(len(sizes) - 1):
        graph.add((i, i + 1), 0)
    for i, j, k in itertools.combinations(range(len(sizes)), 3):
        graph.add((i, k), sizes[i] * sizes[j] * sizes[k], (i, j), (j, k))
    return graph.problem((0, len(sizes) - 1))


def attention_chain(blocks, layouts, merged):
    """Blocks of three matmuls at 10, or slices of one at `merged`, and 5 ops at 1."""
    graph = Builder()
    graph.add((("x", 0), 0), 0)
    for block in range(blocks):
        x, wide, after = ("x", block), ("wide", block), ("x", block + 1)
        graph.add(wide, merged, (x, 0))
        for head in "qkv":
            graph.add(((head, block), 0), 10, (x, 0))
            graph.add(((head, block), 0), 0, wide)
        ops = {"Q": "q", "K": "k", "V": "v", "S": "QK"}
        for layout in range(layouts):
            for name, inputs in ops.items():
                graph.add(
                    ((name, block), layout), 1, *(((i, block), layout) for i in inputs)
                )
            graph.add((after, layout), 1, *(((i, block), layout) for i in "SVx"))
        for name in "xqkvQKVS":
            graph.layouts((name, block), layouts, 0.01)
    return graph.problem((("x", blocks), 0))


@pytest.mark.parametrize("batch", range(8))
def test_solve_matches_brute_force(batch):
    for seed in range(50 * batch, 50 * batch + 50):
        problem = random_problem(seed)
        every = list(programs(problem))
        if not every:
            assert solve(problem) is None, seed
            continue
        best = min(cost for cost, _ in every)
        for start in None, every[-1][1]:
            found = checked_cost(problem, solve(problem, start))
            assert found == pytest.approx(best), seed


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_ilp_and_sweep_agree(scale):
    improved = 0
    for seed in range(60):
        base = random_problem(seed, classes=14)
        costs = [cost * scale for cost in base.cost]
        problem = Problem(base.eclass, base.children, costs, base.roots)
        _, parts = reduce(options_of(problem), problem.roots) or (None, [])
        for part in parts:
            greedy = Greedy(part.graph).picks
            picks, optimal = sweep(part, greedy, 1e5, math.inf)
            best = price(picks, part.roots)
            found = price(ilp(part, greedy, math.inf), part.roots)
            assert optimal
            assert found / scale == pytest.approx(best / scale), seed
            improved += best < price(greedy, part.roots)
    assert improved


@pytest.mark.parametrize("seed", range(6))
def test_tangled_graphs_give_a_valid_repeatable_program(seed):
    problem = random_problem(seed, classes=200)
    choice, hurried = solve(problem), solve(problem, deadline=0)
    assert choice == solve(problem)
    if choice is not None:
        assert checked_cost(problem, choice) <= checked_cost(problem, hurried)


@pytest.mark.parametrize(("blocks", "layouts"), [(3, 4), (300, 4), (3000, 2)])
def test_residual_chain_has_no_transposes(blocks, layouts):
    problem = residual_chain(blocks, layouts)
    assert checked_cost(problem, solve(problem)) == 2 * blocks


def test_matrix_chain_is_optimal():
    sizes = random.Random(0).choices(range(2, 500), k=41)

    @functools.cache
    def best(i, k):
        splits = range(i + 1, k)
        costs = (
            best(i, j) + best(j, k) + sizes[i] * sizes[j] * sizes[k] for j in splits
        )
        return min(costs, default=0)

    problem = matrix_chain(sizes)
    assert checked_cost(problem, solve(problem)) == best(0, 40)


@pytest.mark.parametrize(("blocks", "layouts"), [(1, 1), (2, 3), (40, 4)])
@pytest.mark.parametrize("merged", [29, 31])
def test_siblings_merge_where_it_pays(blocks, layouts, merged):
    problem = attention_chain(blocks, layouts, merged)
    assert checked_cost(problem, solve(problem)) == blocks * (min(merged, 30) + 5)


@pytest.mark.parametrize(
    ("cost", "kept"), [(1, True), (1.001, False), (math.inf, False)]
)
def test_start_is_kept_on_a_tie(cost, kept):
    problem = Problem([0, 0], [(), ()], [1, cost], [0])
    assert solve(problem, start={0: 1}) == {0: 1 if kept else 0}


def test_ties_keep_the_start_beside_a_gain():
    graph = Builder()
    graph.add("folded", 0)
    graph.add("sum", 1, "folded", "x")
    graph.add("out", 1, "sum")
    kept = [
        graph.add("x", 2),
        graph.add("weights", 0),
        graph.add("folded", 0, "weights"),
        graph.add("sum", 1, "x", "folded"),
    ]
    slow = graph.add("out", 2, "sum")
    problem = graph.problem("out")
    start = {problem.eclass[node]: node for node in [*kept, slow]}
    choice = solve(problem, start)
    assert checked_cost(problem, choice) == 4
    assert set(kept) < set(choice.values())


def test_no_roots_need_nothing():
    assert solve(Problem([], [], [], [])) == {}


def test_alternatives_complete_and_credit():
    graph = Builder()
    graph.add("x", 100)
    graph.add("direct", 5, "x")
    graph.add("y", 1, "direct")
    graph.add("columns", 3, "x")
    im2col = graph.add("y", 4, "columns")
    forbidden = graph.add("y", math.inf, "x")
    graph.add("flipped", 1, "y")
    graph.add("flipped", 9, "x")
    transposed = graph.add("y", 1, "flipped")
    problem = graph.problem("y")
    extra = Alternatives(problem, solve(problem))(graph.number("y"))
    assert extra == {im2col: 1, forbidden: math.inf, transposed: 4}


def test_alternatives_are_costs_of_real_programs():
    for seed in range(150):
        problem = random_problem(seed, classes=6)
        if (choice := solve(problem)) is None:
            continue
        every = list(programs(problem))
        losers = Alternatives(problem, choice)
        for eclass in choice:
            for node, extra in losers(eclass).items():
                costs = [cost for cost, other in every if other.get(eclass) == node]
                if extra < math.inf:
                    assert pytest.approx(total(problem, choice) + extra) in costs, seed
                else:
                    swapped = choice | {eclass: node}
                    assert not any(
                        other.get(eclass) == node
                        and all(swapped.get(c, n) == n for c, n in other.items())
                        for _, other in every
                    ), seed
