"""How much of a compiled program's time goes into matmuls, and how fast those run."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from eqsat.extract.work import count, multiplications
from eqsat.ir.walks import postorder
from eqsat.ops import products
from eqsat.targets.iree import ops as own
from eqsat.tuning.timing import in_turn

_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_CALLS = 5
_PRODUCT = """
    <ir_version: 8, opset_import: ["" : 17]>
    product (float[512, 512] a) => (float[512, 512] y) { y = MatMul (a, b) }"""


def peak_rate():
    """The most multiplications a second on square matrices of f32, in one thread.

    NumPy's BLAS alone will not do: on some CPUs it uses half of each vector.
    """
    a, b, out = np.random.default_rng(0).random((3, 512, 512), np.float32)
    model = onnx.parser.parse_model(_PRODUCT)
    model.graph.initializer.append(onnx.numpy_helper.from_array(b, "b"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    calls = [lambda: np.matmul(a, b, out), lambda: session.run(None, {"a": a})]
    return 512**3 / min(in_turn(calls, 2, summary=lambda t: t.min(axis=1)))


def _multiplications(term):
    if term.op in (products.matmul, products.conv):
        return multiplications(term)
    if term.op in (*own.ATTENTIONS, own.dot_rows):
        return count(term) * term.args[0].shape[-1]
    return 0


def matmul_share(result, binary, inputs, scratch):
    """That share by IREE's own profile, and the multiplications a second within it."""
    for i, x in enumerate(inputs):
        np.save(scratch / f"input{i}.npy", x)
    command = [
        Path(sys.executable).with_name("iree-benchmark-module"),
        *("--device=local-sync", "--device_allocator=caching", "--function=main"),
        *(f"--module={binary}", f"--benchmark_min_time={_CALLS}x"),
        *(f"--input=@{scratch}/input{i}.npy" for i in range(len(inputs))),
        "--print_device_statistics=true",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    line = r"host_execute (\w+) +count=\d+ total=([\d.]+) (\w+)"
    times = {
        name: float(total) * _SECONDS[unit] / _CALLS
        for name, total, unit in re.findall(line, done.stdout + done.stderr)
    }
    inside = sum(t for name, t in times.items() if re.search("matmul|attention", name))
    roots = result._chosen["main"].roots
    work = sum(map(_multiplications, postorder(roots, constants=False)))
    return inside / sum(times.values()), work / inside
