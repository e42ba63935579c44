"""Time each model with and without eqsat: all ways in turn, once values are checked."""

import argparse
import statistics
import sys
from pathlib import Path

import torch
from corpus import FOLDER, NAMES, Model
from models import DIALECTS
from page import DOCS, write
from threadpoolctl import threadpool_info, threadpool_limits

import eqsat
from eqsat.targets.iree.backend import TILING
from eqsat.targets.profile import host_name
from eqsat.tuning.timing import in_turn

#: eqsat's rules as a fixed pipeline, each pass taken wherever it matches.
PASSES = [
    "recognise-resize,reorder-passes,convolve-first,normalization",
    "layout",
    "layout",
    "slices,activations,recognise-transpose-conv",
    "subtract-as-add,divide-as-multiply,scaling",
    "transpose-conv-to-matmul",
    "winograd-f4x3,winograd-f2x5",
]


def greedy(model):
    module = eqsat.load(model.path("linalg"))
    for rules in PASSES:
        module = eqsat.optimize(module, apply=rules, validate=False).module
    return eqsat.optimize(
        module, target="iree", rules="fuse-transposes", validate=False
    ).module


def timed(calls, seconds):
    return dict(zip(calls, in_turn(list(calls.values()), seconds, 9), strict=True))


def on_iree(model, seconds):
    modules = {d: model.optimized(d, target="iree") for d in DIALECTS}
    modules["tuned"] = model.optimized("tosa", target="iree", tune=True)
    modules["greedy"] = greedy(model)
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
        "With `--tune`": t[best] / t["tuned"],
        "Fixed order": t[best] / t["greedy"],
    }


def on_numpy(model, seconds):
    calls = {d: model.on_numpy(model.optimized(d, target="numpy")) for d in DIALECTS}
    calls["tuned"] = model.on_numpy(model.optimized("tosa", target="numpy", tune=True))
    t = timed(
        calls | {"torch": model.on_torch(), "onnx": model.on_onnx_runtime()}, seconds
    )
    return {
        "PyTorch eager, ms": f"{t['torch'] * 1e3:.1f}",
        "ONNX Runtime, ms": f"{t['onnx'] * 1e3:.1f}",
        "eqsat from TOSA, ms": f"{t['tosa'] * 1e3:.1f}",
        "from Linalg, ms": f"{t['linalg'] * 1e3:.1f}",
        "Speed-up": t["torch"] / max(t["tosa"], t["linalg"]),
        "With `--tune`": t["torch"] / t["tuned"],
    }


def table(rows):
    columns = list(next(iter(rows.values())))
    mean = {
        c: statistics.geometric_mean(r[c] for r in rows.values())
        for c in columns
        if all(isinstance(r[c], float) for r in rows.values())
    }
    lines = [["Model", *columns], ["---"] * (1 + len(columns))]
    for name, row in (rows | {"geometric mean": mean}).items():
        cells = (row.get(column, "") for column in columns)
        lines.append(
            [name, *(f"{c:.2f}" if isinstance(c, float) else c for c in cells)]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(rows):
    """Each model's speed-up over IREE's best, as bars."""
    unit = 400 / max(1, *(row["Speed-up"] for row in rows.values()))
    height, parts = 24 * len(rows) + 36, []
    for i, (name, row) in enumerate(rows.items()):
        y, width = 30 + 24 * i, row["Speed-up"] * unit
        parts.append(
            f'<text x="104" y="{y + 13}" text-anchor="end">{name}</text>'
            f'<rect x="110" y="{y}" width="{width:.0f}" height="18" fill="#1769c2"/>'
            f'<text x="{115 + width:.0f}" y="{y + 13}">{row["Speed-up"]:.2f}x</text>'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="570" height="{height}" font-family="sans-serif" font-size="13">'
        f'<rect width="570" height="{height}" fill="#fff"/>'
        f'<text x="10" y="17">Speed-up over IREE\'s best, one thread, {host_name()}</text>\n'
        + "\n".join(parts)
        + f'<path d="M{110 + unit:.0f} 26V{height - 6}" stroke="#e08a00" stroke-dasharray="3"/></svg>\n'
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="MODEL")
    parser.add_argument(
        "--models", type=Path, default=FOLDER, help="where exports are kept"
    )
    parser.add_argument("--only", choices=["iree", "numpy"])
    parser.add_argument(
        "--seconds", type=float, default=8, help="of timing, for each model"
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
            if section == "iree":
                (DOCS / "speedup.svg").write_text(chart(rows))


if __name__ == "__main__":
    main()
