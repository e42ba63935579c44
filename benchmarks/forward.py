"""One call of each model in f32, beside ONNX Runtime and OpenVINO."""

import functools
import sys
import tempfile

import models
import published
import rivals
import torch
from page import arguments, publish, table

import eqsat

GROUPS = (
    published.MODELS,
    published.UNTUNED,
    models.MODELS,
)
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


def in_fixed_order(model, inputs):
    """The passes, and then the same kernels."""
    module = eqsat.from_torch(model, *inputs)
    for rules in PASSES:
        module = eqsat.optimize(module, apply=rules, validate=False).module
    options = {"threads": 1, "measure": False, "validate": False}
    return eqsat.compile(module, *inputs, rules="fuse-transposes", **options)


def raced(name, ways, inputs, expected, seconds):
    calls = {way: functools.partial(run, *inputs) for way, run in ways.items()}
    for way, call in calls.items():
        rivals.require_close(f"{name} on {way}", [call()[0]], [expected[0]])
    return rivals.timed(calls, seconds)


def row(name, build, args):
    torch.manual_seed(0)
    model, inputs = build()
    with torch.no_grad():
        expected = model(*inputs)
    path = rivals.exported(name, model, inputs)
    fast = eqsat.compile(model, *inputs, threads=1, measure=False)
    print(name, fast, sep="\n", file=sys.stderr)
    ways = {"eqsat": fast} | rivals.in_f32(path)
    if args.fixed_order:
        ways["fixed"] = in_fixed_order(model, inputs)
    one = raced(name, ways, inputs, expected, args.seconds)
    with tempfile.TemporaryDirectory() as folder:
        fast.save(folder)
        ways = {"eqsat": eqsat.load_compiled(folder, threads=2)} | rivals.in_f32(
            path, 2
        )
        two = raced(name, ways, inputs, expected, args.seconds)

    def lead(t):
        return min(t["ONNX Runtime"], t["OpenVINO"]) / t["eqsat"]

    found = {f"{way}, ms": f"{t * 1e3:.1f}" for way, t in one.items() if way != "fixed"}
    found |= {"Over the faster": lead(one), "On two threads": lead(two)}
    found["Estimated over measured"] = fast.result.cost_after / one["eqsat"]
    if args.fixed_order:
        found["Over a fixed order"] = one["fixed"] / one["eqsat"]
    print(name, found, file=sys.stderr, flush=True)
    return found


def main():
    args = arguments(__doc__, {"--fixed-order": "also time the rules as a pipeline"})
    groups = (
        {
            n: row(n, build, args)
            for n, build in each.items()
            if n in (args.names or each)
        }
        for each in GROUPS
    )
    publish(args, "forward", *(table(rows) for rows in groups if rows))


if __name__ == "__main__":
    main()
