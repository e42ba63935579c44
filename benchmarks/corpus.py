"""The exported models, and the ways to run one."""

import functools
import hashlib
import itertools
import os
import re
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import models
import numpy as np
import published
import torch
import torch._inductor.config

import eqsat
from eqsat.formats.torch.mlir import mlir_of
from eqsat.formats.torch.tracing import Trace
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


def timed(calls, seconds):
    """The seconds of each call, by its key."""
    return dict(zip(calls, in_turn(list(calls.values()), seconds, 7), strict=True))


def mlir_opt(text, *flags):
    command = ["mlir-opt-22", *flags]
    return subprocess.run(command, input=text, capture_output=True, check=True).stdout


class Model:
    def __init__(self, name, folder):
        self.name, self._folder = name, folder
        folder.mkdir(parents=True, exist_ok=True)
        # torch-mlir cannot export the published models as TOSA.
        self.dialects = list(models.DIALECTS) if name in models.MODELS else ["linalg"]
        if not all(self.path(dialect).exists() for dialect in self.dialects):
            self._export()
        with np.load(folder / f"{name}.npz") as arrays:
            # PyTorch's memory is aligned, as a user's tensors are.
            self.inputs = [
                torch.tensor(arrays[key]).numpy()
                for key in arrays
                if key.startswith("input")
            ]
            self.outputs = [arrays[key] for key in arrays if key.startswith("output")]

    @functools.cached_property
    def source(self):
        """The PyTorch model and its inputs."""
        torch.manual_seed(0)
        return (models.MODELS | published.MODELS)[self.name]()

    def _export(self):
        if self.name in models.MODELS:
            models.export(self.name, self.dialects, self._folder)
            return
        model, inputs = self.source
        arrays = {f"input{i}": x.numpy() for i, x in enumerate(inputs)}
        output = model(*inputs).detach().numpy()
        np.savez(self._folder / f"{self.name}.npz", **arrays, output0=output)
        # IREE's own users come by way of torch-mlir, so that is the baseline.
        mlir_of(Trace(model, inputs, {}), "linalg").save(self.path("linalg"))

    def path(self, dialect):
        return self._folder / f"{self.name}.{dialect}.mlir"

    def optimized(self, dialect, **options):
        """Validation is off, since PyTorch's values are the check here."""
        module = eqsat.load(self.path(dialect))
        return eqsat.optimize(module, validate=False, **options).module

    def compiled(self, jobs):
        """Each (text, flags) as the path of a binary. Compiling is slow, so they are kept.

        The file is empty where IREE refuses the text.
        """

        def name(text, flags):
            facts = host_name(), version("iree-base-compiler"), iree.FLAGS, flags
            digest = hashlib.sha256(repr(facts).encode() + text).hexdigest()
            return self._folder / f"{self.name}.{digest[:16]}.vmfb"

        def compile_(path):
            text, flags = missing[path]
            source, draft = path.with_suffix(".mlir"), path.with_suffix(".draft")
            source.write_bytes(text)
            try:
                iree.compile_file(source, draft, flags)
            except eqsat.Error as error:
                print(f"{self.name}: {error}", file=sys.stderr)
                draft.write_bytes(b"")
            source.unlink()
            draft.replace(path)

        paths = [name(*job) for job in jobs]
        missing = {p: job for p, job in zip(paths, jobs, strict=True) if not p.exists()}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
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

    def on_iree(self, binary, threads=1):
        run = iree.BACKEND.load(binary, "main", threads)
        return self.checked(lambda: run(self.inputs))

    def on_numpy(self, module):
        with tempfile.TemporaryDirectory() as folder:
            module.lower(Path(folder, "model.py"))
            main = runpy.run_path(str(Path(folder, "model.py")))["main"]
        return self.checked(lambda: main(*self.inputs))

    def on_torch(self, backend=None):
        """Eagerly, or through a back end of `torch.compile` with frozen weights."""
        model, inputs = self.source
        if backend:
            torch.compiler.reset()
            model = torch.compile(model, backend=backend, options={"freezing": True})
        with torch._inductor.config.patch(freezing=True):
            return self.checked(torch.no_grad()(lambda: model(*inputs)))

    def onnx_file(self):
        path = self._folder / f"{self.name}.onnx"
        if not path.exists():
            model, inputs = self.source
            torch.onnx.export(model.eval(), inputs, path, verbose=False)
        return path

    def on_onnx_runtime(self, threads=1):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        # Its idle threads would spin into the next program's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(self.onnx_file(), options)
        feed = {
            a.name: x for a, x in zip(session.get_inputs(), self.inputs, strict=True)
        }
        return self.checked(lambda: session.run(None, feed))

    def iree_binaries(self):
        """What each of IREE's own pipelines makes of each export."""
        texts = {dialect: self._for_iree(dialect) for dialect in self.dialects}
        keys = [
            (dialect, pipeline)
            for dialect, pipeline in itertools.product(texts, IREE_PIPELINES)
            if pipeline != "im2col"
            or re.search(rb"(linalg|tosa)\.\w*conv", texts[dialect])
        ]
        binaries = self.compiled([(texts[d], IREE_PIPELINES[p]) for d, p in keys])
        return {
            key: path
            for key, path in zip(keys, binaries, strict=True)
            if path.stat().st_size
        }

    def iree_baselines(self, threads=1):
        """The two fastest of those, by a first timing."""
        calls = {k: self.on_iree(b, threads) for k, b in self.iree_binaries().items()}
        times = dict(zip(calls, in_turn(list(calls.values()), 0.3, 2), strict=True))
        best = sorted(times, key=times.get)[:2]
        return {key: calls[key] for key in best if times[key] < 1.3 * times[best[0]]}

    def _for_iree(self, dialect):
        """IREE reads TOSA only in the generic form, and without f64."""
        if self.name in published.MODELS:  # LLVM lacks some of torch-mlir's ops
            return b"".join(eqsat.load(self.path(dialect))._document.written(True))
        text = self.path(dialect).read_bytes()
        narrow = ["--tosa-narrow-f64-to-f32=aggressive-rewrite=1", "--canonicalize"]
        needed = dialect == "tosa" and b"xf64>" in text
        return mlir_opt(text, *narrow * needed, "--mlir-print-op-generic")
