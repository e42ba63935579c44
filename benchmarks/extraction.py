"""Compare greedy and full extraction on e-graphs in egraph-serialize JSON."""

import argparse
import json
import time
from pathlib import Path

from eqsat.extract.greedy import Greedy
from eqsat.extract.options import options_of
from eqsat.extract.problem import Choice, Problem, program, total
from eqsat.extract.solve import solve


def load(path: Path) -> Problem:
    """Read an e-graph. The format names a child class by one of its e-nodes."""
    data = json.loads(path.read_bytes())
    nodes = data["nodes"]
    names = dict.fromkeys(node["eclass"] for node in nodes.values())
    number = {name: index for index, name in enumerate(names)}
    eclass = {name: number[node["eclass"]] for name, node in nodes.items()}
    return Problem(
        eclass=list(eclass.values()),
        children=[tuple(eclass[c] for c in n["children"]) for n in nodes.values()],
        cost=[node["cost"] for node in nodes.values()],
        roots=[number[name] for name in data["root_eclasses"]],
    )


def greedy(problem: Problem) -> Choice:
    """The greedy program alone, with no reduction or search."""
    picks = Greedy(options_of(problem)).picks
    return program(problem, {eclass: pick[2] for eclass, pick in picks.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="EGRAPH.json")
    print(f"{'':20}{'e-nodes':>8}{'greedy':>12}{'s':>7}{'full':>12}{'s':>7}")
    for path in parser.parse_args().paths:
        problem = load(path)
        row = f"{path.stem:20}{len(problem.cost):8}"
        for extract in (greedy, solve):
            start = time.process_time()
            choice = extract(problem)
            seconds = time.process_time() - start
            assert choice is not None
            row += f"{total(problem, choice):12.6f}{seconds:7.3f}"
        print(row)


if __name__ == "__main__":
    main()
