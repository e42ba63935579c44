"""What `compile` costs in time and memory, beside exporting to ONNX and opening that file.

Each way runs in a process of its own, with an empty cache. It needs Linux, for the memory.
"""

import argparse
import gc
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NAMES = ["distilbert", "smollm2_prefill"]
WIDE = "wide"


def wide():
    """DistilBERT with random weights, ten times as many."""
    import published
    import transformers as hf

    config = hf.DistilBertConfig(dim=2880, hidden_dim=11520, n_heads=45)
    net = hf.DistilBertForSequenceClassification(config)
    task = published.Task(net, lambda net, ids, mask: net(ids, mask).logits)
    return task, published.tokens(128, 100)


def resident(key):
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", status)[1])


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measured(name, way, folder):
    """The model has been loaded and called, and the way's package imported, beforehand."""
    import onnxruntime
    import published
    import torch

    import eqsat

    model, inputs = (published.MODELS | {WIDE: wide})[name]()
    for weight in model.parameters():  # a mapped file's pages count only once read
        weight.data.sum()
    with torch.no_grad():
        model(*inputs)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
    before, start, cpu = resident("VmRSS"), time.perf_counter(), cpu_seconds()
    if way == "eqsat":
        run = eqsat.compile(model, *inputs, measure=False)
    else:
        torch.onnx.export(model.eval(), inputs, folder / "m.onnx", verbose=False)
        run = onnxruntime.InferenceSession(folder / "m.onnx")
    seconds, cpu = time.perf_counter() - start, cpu_seconds() - cpu
    gc.collect()
    assert run
    return {
        "weights": sum(x.nbytes for x in model.parameters()),
        "seconds": seconds,
        "cpu": cpu,
        "peak": resident("VmHWM") - before,
        "kept": resident("VmRSS") - before,
    }


def in_a_process(name, way):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, name, "--way", way, "--folder", folder]
        environment = os.environ | {"EQSAT_CACHE": folder}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def row(name):
    ours, theirs = (in_a_process(name, way) for way in ("eqsat", "onnx"))
    size = ours["weights"]
    return [
        name,
        f"{size / 1e6:.0f}",
        *(f"{each['seconds']:.1f}" for each in (ours, theirs)),
        f"{ours['seconds'] / theirs['seconds']:.2f}",
        *(
            f"{each[key] / size:.2f}"
            for key in ("peak", "kept")
            for each in (ours, theirs)
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"or {WIDE!r}")
    parser.add_argument("--way", choices=["eqsat", "onnx"], help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.way:
        print(json.dumps(measured(*args.names, args.way, args.folder)))
        return
    heads = ["Model", "Weights, MB", "eqsat, s", "ONNX, s", "Ratio"]
    heads += [f"{way}, {key}" for key in ("peak", "kept") for way in ("eqsat", "ONNX")]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for name in args.names or NAMES:
        print(f"| {' | '.join(row(name))} |", flush=True)


if __name__ == "__main__":
    main()
