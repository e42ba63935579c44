"""What `compile` costs in time and memory, beside exporting to ONNX and opening that file.

Each way runs in a process of its own, with no cached program. It needs Linux, for the memory.
"""

import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from page import arguments, publish, table

WIDE = "wide"
NAMES = ["distilbert", "smollm2_prefill", WIDE]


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
    before, start = resident("VmRSS"), time.perf_counter()
    if way == "eqsat":
        run = eqsat.compile(model, *inputs, measure=False)
    else:
        torch.onnx.export(model.eval(), inputs, folder / "m.onnx", verbose=False)
        run = onnxruntime.InferenceSession(folder / "m.onnx")
    seconds = time.perf_counter() - start
    gc.collect()
    assert run
    return {
        "weights": sum(x.nbytes for x in model.parameters()),
        "seconds": seconds,
        "peak": resident("VmHWM") - before,
        "kept": resident("VmRSS") - before,
    }


def in_a_process(name, way):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--way", way, name, folder]
        environment = os.environ | {"EQSAT_CACHE_GB": "0"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def row(name):
    ours, theirs = (in_a_process(name, way) for way in ("eqsat", "onnx"))
    size = ours["weights"]
    return {
        "Weights, MB": f"{size / 1e6:.0f}",
        "eqsat, s": f"{ours['seconds']:.1f}",
        "ONNX, s": f"{theirs['seconds']:.1f}",
        "Ratio": ours["seconds"] / theirs["seconds"],
        "Added to the peak, in weights": ours["peak"] / size,
        "Kept, in weights": ours["kept"] / size,
    }


def main():
    if sys.argv[1:2] == ["--way"]:
        way, name, folder = sys.argv[2:]
        print(json.dumps(measured(name, way, Path(folder))))
        return
    args = arguments(__doc__)
    publish(args, "compiling", table({n: row(n) for n in args.names or NAMES}))


if __name__ == "__main__":
    main()
