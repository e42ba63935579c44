"""Runs many programs at once, since starting a compiler takes longer than its work.

A case is a module's text and the inputs of its @main. Its outcome is a list of arrays,
or the error with which it was refused.
"""

import itertools
import multiprocessing
import re
import subprocess
import tempfile
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import oracle

import eqsat
from eqsat.targets.iree import backend

REFERENCE, LLVM = "the reference model", "LLVM"
_TENSOR = re.compile(r"tensor<[^<>]*(?:<\w+>)?>")
_DISPATCH = re.compile(r"@(\w+_[0-9a-f]{10})\b")
_BLOB = re.compile(r'(?m)^ *(\w+): "0x(\w{8})(\w*)"')


def _function(text, name):
    """A module's aliases and its function, renamed."""
    aliases, _, body = text.replace("#map", f"#{name}_map").partition("module {\n")
    return aliases, body[: body.index("\n}\n")].replace("@main", f"@{name}")


def _inline_resources(text):
    blobs = {name: data for name, _, data in _BLOB.findall(text)}
    return re.sub(r"dense_resource<(\w+)>", lambda m: f'dense<"0x{blobs[m[1]]}">', text)


def _together(texts):
    """One function that calls each of these modules', and how many results each has."""
    parts = [_function(_inline_resources(t), f"f{i}") for i, t in enumerate(texts)]
    parts = [(a, body.replace("func.func", "func.func private")) for a, body in parts]
    arguments, calls, results = [], [], []
    for i, (_, body) in enumerate(parts):
        given = _TENSOR.findall(body.partition("->")[0])
        returned = _TENSOR.findall(body.partition("\n")[0].partition("->")[2])
        names = ", ".join(f"%a{len(arguments) + j}" for j in range(len(given)))
        arguments += given
        calls.append(
            f"%r{i}:{len(returned)} = call @f{i}({names}) : ({', '.join(given)}) -> ({', '.join(returned)})"
        )
        results.append([(f"%r{i}#{j}", t) for j, t in enumerate(returned)])
    names, types = (
        ", ".join(column) for column in zip(*itertools.chain(*results), strict=True)
    )
    signature = ", ".join(f"%a{j}: {t}" for j, t in enumerate(arguments))
    lines = [
        *itertools.chain(*zip(*parts, strict=True)),
        f"func.func @main({signature}) -> ({types}) {{",
    ]
    text = "\n".join([*lines, *calls, f"return {names} : {types} }}"])
    return text, [len(r) for r in results]


def _by_halves(run, cases):
    """`run(cases)`, where a refusal counts only for the case that causes it."""
    try:
        return run(cases) if cases else []
    except (oracle.OracleError, eqsat.Error) as error:
        if len(cases) == 1:
            return [error]
    half = len(cases) // 2
    return _by_halves(run, cases[:half]) + _by_halves(run, cases[half:])


def _on_oracle(runner, cases):
    def run(some):
        text, counts = _together([text for text, _ in some])
        if runner is oracle.run_reference:
            text = oracle.mlir_opt(text, "--inline=default-pipeline=", "--symbol-dce")
        outputs = iter(runner(text, "main", [x for _, inputs in some for x in inputs]))
        return [list(itertools.islice(outputs, count)) for count in counts]

    return dict(zip(cases, _by_halves(run, list(cases.values())), strict=True))


def _suits_reference(text, inputs):
    """The reference model takes static TOSA in f32, and refuses sums that overflow,
    powers of negative numbers and a result that is an input."""
    foreign = re.search(
        r"linalg\.|tensor\.|arith\.|\?|f64|i64|f16|pow|return %arg", text
    )
    extreme = (
        (x == np.iinfo(x.dtype).min).any() or (x == np.iinfo(x.dtype).max).any()
        for x in inputs
        if x.dtype.kind == "i" and x.itemsize > 1
    )
    return not foreign and not any(extreme)


