"""What `eqsat opt` writes for the `iree` and `numpy` targets, beside their rivals."""

import argparse
import sys
from pathlib import Path

import torch
from corpus import FOLDER, NAMES, Model, timed
from models import DIALECTS
from page import table, write
from threadpoolctl import threadpool_info, threadpool_limits

from eqsat.targets.iree.backend import TILING
from eqsat.targets.profile import host_name


def on_iree(model, seconds):
    modules = {d: model.optimized(d, target="iree") for d in DIALECTS}
    binaries = model.compiled([(str(m).encode(), TILING) for m in modules.values()])
    baselines = model.iree_baselines()
    t = timed(
        baselines | dict(zip(modules, map(model.on_iree, binaries), strict=True)),
        seconds,
    )
    best, worse = min(baselines, key=t.get), max(t["tosa"], t["linalg"])
    return {
        "IREE's best, ms": f"{t[best] * 1e3:.1f} ({', '.join(best)})",
        "eqsat from TOSA, ms": f"{t['tosa'] * 1e3:.1f}",
        "from Linalg, ms": f"{t['linalg'] * 1e3:.1f}",
        "Speed-up": t[best] / worse,
    }


def on_numpy(model, seconds):
    calls = {d: model.on_numpy(model.optimized(d, target="numpy")) for d in DIALECTS}
    t = timed(
        calls | {"torch": model.on_torch(), "onnx": model.on_onnx_runtime()}, seconds
    )
    return {
        "PyTorch eager, ms": f"{t['torch'] * 1e3:.1f}",
        "ONNX Runtime, ms": f"{t['onnx'] * 1e3:.1f}",
        "eqsat from TOSA, ms": f"{t['tosa'] * 1e3:.1f}",
        "from Linalg, ms": f"{t['linalg'] * 1e3:.1f}",
        "Speed-up": t["torch"] / max(t["tosa"], t["linalg"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="MODEL")
    parser.add_argument(
        "--models", type=Path, default=FOLDER, help="where exports are kept"
    )
    parser.add_argument("--only", choices=["iree", "numpy"])
    parser.add_argument(
        "--seconds", type=float, default=4, help="of timing, for each model"
    )
    parser.add_argument(
        "--write", action="store_true", help="update docs/benchmarks.md"
    )
    args = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    blas = next(
        f"{i['internal_api']} with its {i.get('architecture')} kernels"
        for i in threadpool_info()
        if i["user_api"] == "blas"
    )
    for section, measure in {"iree": on_iree, "numpy": on_numpy}.items():
        if args.only not in (None, section):
            continue
        rows = {}
        for name in args.names:
            rows[name] = measure(Model(name, args.models), args.seconds)
            print(name, rows[name], file=sys.stderr)
        text = f"On {host_name()}{f'; NumPy on {blas}' * (section == 'numpy')}:\n\n{table(rows)}"
        print(text, flush=True)
        if args.write:
            write(section, text)


if __name__ == "__main__":
    main()
