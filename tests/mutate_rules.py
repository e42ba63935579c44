"""Changes the built-in rules one guard, constant or index at a time, and checks each mutant.

A mutant changes a value if the checker shows that, or if a search with other seeds and
four times the examples does. The prover gets each such mutant with no test before it,
and must prove none.
"""

import argparse
import ast
import copy
import itertools
import random
import runpy
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

from eqsat import rules
from eqsat.checking import soundness
from eqsat.checking.cases import Finder
from eqsat.checking.proving import prove
from eqsat.egraph.rule import Rule

SECONDS = 10
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add}


def lines_reached(rule):
    """The lines of its own file that a rule runs on a few matches."""
    file, lines, depth = rule.function.__code__.co_filename, set(), [0]

    def trace(frame, event, _):
        if frame.f_code.co_filename != file:
            return None
        if frame.f_code is rule.function.__code__:
            depth[0] += {"call": 1, "return": -1}.get(event, 0)
        lines.update([frame.f_lineno] * bool(depth[0]))
        return trace

    sys.settrace(trace)
    try:
        list(itertools.islice(Finder(rule, 0, 3000), 6))
    finally:
        sys.settrace(None)
    return lines


def changes(node):
    """Each way to change a node: what it is called, the field, and its new value."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "require":
        condition, reason = node.args
        is_and = isinstance(getattr(condition, "op", None), ast.And)
        for i, part in enumerate(condition.values if is_and else [condition]):
            rest = [*condition.values[:i], *condition.values[i + 1 :]] if is_and else []
            left = ast.BoolOp(
                ast.And(), [ast.Constant(True), *rest, ast.Constant(True)]
            )
            yield f"without `{ast.unparse(part)}`", "args", [left, reason]
    elif isinstance(node, ast.Constant) and type(node.value) is int:
        for n in (node.value + 1, *[node.value - 1] * (node.value > 0)):
            yield f"{n} for {node.value}", "value", n
    elif isinstance(node, ast.BinOp) and type(node.op) in SWAPS:
        yield f"the other sign in `{ast.unparse(node)}`", "op", SWAPS[type(node.op)]()


def mutants():
    """Each as its place and change, its file's tree, and the rule that runs that line."""
    by_file = defaultdict(list)
    for rule in rules.built_in():
        by_file[rule.function.__code__.co_filename].append(rule)
    for file, members in by_file.items():
        tree = ast.parse(Path(file).read_text(encoding="utf-8"))
        owners = {line: r for r in reversed(members) for line in lines_reached(r)}
        for position, node in enumerate(ast.walk(tree)):
            if owner := owners.get(getattr(node, "lineno", None)):
                for text, *change in changes(node):
                    label = f"{Path(file).name}:{node.lineno}:{node.col_offset}: {text}"
                    yield label, tree, position, change, owner


def loaded(tree, position, change, original, path):
    tree = copy.deepcopy(tree)
    setattr(list(ast.walk(tree))[position], *change)
    path.write_text(ast.unparse(tree), encoding="utf-8")
    try:
        names = runpy.run_path(str(path))
    except Exception:
        return None
    found = [
        *(r for r in names.values() if isinstance(r, Rule)),
        *names.get("MADE", ()),
    ]
    key = original.function.__name__, repr(original)
    return next((r for r in found if (r.function.__name__, repr(r)) == key), None)


def outcome(mutant):
    if mutant is None:
        return "does not load, or has another pattern"
    verdict = soundness.check(mutant, seconds=SECONDS)
    if verdict.failure:
        found = "caught"
    elif verdict.fault:
        return "fails with no wrong value"
    elif soundness.check(mutant, examples=240, seed=1, seconds=SECONDS).failure:
        found = "MISSED"
    else:
        return "changes no value that was seen"
    return "PROVED" if prove([mutant], SECONDS).holds else found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many must change a value")
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), metavar=("I", "N"))
    args = parser.parse_args()
    drawn, counts = list(mutants()), Counter()
    random.Random(0).shuffle(drawn)
    unshrunk = mock.patch.object(soundness, "_shrunk", lambda _, failure: failure)
    with tempfile.TemporaryDirectory() as folder, unshrunk:
        for i, (label, *mutant) in enumerate(drawn[args.part[0] :: args.part[1]]):
            found = outcome(loaded(*mutant, Path(folder, f"mutant{i}.py")))
            counts[found] += 1
            print(f"{found}: {label}", flush=True)
            if counts["caught"] + counts["MISSED"] + counts["PROVED"] == args.count:
                break
    print(*(f"{n:5}  {name}" for name, n in counts.most_common()), sep="\n")
    return bool(counts["PROVED"] or counts["MISSED"] * 19 > counts["caught"])


if __name__ == "__main__":
    sys.exit(main())