def on_oracles(cases):
    """For each case, the outcome on each oracle that was asked; the last one counts."""
    # An output that is its input need not run again.
    keys = [(text, id(inputs)) for text, inputs in cases]
    cases = dict(zip(keys, cases, strict=True))
    suited = {i: case for i, case in cases.items() if _suits_reference(*case)}
    first = _on_oracle(oracle.run_reference, suited)
    rest = {i: c for i, c in cases.items() if not isinstance(first.get(i), list)}
    found = {REFERENCE: first, LLVM: _on_oracle(oracle.run_llvm, rest)}
    return [{name: each[i] for name, each in found.items() if i in each} for i in keys]


def valid_tosa(texts):
    """Whether each text passes MLIR's validation of TOSA, with every extension."""
    marked = (text.replace("@main", f"@valid{i}") for i, text in enumerate(texts))
    done = subprocess.run(
        [oracle.LLVM / "bin/mlir-opt", "--split-input-file", *oracle.VALIDATE_TOSA],
        input="\n// -----\n".join(marked),
        capture_output=True,
        text=True,
        timeout=oracle.TIMEOUT_SECONDS,
        check=False,
    )
    return [f"@valid{i}(" in done.stdout for i in range(len(texts))]


def suits_iree(text):
    """IREE has no i48, no argument or result of `index`, and few functions of f64.

    A rounding mode shows only through a stand-in, which is not what is written.
    """
    functions = r"remf|a?(sin|cos|tan)|atan2|tanh|erfc?|cbrt|log2"
    return not re.search(
        rf"i48|func.*xindex>|\.({functions}) .*f64|(up|down)ward", text
    )


def _side_by_side(texts):
    """One module of these functions, which IREE compiles each as it would alone."""
    texts = [
        _DISPATCH.sub(rf"@f{i}_\1", t).replace("_resource<", f"_resource<f{i}_")
        for i, t in enumerate(texts)
    ]
    parts = [_function(text, f"f{i}") for i, text in enumerate(texts)]
    blobs = ", ".join(
        f'f{i}_{name}: "0x{alignment}{data}"'
        for i, text in enumerate(texts)
        for name, alignment, data in _BLOB.findall(text)
    )
    resources = f"{{-# dialect_resources: {{ builtin: {{ {blobs} }} }} #-}}"
    return "\n".join([*itertools.chain(*zip(*parts, strict=True)), resources])


def _call_each(path, inputs):
    return [backend.BACKEND.load(path, f"f{i}", 1)(x) for i, x in enumerate(inputs)]


class Iree:
    """Compiles with the manual's flags, and runs in a process that may crash."""

    def __init__(self, cpu="host"):
        self._flags = [
            *backend.TILING,
            f"--iree-llvmcpu-target-cpu={cpu}",
            "--mlir-disable-threading",
        ]
        self._worker = None

    def __call__(self, cases):
        found = {}
        for wide in (False, True):
            alike = (i for i, (text, _) in enumerate(cases) if ("f64" in text) == wide)
            # More at once would save little, and make a refusal dear to trace.
            while some := list(itertools.islice(alike, 4)):
                outcomes = _by_halves(self._run, [cases[i] for i in some])
                found |= zip(some, outcomes, strict=True)
        return [{"IREE": found[i]} for i in range(len(cases))]

    def _run(self, cases):
        texts, inputs = zip(*cases, strict=True)
        context = multiprocessing.get_context("spawn")
        self._worker = self._worker or ProcessPoolExecutor(1, context)
        with tempfile.TemporaryDirectory() as folder:
            source, binary = Path(folder, "m.mlir"), Path(folder, "m.vmfb")
            source.write_text(_side_by_side(texts))
            backend.compile_file(source, binary, self._flags)
            try:
                return self._worker.submit(_call_each, binary, inputs).result()
            except BrokenExecutor:
                self._worker = None
                raise oracle.OracleError("it crashes as it runs") from None
