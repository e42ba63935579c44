"""Changes the built-in rules one guard, constant or index at a time, and checks each mutant.

Whether a mutant changes a value is settled first, by a search that knows the changed line
and has other seeds. The checker then gets the mutant with no such help. So does the
prover, with no test before it. Read each mutant that it finds true in the reals: that must
differ by rounding, overflow or NaN alone.
"""

import argparse
import ast
import copy
import itertools
import random
import runpy
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from eqsat import rules
from eqsat.egraph.rule import Rule
from eqsat.errors import Declined
from eqsat.prover import prove
from eqsat.rulecheck import cases, soundness
from eqsat.rulecheck.reach import Hints, Watcher
from eqsat.rulecheck.trials import first_failure

CHECKING_SECONDS, PROVING_SECONDS, MATCHING_SECONDS = 30, 10, 2.4
#: A mutant is tried on so many matches, and is run on so many that give a new term.
MATCHES, RUNS = 120, 15
SEEDS = 1, 2, 3  # the checker has 0
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add}
BOUNDS = {ast.Lt: ast.LtE, ast.Gt: ast.GtE, ast.Eq: ast.GtE, ast.Is: ast.IsNot}
ANSWERED = cases._answered


class Match(NamedTuple):
    bound: dict
    left: list
    right: list | None  #: None where the rule declines
    lines: set  #: those of the rule's own file that it ran


def traced(rule, bound, left):
    file, lines = rule.function.__code__.co_filename, set()

    def trace(frame, *_):
        if frame.f_code.co_filename != file:
            return None
        lines.add(frame.f_lineno)
        return trace

    sys.settrace(trace)
    try:
        return Match(bound, left, ANSWERED(rule, bound, left), lines)
    except Declined:
        return Match(bound, left, None, lines)
    finally:
        sys.settrace(None)


def matches_of(rule):
    """Terms that fit its pattern, plain and rare ones, whether it declines them or not."""
    found, watcher = {}, Watcher(rule)

    def keep(watched, bound, left):
        found[*left] = bound, left
        return ANSWERED(watched, bound, left)

    with mock.patch.object(cases, "_answered", keep):
        for is_rare, seed in itertools.product((False, True), SEEDS):
            hints = Hints.of(rule, watcher.thresholds()) if is_rare else None
            until = time.thread_time() + MATCHING_SECONDS / 2 / len(SEEDS)
            finder = cases.Finder(watcher.rule, seed, 10_000, hints=hints, until=until)
            finder.watcher = watcher
            list(finder)
    pairs = [*found.values()]
    random.Random(0).shuffle(pairs)
    return [traced(rule, *pair) for pair in pairs]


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
    elif isinstance(node, ast.Constant) and type(node.value) in (float, bool):
        n = not node.value if type(node.value) is bool else node.value * 1.5
        yield f"{n} for {node.value}", "value", n
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in BOUNDS:
        ops = [BOUNDS[type(node.ops[0])](), *node.ops[1:]]
        yield f"another comparison in `{ast.unparse(node)}`", "ops", ops
    elif isinstance(node, ast.BinOp) and type(node.op) in SWAPS:
        yield f"another sign in `{ast.unparse(node)}`", "op", SWAPS[type(node.op)]()
    elif isinstance(node, ast.Tuple | ast.List) and len(node.elts) == 2:
        yield f"the other order in `{ast.unparse(node)}`", "elts", node.elts[::-1]


def mutants(rule):
    """Each as its place and change, the mutant, and matches that get to the change."""
    file, matches = Path(rule.function.__code__.co_filename), matches_of(rule)
    tree, by_line = ast.parse(file.read_text(encoding="utf-8")), defaultdict(list)
    for match in matches:
        for line in match.lines:
            by_line[line].append(match)
    for position, node in enumerate(ast.walk(tree)):
        near = by_line.get(getattr(node, "lineno", None), [])
        for text, *change in changes(node) if near else ():
            # Without a guard, only what was declined can come out otherwise.
            drops_guard = change[0] in ("args", "ops")
            tried = sorted(near, key=lambda m: (m.right is None) != drops_guard)
            label = f"{file.name}:{node.lineno}:{node.col_offset}: {text}"
            yield label, (tree, position, change, rule), tried[:MATCHES]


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


def effect(mutant, matches):
    """Why the mutant does not count, or None if it changes a value."""
    if mutant is None:
        return "does not load, or has another pattern"
    runs = 0
    for match in matches:
        try:
            right = ANSWERED(mutant, match.bound, match.left)
            if right != match.right and (runs := runs + 1) <= RUNS:
                case = cases.Case(match.left, right, {})
                if first_failure(mutant, case, turn=1000 + runs, count=3):
                    return None
        except Declined:
            continue
        except Exception:
            return "raises an error, or gives another type"
    return "changes no value that was seen"


def outcome(mutant):
    proof = prove([mutant], PROVING_SECONDS)
    verdict = soundness.check(mutant, seconds=CHECKING_SECONDS)
    is_caught = verdict.failure or verdict.crash
    if not proof.holds:
        return "caught" if is_caught else "MISSED"
    # The reals have no overflow and no NaN, which is why the tests come before a proof.
    is_real = is_caught and proof.text.startswith("in the reals")
    return "caught, though true in the reals" if is_real else "PROVED"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="RULE", help="by default, all")
    names, counts, counted = parser.parse_args().names, Counter(), set()
    unshrunk = mock.patch.object(soundness, "_shrunk", lambda _, failure: failure)
    drawn = (
        m for r in rules.built_in() if r.name in (names or [r.name]) for m in mutants(r)
    )
    with tempfile.TemporaryDirectory() as folder, unshrunk:
        for i, (label, recipe, matches) in enumerate(drawn):
            if label not in counted:  # rules share their helpers
                mutant = loaded(*recipe, Path(folder, f"mutant{i}.py"))
                if not (found := effect(mutant, matches)):
                    counted.add(label)
                    print(
                        f"{(found := outcome(mutant))}: {mutant.name}, {label}",
                        flush=True,
                    )
                counts[found] += 1
    print(*(f"{n:5}  {name}" for name, n in counts.most_common()), sep="\n")
    return bool(counts["PROVED"] or counts["MISSED"] * 19 > counts["caught"])


if __name__ == "__main__":
    sys.exit(main())
