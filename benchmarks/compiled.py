"""Published models through `eqsat.compile`, beside PyTorch eager and ONNX Runtime."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import models
import onnxruntime
import published
import torch
from corpus import FOLDER, require_close
from page import write
from speed import table

import eqsat
from eqsat.targets.profile import host_name
from eqsat.tuning.timing import in_turn

MODELS = published.MODELS | models.MODELS


def on_onnx_runtime(model, inputs, path, threads):
    if not path.exists():
        torch.onnx.export(model.eval(), inputs, path, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    # Its idle threads would spin into the next program's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    names = [argument.name for argument in session.get_inputs()]
    feed = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def row(name, args):
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    start = time.perf_counter()
    fast = eqsat.compile(model, *inputs, threads=args.threads)
    seconds = time.perf_counter() - start
    print(name, fast, sep="\n", file=sys.stderr)
    calls = {
        "PyTorch eager": torch.no_grad()(lambda: model(*inputs)),
        "ONNX Runtime": on_onnx_runtime(
            model, inputs, args.models / f"{name}.onnx", args.threads
        ),
        "eqsat": lambda: fast(*inputs),
    }
    for call in calls.values():
        require_close(name, [call()], [calls["PyTorch eager"]().numpy()])
    t = dict(zip(calls, in_turn(list(calls.values()), args.seconds, 9), strict=True))
    return {
        **{f"{way}, ms": f"{taken * 1e3:.1f}" for way, taken in t.items()},
        "Over plain IREE": fast.speedup,
        "Over PyTorch": t["PyTorch eager"] / t["eqsat"],
        "Over ONNX Runtime": t["ONNX Runtime"] / t["eqsat"],
        "Compiling, s": f"{seconds:.0f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=published.MODELS, metavar="MODEL")
    parser.add_argument("--models", type=Path, default=FOLDER, help="for ONNX exports")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--seconds", type=float, default=4, help="of timing, each model"
    )
    parser.add_argument(
        "--write", action="store_true", help="update docs/benchmarks.md"
    )
    args = parser.parse_args()
    args.models.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(args.threads)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EQSAT_CACHE"] = cache  # so that every model is compiled and timed
        rows = {name: row(name, args) for name in args.names}
    text = f"On {host_name()}:\n\n{table(rows)}"
    print(text)
    if args.write:
        write("published", text)


if __name__ == "__main__":
    main()
