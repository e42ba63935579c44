"""Trained models within a budget of error, beside the rivals' f32 and int8."""

import functools
import sys

import numpy as np
import rivals
import torch
import trained
from page import DOCS, arguments, chart, publish, table

import eqsat
from eqsat.targets.profile import host_name

BUDGETS = 0.005, 0.03
PLAIN, FILE = "without exact rules", "ONNX file"


def ways_of(name, model, samples, args):
    """Each as (maker, recipe), with its call."""
    path = rivals.exported(f"trained-{name}", model, samples[0])
    ways = {(maker, "f32"): run for maker, run in rivals.in_f32(path).items()}
    ways["OpenVINO", "default"] = rivals.on_openvino(path)
    ways["OpenVINO", "int8"] = rivals.on_openvino(rivals.openvino_int8(path, samples))
    ways["ONNX Runtime", "int8"] = rivals.on_onnxruntime(rivals.onnxruntime_int8(path))

    def compiled(**options):
        fast = eqsat.compile(model, *samples[0], threads=1, measure=False, **options)
        print(name, fast, sep="\n", file=sys.stderr, flush=True)
        return lambda *inputs: [fast(*inputs)]

    ways["eqsat", "f32"] = compiled()
    for budget in BUDGETS:
        ways["eqsat", budget] = compiled(max_error=budget, samples=samples)
    options = {"max_error": BUDGETS[-1], "samples": samples}
    ways[PLAIN, BUDGETS[-1]] = compiled(rules="-outliers", **options)
    if args.onnx:
        result = eqsat.optimize(eqsat.load(path), **options)
        print(name, result, sep="\n", file=sys.stderr, flush=True)
        result.module.save(narrow := path.with_suffix(".eqsat.onnx"))
        ways[FILE, BUDGETS[-1]] = rivals.on_onnxruntime(narrow)
    return ways


def measured(name, args):
    """The error and the seconds of each way, on samples that chose nothing."""
    model, samples = trained.MODELS[name]()
    ways = ways_of(name, model, samples[: trained.CALIBRATION], args)
    fresh = samples[trained.CALIBRATION :]
    with torch.no_grad():
        wanted = np.stack([model(*sample) for sample in fresh])
    errors = {
        way: rivals.error(
            np.stack([np.asarray(run(*x)[0]).copy() for x in fresh]), wanted
        )
        for way, run in ways.items()
    }
    calls = {way: functools.partial(run, *fresh[0]) for way, run in ways.items()}
    found = {w: (errors[w], t) for w, t in rivals.timed(calls, args.seconds).items()}
    print(name, found, file=sys.stderr, flush=True)
    return found


def _cell(error, seconds):
    return f"{seconds * 1e3:.0f}" + (f", {error:.2%}" if error > 1e-4 else "")


def times(found):
    shown = (way for way in found if way[0] not in (PLAIN, FILE))
    return {
        f"{maker} {recipe}": _cell(*found[maker, recipe]) for maker, recipe in shown
    }


def leads(found):
    others = [x for way, x in found.items() if way[0] in ("ONNX Runtime", "OpenVINO")]

    def lead(budget, allowed):
        return min(t for e, t in others if e <= allowed) / found["eqsat", budget][1]

    last = BUDGETS[-1]
    row = {f"At {budget}": lead(budget, budget) for budget in BUDGETS}
    row[f"At {last}, over any error"] = lead(last, np.inf)
    row["From the exact rules"] = found[PLAIN, last][1] / found["eqsat", last][1]
    if own := found.get((FILE, last)):
        row["ONNX file's error"] = f"{own[0]:.2%}"
        row["Its speed, of int8's"] = found["ONNX Runtime", "int8"][1] / own[1]
    return row


def points(found):
    """For each maker: its errors, and its speeds over ONNX Runtime's f32."""
    unit, makers = found["ONNX Runtime", "f32"][1], {}
    for (maker, _), (error, seconds) in found.items():
        if maker not in (PLAIN, FILE):
            makers.setdefault(maker, []).append((error, unit / seconds))
    return makers


def main():
    args = arguments(__doc__, {"--onnx": "also make and time a narrow ONNX file"})
    found = {name: measured(name, args) for name in args.names or trained.MODELS}
    tables = (table({n: f(x) for n, x in found.items()}) for f in (times, leads))
    publish(args, "precision", *tables)
    if args.write:
        title = (
            f"Speed over ONNX Runtime's f32 against error, one thread of {host_name()}"
        )
        picture = chart(title, {name: points(x) for name, x in found.items()})
        (DOCS / "speed-and-error.svg").write_text(picture)


if __name__ == "__main__":
    main()
