"""The time of each dispatch of a compiled program, by IREE's own profiler."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from eqsat import scratch
from eqsat.ir.types import Array
from eqsat.loader.running import SCOPE
from eqsat.targets.backend import Profile
from eqsat.targets.iree.runtime import WEIGHTS

_CALLS = 10
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_LINE = re.compile(r"host_execute (\S+) +count=(\d+) total=([\d.]+) (\w+)")


def _spelled(x: Array, path: Path) -> str:
    path.write_bytes(x.tobytes())
    kind = {"b": "i", "u": "i"}.get(x.dtype.kind, x.dtype.kind)
    element = "i1" if x.dtype == bool else f"{kind}{8 * x.itemsize}"
    element = "bf16" if x.dtype.name == "bfloat16" else element
    return f"--input={'x'.join([*map(str, x.shape), element])}=@{path}"


def profile(path: Path, function: str, inputs: Sequence[Array]) -> Profile:
    """It is empty where IREE's tool cannot run the program."""
    from iree.runtime.benchmark import benchmark_exe

    command = [
        benchmark_exe(),
        *("--device=local-sync", "--device_allocator=caching"),
        *(f"--module={path}", f"--function={function}"),
        *(f"--benchmark_min_time={_CALLS}x", "--print_device_statistics=true"),
        *(_spelled(x, path.with_name(f"input{i}.bin")) for i, x in enumerate(inputs)),
    ]
    if (weights := path.with_suffix(WEIGHTS)).exists():
        command += [f"--parameters={SCOPE}={weights}", "--parameter_mode=preload"]
    status, errors = scratch.run(command, path.parent)
    return {
        name: (int(count) // _CALLS, float(total) * _SECONDS[unit] / _CALLS)
        for name, count, total, unit in ([] if status else _LINE.findall(errors))
        if int(count) >= _CALLS  # the others ran once, as the program was loaded
    }
