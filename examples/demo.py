"""Optimize the example network, and time it in NumPy before and after."""

import runpy
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import eqsat

module = eqsat.load(Path(__file__).with_name("network.mlir"))
result = eqsat.optimize(module, target="numpy")
print(result)
for rewrite in result.rewrites:
    if rewrite.op == "tosa.conv2d":
        lost = ", ".join(a.rule for a in rewrite.alternatives)
        print(f"  {Path(rewrite.location).name}: {rewrite.rules[-1]} beat {lost}")

with tempfile.TemporaryDirectory() as folder:
    functions = []
    for each in (module, result.module):
        each.lower(Path(folder, "model.py"))
        functions.append(runpy.run_path(str(Path(folder, "model.py")))["main"])

x = np.random.default_rng(0).standard_normal((1, 64, 56, 56), np.float32)
times = [[], []]
with threadpool_limits(1):
    for _ in range(30):
        for function, taken in zip(functions, times, strict=True):
            start = time.perf_counter()
            function(x)
            taken.append(time.perf_counter() - start)
before, after = map(statistics.median, times)
print(
    f"measured in NumPy, on one thread: {before * 1e3:.1f} ms -> {after * 1e3:.1f} ms"
)
print(f"speed-up: {before / after:.2f}x")
