"""The exported models, and the ways to run one. Everything runs on one thread."""

import hashlib
import itertools
import os
import runpy
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import models
import numpy as np
import torch

import eqsat
from eqsat.targets.iree import backend as iree
from eqsat.targets.profile import host_name
from eqsat.tuning.timing import in_turn

NAMES = [
    "resnet18",
    "vgg11",
    "unet",
    "dcgan",
    "fsrcnn",
    "fpn_resize",
    "mobilenet_v2",
    "bert",
]
FOLDER = Path(__file__).parents[1] / "build" / "models"
CHANNELS_LAST = (
    "builtin.module(util.func(iree-preprocessing-convert-conv-to-channels-last))"
)
IREE_PIPELINES = {
    "tiling": iree.TILING,
    "im2col": (*iree.TILING, "--iree-global-opt-use-im2col-for-convs"),
    "channels-last": (f"--iree-preprocessing-pass-pipeline={CHANNELS_LAST}",),
}


def require_close(name, actual, expected):
    """Stop unless the results match PyTorch's to 2e-4 of its largest value."""
    for got, want in zip(actual, expected, strict=True):
        error = np.abs(np.asarray(got) - want).max() / np.abs(want).max()
        if not error <= 2e-4:
            raise SystemExit(f"{name}: the error is {error:.1e}")


def mlir_opt(text, *flags):
    command = ["mlir-opt-22", *flags]
    return subprocess.run(command, input=text, capture_output=True, check=True).stdout


class Model:
    def __init__(self, name, folder):
        self.name, self._folder = name, folder
        folder.mkdir(parents=True, exist_ok=True)
        if not all(self.path(dialect).exists() for dialect in models.DIALECTS):
            models.export(name, list(models.DIALECTS), folder)
        with np.load(folder / f"{name}.npz") as arrays:
            self.inputs = [arrays[key] for key in arrays if key.startswith("input")]
            self.outputs = [arrays[key] for key in arrays if key.startswith("output")]

    def path(self, dialect):
        return self._folder / f"{self.name}.{dialect}.mlir"

    def optimized(self, dialect, **options):
        """Validation is off, since PyTorch's values are the check here."""
        module = eqsat.load(self.path(dialect))
        return eqsat.optimize(module, validate=False, **options).module

    def compiled(self, jobs):
        """Each (text, flags) as the path of a binary. Compiling is slow, so they are kept."""

        def name(text, flags):
            facts = host_name(), version("iree-base-compiler"), iree.FLAGS, flags
            digest = hashlib.sha256(repr(facts).encode() + text).hexdigest()
            return self._folder / f"{self.name}.{digest[:16]}.vmfb"

        def compile_(path):
            text, flags = missing[path]
            source, draft = path.with_suffix(".mlir"), path.with_suffix(".draft")
            source.write_bytes(text)
            iree.compile_file(source, draft, flags)
            source.unlink()
            draft.replace(path)

        paths = [name(*job) for job in jobs]
        missing = {p: job for p, job in zip(paths, jobs, strict=True) if not p.exists()}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(compile_, missing))
        return paths

    def checked(self, call):
        results = call()
        require_close(
            self.name,
            results if isinstance(results, list | tuple) else [results],
            self.outputs,
        )
        return call

    def on_iree(self, binary):
        run = iree.BACKEND.load(binary, "main", 1)
        return self.checked(lambda: run(self.inputs))

    def on_numpy(self, module):
        with tempfile.TemporaryDirectory() as folder:
            module.lower(Path(folder, "model.py"))
            main = runpy.run_path(str(Path(folder, "model.py")))["main"]
        return self.checked(lambda: main(*self.inputs))

    def _torch(self):
        torch.manual_seed(0)
        return models.MODELS[self.name]()

    def on_torch(self):
        model, inputs = self._torch()
        return self.checked(torch.no_grad()(lambda: model(*inputs)))

    def on_onnx_runtime(self):
        import onnxruntime

        path = self._folder / f"{self.name}.onnx"
        if not path.exists():
            torch.onnx.export(*self._torch(), path, verbose=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        feed = {
            a.name: x for a, x in zip(session.get_inputs(), self.inputs, strict=True)
        }
        return self.checked(lambda: session.run(None, feed))

    def iree_baselines(self):
        """The three fastest of IREE's own pipelines on either export, by a first timing."""
        texts = {dialect: self._for_iree(dialect) for dialect in models.DIALECTS}
        keys = list(itertools.product(texts, IREE_PIPELINES))
        binaries = self.compiled([(texts[d], IREE_PIPELINES[p]) for d, p in keys])
        calls = dict(zip(keys, map(self.on_iree, binaries), strict=True))
        times = dict(zip(calls, in_turn(list(calls.values()), 0.5, 3), strict=True))
        return {key: calls[key] for key in sorted(times, key=times.get)[:3]}

    def _for_iree(self, dialect):
        """IREE reads TOSA only in the generic form, and without f64."""
        text = self.path(dialect).read_bytes()
        narrow = ["--tosa-narrow-f64-to-f32=aggressive-rewrite=1", "--canonicalize"]
        needed = dialect == "tosa" and b"xf64>" in text
        return mlir_opt(text, *narrow * needed, "--mlir-print-op-generic")
