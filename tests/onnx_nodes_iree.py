"""ONNX's own node tests, compiled for IREE and compared with ONNX Runtime.

A case counts if the runtime gets its expected values. Many cases of one opset make one
model, since a compilation has a high price of its own.
"""

import argparse
import collections
import enum
import itertools
import os
import sys
import warnings
from typing import Any, NamedTuple

import onnx
import onnx_nodes as nodes
from onnx import compose, helper

import eqsat
from eqsat.compare.graphs import takes_sizes
from eqsat.formats.graph.parts import foreign_nodes
from eqsat.ir.graph import Status
from eqsat.targets import find_target

BATCH = 32
Outcome = enum.IntEnum(
    "Outcome", "NOT_COUNTED LEFT_TO_THE_RUNTIME COMPILED_IN_PART COMPILED"
)


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    #: Inputs with the runtime's results. The first are the test's own.
    trials: list[tuple[list[Any], list[Any]]]
    outcome: Outcome


def _module(model):
    return eqsat.parse(model.SerializeToString(), "cases.onnx")


def _outcome(model, inputs):
    runtime, computes = _module(model)._document.runtime, find_target("iree").computes
    graph = runtime.recorded(computes, (), hopeful=True)
    if not takes_sizes(graph, inputs):
        return Outcome.LEFT_TO_THE_RUNTIME
    if not foreign_nodes(graph):
        return Outcome.COMPILED
    has_terms = any(node.status is Status.OPEN for node in graph.nodes)
    return Outcome.COMPILED_IN_PART if has_terms else Outcome.LEFT_TO_THE_RUNTIME


def _formed(case, model, inputs):
    try:
        _module(model)._document.runtime.require_numbers()
        expected = (run := nodes.on_the_runtime(model))(inputs)
        counts = nodes.as_expected(expected, case) and nodes.agree(
            run(inputs), expected
        )
    except Exception:  # each status of the runtime has a class of its own
        counts = False
    outcome = _outcome(model, inputs) if counts else Outcome.NOT_COUNTED
    if outcome < Outcome.COMPILED_IN_PART:
        return Case(case.name, model, [], outcome)
    trials = [(inputs, expected), *nodes.edge_trials(run, inputs)]
    return Case(case.name, model, trials, outcome)


def prepared(case, dynamic):
    """The form of which most is compiled. Many ops need constants for later inputs."""
    *fixed, open_ = nodes.variants(case)
    forms = []
    for form in [open_] if dynamic else fixed:
        forms.append(_formed(case, *form))
        if forms[-1].outcome in (Outcome.COMPILED, Outcome.NOT_COUNTED):
            break
    return max(forms, key=lambda form: form.outcome)


def _together(cases):
    graph = onnx.GraphProto(name="cases")
    for i, case in enumerate(cases):
        graph.MergeFrom(compose.add_prefix_graph(case.model.graph, f"{i}/"))
    opsets, version = (
        cases[0].model.opset_import,
        max(c.model.ir_version for c in cases),
    )
    return helper.make_model(graph, opset_imports=opsets, ir_version=version)


def _is_right(case, trial, got):
    inputs, expected = trial
    if [(x.dtype, x.shape) for x in got] != [(x.dtype, x.shape) for x in expected]:
        return False
    return nodes.near(got, expected) or (
        trial is not case.trials[0]
        and nodes.is_unsteady(nodes.on_the_runtime(case.model), inputs)
    )


def faults_of(cases):
    """What goes wrong with these cases of one opset, in words."""
    example = [x for case in cases for x in case.trials[0][0]]
    try:
        with warnings.catch_warnings(action="ignore"):
            fast = eqsat.compile(
                _module(_together(cases)),
                *example,
                target="iree",
                threads=1,
                measure=False,
            )
        yield from (f"{_named(cases)}: {fault}" for fault in fast._outcome.faults)
        for turn in range(max(len(case.trials) for case in cases)):
            trials = [case.trials[turn % len(case.trials)] for case in cases]
            # A call of `fast` itself would turn to the runtime where the program fails.
            found = iter(fast._run([x for inputs, _ in trials for x in inputs]))
            for case, trial in zip(cases, trials, strict=True):
                got = [*itertools.islice(found, len(trial[1]))]
                if not _is_right(case, trial, got):
                    yield f"{case.name}: it is wrong on {'edge' if turn else 'its own'} values"
    except eqsat.Error as error:
        if len(cases) == 1:
            yield f"{cases[0].name}: {error}"
        else:
            yield from faults_of(cases[: len(cases) // 2])
            yield from faults_of(cases[len(cases) // 2 :])


def _named(cases):
    return cases[0].name + (f" to {cases[-1].name}" if cases[1:] else "")


def batches(cases):
    by_opset = collections.defaultdict(list)
    for case in (case for case in cases if case.trials):
        by_opset[str(case.model.opset_import)].append(case)
    for alike in by_opset.values():
        yield from (alike[i : i + BATCH] for i in range(0, len(alike), BATCH))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="try the cases with one in their name")
    parser.add_argument("--dynamic", action="store_true", help="with dynamic sizes")
    args = parser.parse_args()
    os.environ["EQSAT_CACHE_GB"] = "0"
    chosen = (c for c in nodes.cases() if any(w in c.name for w in args.words or [""]))
    cases, faults = [prepared(case, args.dynamic) for case in chosen], 0
    print(dict(collections.Counter(case.outcome.name for case in cases)), flush=True)
    for batch in batches(cases):
        print(f"{len(batch)} cases, {_named(batch)}", flush=True)
        for fault in faults_of(batch):
            faults += 1
            print(f"FAILED {fault}", flush=True)
    print(f"{faults} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
