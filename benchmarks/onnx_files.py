"""ONNX files in f32, before and after `eqsat opt`, on ONNX Runtime."""

import functools
import sys
import tempfile
from pathlib import Path

import models
import published
import rivals
import torch
from page import arguments, publish, table

import eqsat

MODELS = models.MODELS | {"distilbert": published.distilbert}


def row(name, args, path):
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    given = eqsat.load(plain := rivals.exported(name, model, inputs))
    result = eqsat.optimize(given)
    print(name, result, sep="\n", file=sys.stderr)
    result.module.save(path)
    runs = {"plain": rivals.on_onnxruntime(plain), "eqsat": rivals.on_onnxruntime(path)}
    rivals.require_close(name, runs["eqsat"](*inputs), runs["plain"](*inputs))
    calls = {way: functools.partial(run, *inputs) for way, run in runs.items()}
    t = rivals.timed(calls, args.seconds)
    return {
        "Before, ms": f"{t['plain'] * 1e3:.1f}",
        "Speed-up": t["plain"] / t["eqsat"],
        "Size, of before": result.module._document.size / given._document.size,
    }


def main():
    args = arguments(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        rows = {n: row(n, args, Path(folder, "m.onnx")) for n in args.names or MODELS}
    publish(args, "onnx", table(rows))


if __name__ == "__main__":
    main()
