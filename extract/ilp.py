"""Exact extraction as an integer linear program, on HiGHS."""

import math
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from eqsat.extract.options import Picks, needed, price
from eqsat.extract.problem import cheaper
from eqsat.extract.reduce import Part

Row = tuple[dict[int, float], float, float]
"""A constraint: coefficients by column, and the sum's lower and upper bound."""

# HiGHS's tolerances are absolute, so the known program is scaled to this cost.
_SCALE = 1e4
_SETTINGS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 1e-7,
    "mip_max_nodes": 50,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
}


def ilp(part: Part, known: Picks, deadline: float) -> Picks:
    """The best picks that a bounded branch and bound finds, or else `known`."""
    bound = price(known, part.roots)
    if not bound:
        return known
    model = _LinearProgram(part)
    costs = [min(option[0] / bound, 2) * _SCALE for _, option in model.entries]
    used = needed(known, part.roots)
    start = [float(used.get(eclass) == option) for eclass, option in model.entries]
    # HiGHS fixes its thread count at the first solve on a thread, and refuses any other.
    # On a thread of their own, our solves and the user's leave each other alone.
    with ThreadPoolExecutor(1) as own:
        values = own.submit(_minimize, model, costs, start, deadline).result()
    found = dict(
        e for e, value in zip(model.entries, values, strict=False) if value > 0.5
    )
    return found if found and cheaper(price(found, part.roots), bound) else known


class _LinearProgram:
    """A binary column per option, then a level in [0, 1] per class on a cycle."""

    def __init__(self, part: Part) -> None:
        self.entries = [(c, option) for c in part.graph for option in part.graph[c]]
        self.columns = len(self.entries)
        self.members: dict[int, list[int]] = defaultdict(list)
        self.users: dict[int, dict[int, list[int]]] = {c: {} for c in part.graph}
        for column, (eclass, (_, children, _)) in enumerate(self.entries):
            self.members[eclass].append(column)
            for child in children:
                self.users[eclass].setdefault(child, []).append(column)
        self.rows: list[Row] = []
        roots = set(part.roots)
        for eclass, columns in self.members.items():
            self.rows.append((dict.fromkeys(columns, 1), eclass in roots, 1))
            for child, users in self.users[eclass].items():
                self._imply(users, self.members[child])
        for component in part.components:
            if len(component) > 1:
                self._forbid_cycles(component)

    def _imply(self, causes: list[int], effects: list[int]) -> None:
        """Taking one of `causes`, which exclude each other, takes one of `effects`."""
        terms = dict.fromkeys(effects, 1.0)
        for column in causes:
            terms[column] = terms.get(column, 0) - 1
        self.rows.append((terms, 0, math.inf))

    def _forbid_cycles(self, component: list[int]) -> None:
        """A class's level is above those of its chosen children in the component."""
        level = {eclass: self.columns + i for i, eclass in enumerate(component)}
        self.columns += len(component)
        step = 1 / len(component)
        for eclass in component:
            for child, users in self.users[eclass].items():
                if child in level:
                    terms = dict.fromkeys(users, -1 - step)
                    terms |= {level[eclass]: 1, level[child]: -1}
                    self.rows.append((terms, -1, math.inf))
        # Redundant, but the levels alone let fractions of a cycle justify each other.
        exits = [
            column
            for eclass in component
            for column in self.members[eclass]
            if level.keys().isdisjoint(self.entries[column][1][1])
        ]
        for eclass in component:
            self._imply(self.members[eclass], exits)


def _minimize(
    model: _LinearProgram, costs: list[float], start: list[float], deadline: float
) -> list[float]:
    """The columns of the best solution found, or an empty list."""
    # Imported late: it takes longer to load than most problems take to solve.
    import highspy
    import numpy as np

    solver = highspy.Highs()
    for name, value in _SETTINGS.items():
        solver.setOptionValue(name, value)
    solver.setOptionValue("time_limit", max(deadline - time.monotonic(), 0.0))
    binaries = np.arange(len(costs), dtype=np.int32)
    solver.addVars(model.columns, np.zeros(model.columns), np.ones(model.columns))
    solver.changeColsCost(len(costs), binaries, np.array(costs))
    solver.changeColsIntegrality(len(costs), binaries, np.ones(len(costs), np.uint8))
    for terms, lower, upper in model.rows:
        columns = np.array(list(terms), np.int32)
        solver.addRow(
            lower, upper, len(terms), columns, np.array([*terms.values()], float)
        )
    solver.setSolution(len(start), binaries, np.array(start))
    solver.run()
    feasible = (
        solver.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible
    )
    return list(solver.getSolution().col_value) if feasible else []
