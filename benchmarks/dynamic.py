"""Text models that are compiled once for any batch and length, beside ONNX Runtime."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from corpus import require_close
from huggingface_hub import hf_hub_download
from onnx_files import DOWNLOADS, runner
from page import table, write
from published import Task

import eqsat
from eqsat.targets.profile import host_name
from eqsat.tuning.timing import in_turn

SIZES = (1, 13), (1, 128), (1, 400), (8, 37)
_rng = np.random.default_rng(0)


def sentences(batch, length):
    """Token ids, their mask and their types. All but the first end in padding."""
    ids = _rng.integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, -3:] = 0
    return [ids, mask, np.zeros_like(ids)]


def from_onnx(name):
    path = hf_hub_download(*DOWNLOADS[name][0])
    fast = eqsat.compile(path, *sentences(2, 64), target="iree", threads=1)
    return fast, runner(path), 3


def from_torch(net, scratch, **options):
    """ONNX Runtime gets PyTorch's own export, with the same dynamic sizes."""

    def call(net, ids, mask):
        return net(input_ids=ids, attention_mask=mask, **options)[0]

    model = Task(net, call).eval()
    example = tuple(map(torch.from_numpy, sentences(2, 64)[:2]))
    axes = dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    shapes = {"inputs": (axes, axes)}
    path = scratch / "model.onnx"
    torch.onnx.export(model, example, path, dynamic_shapes=shapes, verbose=False)
    fast = eqsat.compile(model, *example, dynamic_shapes=shapes, threads=1)
    return fast, runner(path), 2


MODELS = {
    "minilm, its ONNX file": lambda _: from_onnx("minilm"),
    "minilm": lambda scratch: from_torch(
        hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), scratch
    ),
    "distilgpt2": lambda scratch: from_torch(
        hf.AutoModel.from_pretrained("distilbert/distilgpt2"), scratch, use_cache=False
    ),
}


def row(name, seconds, scratch):
    fast, rival, count = MODELS[name](scratch)
    print(name, fast, sep="\n", file=sys.stderr)
    found = {}
    for batch, length in SIZES:
        inputs = sentences(batch, length)[:count]
        require_close(name, [fast(*inputs)], rival(inputs))
        calls = [lambda x=inputs: rival(x), lambda x=inputs: fast(*x)]
        theirs, ours = in_turn(calls, seconds, 7)
        found[f"{batch} by {length}"] = theirs / ours
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL")
    parser.add_argument("--seconds", type=float, default=2, help="of each timing")
    parser.add_argument("--write", action="store_true", help="update docs/")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["EQSAT_CACHE"] = scratch
        rows = {n: row(n, args.seconds, Path(scratch)) for n in args.names or MODELS}
    print(text := f"On {host_name()}:\n\n{table(rows)}")
    if args.write:
        write("dynamic", text)


if __name__ == "__main__":
    main()
