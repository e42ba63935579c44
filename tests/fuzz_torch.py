"""Compiles PyTorch's own samples of each operator, and compares with eager on edge values.

Each finding is appended to a file under build/fuzz, so a run that was stopped goes on.
"""

import argparse
import dataclasses
import json
import logging
import multiprocessing
import os
import random
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from queue import SimpleQueue

import torch
from sweeping.cases import core_aten, operators
from sweeping.trial import Finding, tried

FOLDER = Path(__file__).parents[1] / "build" / "fuzz"


def finding_for(name, dynamic):
    os.environ["EQSAT_CACHE_GB"] = "0"
    torch.set_num_threads(1)
    logging.disable()
    warnings.simplefilter("ignore")
    cases = operators()[name]()
    if dynamic:
        cases = [case for case in cases if case.dtype is torch.float32][:2]
    start = time.monotonic()
    try:
        found = tried(cases, dynamic)
    except Exception as error:
        found = Finding(wrong=[f"crashed: {error!r}"[:500]])
    return vars(found) | {"seconds": round(time.monotonic() - start, 1)}


def swept(names, dynamic, jobs, log):
    """Each operator runs in a worker, which a crash ends and no more."""
    spawn, idle = multiprocessing.get_context("spawn"), SimpleQueue()
    for _ in range(jobs):
        idle.put(ProcessPoolExecutor(1, spawn))

    def one(name):
        worker = idle.get()
        try:
            found = worker.submit(finding_for, name, dynamic).result()
        except BrokenProcessPool:
            found = dataclasses.asdict(Finding(wrong=["crashed"])) | {"counts": {}}
            worker = ProcessPoolExecutor(1, spawn)
        idle.put(worker)
        with log.open("a") as file:
            print(json.dumps({"name": name, **found}, default=sorted), file=file)
        for fault in found["wrong"] + found["retreats"]:
            print(f"{name}: {fault}", flush=True)

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(one, names))


def read(log):
    lines = log.read_text().splitlines() if log.exists() else []
    return {found["name"]: found for found in map(json.loads, lines)}


def verdict(found):
    counts = found["counts"]
    if found["wrong"]:
        return "wrong"
    if counts.get("refused") or not counts:
        return "refused" if counts else "without a case"
    return "compiled" if found["is_usually_compiled"] else "fallen back"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="OPERATOR", help="try these anew")
    parser.add_argument(
        "--dynamic", action="store_true", help="f32, with dynamic sizes"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    log = FOLDER / f"torch{'-dynamic' * args.dynamic}.jsonl"
    names = args.names or [name for name in operators() if name not in read(log)]
    random.Random(0).shuffle(names)  # so that a short run shows all kinds
    swept(names, args.dynamic, args.jobs, log)
    findings = [read(log)[name] for name in args.names] or read(log).values()
    by_operator = Counter(map(verdict, findings))
    print("operators:", dict(by_operator))
    print("cases:", dict(sum((Counter(x["counts"]) for x in findings), Counter())))
    print(
        "with an op or a rule left out on the back end:",
        sum(bool(x["retreats"]) for x in findings),
    )
    unseen = core_aten().difference(*(found["aten"] for found in findings))
    if unseen and not (args.names or args.dynamic):
        sys.exit(f"no case has these ops of Core ATen: {', '.join(sorted(unseen))}")
    sys.exit(bool(by_operator["wrong"]))


if __name__ == "__main__":
    main()
