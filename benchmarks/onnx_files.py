"""ONNX files before and after `eqsat opt`, beside onnxslim, all on ONNX Runtime."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

import models
import numpy as np
import onnxruntime
import onnxslim
import published
import torch
from corpus import FOLDER, NAMES, require_close
from huggingface_hub import hf_hub_download
from page import table, write

import eqsat
from eqsat.targets.profile import host_name
from eqsat.tuning.timing import in_turn

MODELS = published.MODELS | models.MODELS
_rng = np.random.default_rng(0)


def _sentences(batch, length):
    ids = _rng.integers(1000, 30000, (batch, length))
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def _phonemes(length):
    without_noise = np.array([0, 1, 0], np.float32)
    return [_rng.integers(1, 100, (1, length)), np.array([length]), without_noise]


#: Files as their publishers exported them, with inputs at several sizes. The first is timed.
DOWNLOADS = {
    "minilm": (
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        [_sentences(1, 128), _sentences(3, 7), _sentences(2, 1)],
    ),
    "piper": (
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        [_phonemes(30), _phonemes(3), _phonemes(77)],
    ),
}


def source(name, folder):
    """A model's file, and its sets of inputs."""
    if name in DOWNLOADS:
        place, inputs = DOWNLOADS[name]
        return Path(hf_hub_download(*place)), inputs
    torch.manual_seed(0)
    (model, inputs), path = MODELS[name](), folder / f"{name}.onnx"
    if not path.exists():
        torch.onnx.export(model.eval(), inputs, path, verbose=False)
    return path, [[x.numpy() for x in inputs]]


def runner(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [argument.name for argument in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def row(name, args, scratch):
    plain, inputs = source(name, args.models)
    paths = plain, scratch / "eqsat.onnx", scratch / "onnxslim.onnx"
    result = eqsat.optimize(eqsat.load(plain))
    print(name, result, sep="\n", file=sys.stderr)
    result.module.save(paths[1])
    with contextlib.redirect_stdout(sys.stderr):
        onnxslim.slim(str(plain), str(paths[2]))
    runs = [runner(path) for path in paths]
    for each in inputs:
        require_close(name, runs[1](each), runs[0](each))
    calls = [lambda run=run: run(inputs[0]) for run in runs]
    before, ours, slim = in_turn(calls, args.seconds, 9)
    sizes = (f"{eqsat.load(path)._document.size / 1e6:.1f}" for path in paths)
    return {
        "Plain, ms": f"{before * 1e3:.1f}",
        "eqsat": before / ours,
        "onnxslim": before / slim,
        **dict(zip(("Plain, MB", "eqsat, MB", "onnxslim, MB"), sizes, strict=True)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL")
    parser.add_argument("--models", type=Path, default=FOLDER, help="for ONNX exports")
    parser.add_argument(
        "--seconds", type=float, default=4, help="of timing, each model"
    )
    parser.add_argument(
        "--write", action="store_true", help="update docs/benchmarks.md"
    )
    args = parser.parse_args()
    args.models.mkdir(parents=True, exist_ok=True)
    groups = [args.names] if args.names else [NAMES, [*published.MODELS, *DOWNLOADS]]
    with tempfile.TemporaryDirectory() as scratch:
        tables = [
            table({n: row(n, args, Path(scratch)) for n in names}) for names in groups
        ]
    text = "\n\n".join([f"On {host_name()}:", *tables])
    print(text)
    if args.write:
        write("onnx", text)


if __name__ == "__main__":
    main()
