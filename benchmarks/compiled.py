"""Each model through `eqsat.compile`, beside IREE's best, ONNX Runtime and PyTorch."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import published
import torch
from breakdown import matmul_share, peak_rate
from corpus import FOLDER, NAMES, Model, timed
from page import DOCS, chart, table, write
from threadpoolctl import threadpool_limits

import eqsat
from eqsat.targets import find_target
from eqsat.targets.iree.backend import TILING
from eqsat.targets.profile import host_name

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


def in_fixed_order(model):
    """The passes, and then the same dispatches that `compile` writes."""
    module = eqsat.load(model.path("linalg"))
    for rules in PASSES:
        module = eqsat.optimize(module, apply=rules, validate=False).module
    target = find_target("cpu")
    last = eqsat.optimize(
        module, target=target, rules="fuse-transposes", validate=False
    )
    text = b"".join(target.written(module._document, last._chosen).written(True))
    return model.on_iree(*model.compiled([(text, TILING)]))


def raced(model, threads, seconds, **ours):
    """The seconds of each way, and eqsat's speed-up over each rival."""
    torch.set_num_threads(threads)
    baselines = model.iree_baselines(threads)
    rivals = {
        "ONNX Runtime": model.on_onnx_runtime(threads),
        "PyTorch eager": model.on_torch(),
        "Inductor": model.on_torch("inductor"),
    }
    t = timed(baselines | rivals | ours, seconds)
    t["IREE's best"] = min(t[key] for key in baselines)
    ratios = {f"Over {way}": t[way] / t["eqsat"] for way in ("IREE's best", *rivals)}
    return t, {"eqsat, ms": f"{t['eqsat'] * 1e3:.1f}", **ratios}


def rows_of(model, seconds, scratch):
    """The model's row in each table."""
    module, inputs = model.source
    start = time.perf_counter()
    fast = eqsat.compile(module, *inputs, threads=1)
    compiling = time.perf_counter() - start
    print(model.name, fast, sep="\n", file=sys.stderr)
    fast.save(binary := scratch / "model.vmfb")
    call = model.checked(lambda: fast(*inputs))
    t, one = raced(model, 1, seconds, eqsat=call)
    # Both are called bare, as only one of them could take tensors and check them.
    orders = {"fixed": in_fixed_order(model), "searched": model.on_iree(binary)}
    bare = timed(orders, seconds / 2)
    _, two = raced(model, 2, seconds, eqsat=model.on_iree(binary, 2))
    share, rate = matmul_share(fast.result, binary, model.inputs, scratch)
    parts = {
        "Time in matmuls": f"{share:.0%}",
        "Their rate, of the peak": f"{rate / peak_rate():.0%}",
        "Estimated over measured": fast.result.cost_after / t["eqsat"],
        "Over a fixed order": bare["fixed"] / bare["searched"],
        "Compiling, s": f"{compiling:.0f}",
    }
    print(one, two, parts, sep="\n", file=sys.stderr, flush=True)
    return {"one thread": one, "two threads": two, "breakdown": parts}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL")
    parser.add_argument("--models", type=Path, default=FOLDER, help="for exports")
    parser.add_argument("--seconds", type=float, default=3, help="of each timing")
    parser.add_argument("--write", action="store_true", help="update docs/")
    args = parser.parse_args()
    groups = [args.names] if args.names else [[*published.MODELS], NAMES]
    threadpool_limits(1, "blas")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["EQSAT_CACHE"] = scratch  # so that every model is compiled and timed
        found = {
            name: rows_of(Model(name, args.models), args.seconds, Path(scratch))
            for names in groups
            for name in names
        }
    for section in next(iter(found.values())):
        tables = (table({n: found[n][section] for n in names}) for names in groups)
        text = "\n\n".join([f"On {host_name()}:", *tables])
        print(section, text, sep="\n")
        if args.write:
            write(section, text)
    if args.write:
        rows = {name: each["one thread"] for name, each in found.items()}
        title = f"Speed-up of eqsat.compile on one thread, {host_name()}"
        bars = chart(title, rows, ["Over ONNX Runtime", "Over IREE's best"])
        (DOCS / "speedup.svg").write_text(bars)


if __name__ == "__main__":
    main()
