"""The differential fuzzer.

Each program runs on the TOSA reference model if it is all TOSA, and otherwise on LLVM.
Its optimized form must give the same there, or with --iree on IREE. There every other
program is written as `compile` writes it, with eqsat's own dispatches.
"""

import argparse
import contextlib
import gc
import itertools
import random
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
from fuzzing import runners
from fuzzing.members import fired
from fuzzing.programs import programs
from fuzzing.trial import Trial

from eqsat import rules

BATCH = 16
TARGETS = ["portable", "portable", "linalg", "numpy", "iree"]


@contextlib.contextmanager
def _patience(seconds=60):
    """Make a hang a fault like any other. It counts the CPU's time, and not the clock's."""

    def give_up(*_):
        raise TimeoutError(f"still at work after {seconds} s")

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def _judged(trials, iree):
    """Each trial, the oracle that ran its input, and its faults."""
    before, after = ([(t.texts[i], t.program.inputs) for t in trials] for i in (0, 1))
    outcomes = runners.on_oracles(before if iree else before + after)
    outcomes += iree([(t.for_iree, t.program.inputs) for t in trials]) if iree else []
    tosa = [t for t in trials if all("tosa." in text for text in t.texts)]
    valid = iter(runners.valid_tosa([text for t in tosa for text in t.texts]))
    invalid = [
        t for t, was, stays in zip(tosa, valid, valid, strict=True) if was > stays
    ]
    for trial, first, second in zip(
        trials, outcomes, outcomes[len(trials) :], strict=False
    ):
        ran = [name for name, found in first.items() if isinstance(found, list)]
        faults = ["the output is not valid TOSA"] * (trial in invalid)
        yield (
            trial,
            ran[0] if ran else "eqsat alone",
            faults + trial.judge(first, second),
        )


def fuzz(count, seed, report=print, iree=None, only=()):
    """Give the faults, and counts of programs by kind, by oracle and by rule that fired."""
    rng, counts, faults = random.Random(seed), Counter(), []

    def fail(trial, problems):
        if problems:
            where = f"seed {seed}, program {trial.number} ({trial.program.kind})"
            where += ", in dispatches" * trial.dispatches
            faults.append(f"{where}, {trial.options}: {problems[0]}")
            report(faults[-1], trial)

    suited = (p for p in programs(seed, only) if not iree or runners.suits_iree(p.text))
    drawn = enumerate(itertools.islice(suited, count))
    while batch := list(itertools.islice(drawn, BATCH)):
        trials = []
        for number, program in batch:
            options = {
                "target": rng.choice(["iree"] if iree else TARGETS),
                "numerics": rng.choice(["relaxed"] * 3 + ["exact"]),
            }
            trial = Trial(number, program, options, bool(iree and number % 2))
            try:
                with _patience():
                    fail(trial, trial.optimize())
            except Exception:
                fail(trial, [traceback.format_exc(limit=-3)])
                continue
            trials.append(trial)
            counts.update(f"rule {name}" for name in fired(trial.result))
        for trial, oracle, problems in _judged(trials, iree):
            counts[f"{trial.program.dialect} on {oracle}"] += 1
            counts[f"kind {trial.program.kind}"] += 1
            fail(trial, problems)
        if (done := batch[-1][0] + 1) % (10 * BATCH) == 0:
            print(f"{done} programs so far", flush=True)
    return faults, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument(
        "--iree",
        nargs="?",
        const="host",
        metavar="CPU",
        help="optimize for IREE, and run the output there",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=(),
        metavar="KIND",
        help="draw only these kinds of program",
    )
    given = parser.parse_args()
    folder = Path("build", "fuzz")

    def save(fault, trial):
        stem = folder / f"{given.seed}-{trial.number}"
        folder.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".mlir").write_text(trial.program.text)
        np.savez(stem, **{f"input{i}": x for i, x in enumerate(trial.program.inputs)})
        print(fault[:600], flush=True)

    gc.set_threshold(100_000)
    iree = given.iree and runners.Iree(given.iree)
    faults, counts = fuzz(given.count, given.seed, save, iree, given.only)
    print(*(f"{n:6}  {name}" for name, n in sorted(counts.items())), sep="\n")
    print(f"{len(faults)} faults, saved under {folder}")
    silent = [
        r.name
        for r in rules.built_in()
        if not (r.approximate or counts[f"rule {r.name}"])
        and rules.owners()[r] in (None, *TARGETS)
    ]
    # A run for one back end or a few kinds cannot reach every rule.
    if silent := not (iree or given.only) and silent:
        print(f"rules that never fired: {sorted(silent)}")
    return bool(faults or silent)


if __name__ == "__main__":
    sys.exit(main())
