"""MLIR text for tests, and plain-loop references that share no code with eqsat."""

import itertools
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import eqsat
from eqsat import scratch
from eqsat.formats.graph.parts import linked
from eqsat.ir.graph import Graph
from eqsat.targets import find_target
from eqsat.targets.iree import backend as iree

ROOT = Path(__file__).parents[1]
NETWORK = ROOT / "examples" / "network.mlir"
DTYPES = {
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "i1": bool,
    "complex<f32>": np.complex64,
}
DTYPES |= {f"i{bits}": np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)} | {
    "i48": np.int64
}


def tensor(shape, element="f32"):
    return f"tensor<{''.join(f'{n}x' for n in shape)}{element}>"


def random(shape, element="f32", seed=0):
    rng = np.random.default_rng([seed, *shape])
    if element.startswith("i"):
        return rng.integers(
            0 if element == "i1" else -100, 2 if element == "i1" else 100, shape
        ).astype(DTYPES[element])
    return (
        rng.standard_normal(shape)
        + (1j * rng.standard_normal(shape) if "complex" in element else 0)
    ).astype(DTYPES[element])


def optimized(text, **options):
    """The output's text. Validation is off, so that its fall-back hides nothing."""
    result = eqsat.optimize(eqsat.parse(str(text)), **{"validate": False, **options})
    assert not result.notes
    return str(result.module)


def run(text, *inputs):
    return eqsat.parse(text).run(*inputs)[0]


def on_iree(text, inputs):
    """The results of `main`, compiled as it stands with the manual's flags."""
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "m.mlir"), Path(folder, "m.vmfb")
        source.write_text(str(text), encoding="utf-8")
        iree.compile_file(source, binary)
        return iree.BACKEND.load(binary, "main", 1)(inputs)


def with_kernels(result):
    """The text that `compile` hands to IREE for a result."""
    return str(find_target("cpu").written(result._original._document, result._chosen))


def graph_of(inputs, results):
    return Graph("main", tuple(inputs), (), tuple(results))


def op_counts(text):
    return Counter(re.findall(r'(?:= |^ +)"?([a-z]+\.\w+)', str(text), re.MULTILINE))


def assert_close(actual, expected, tolerance=1e-4):
    assert actual.shape == expected.shape
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=tolerance * np.abs(expected).max()
        )


def command(*arguments, **options):
    line = [sys.executable, "-m", "eqsat", *map(str, arguments)]
    return subprocess.run(
        line, **{"capture_output": True, "text": True, "timeout": 300, **options}
    )


def convolved(x, w, strides=(1, 1), padding=((0, 0), (0, 0))):
    """NHWC with FHWC, in f64."""
    x = np.pad(x.astype(np.float64), [(0, 0), *padding, (0, 0)])
    (kh, kw), (sh, sw) = w.shape[1:3], strides
    out = np.zeros(
        (len(x), (x.shape[1] - kh) // sh + 1, (x.shape[2] - kw) // sw + 1, len(w))
    )
    for i, j in np.ndindex(out.shape[1:3]):
        out[:, i, j] = np.einsum(
            "nhwc,fhwc->nf", x[:, i * sh : i * sh + kh, j * sw : j * sw + kw], w
        )
    return out


def scattered(x, w, strides, out_pad):
    """A transposed convolution, as the TOSA specification's loops have it."""
    top, bottom, left, right = out_pad
    height = (x.shape[1] - 1) * strides[0] + top + bottom + w.shape[1]
    width = (x.shape[2] - 1) * strides[1] + left + right + w.shape[2]
    out = np.zeros((len(x), height, width, len(w)))
    for (i, j), (a, b) in itertools.product(
        np.ndindex(x.shape[1:3]), np.ndindex(w.shape[1:3])
    ):
        row, column = i * strides[0] + top + a, j * strides[1] + left + b
        if 0 <= row < height and 0 <= column < width:
            out[:, row, column] += x[:, i, j].astype(np.float64) @ w[:, a, b].T
    return out


def generic(maps, operands, body, kinds=None, extra=""):
    """A function of one `linalg.generic`, whose block arguments are %a, %b, ..."""
    loops = maps[0].partition("->")[0].count(",") + 1
    iterators = ", ".join(f'"{kind}"' for kind in kinds or ["parallel"] * loops)
    elements = [
        re.sub(r"^\w+<([\d?]+x)*(.*?)(, .*)?>$", r"\2", t)
        if t.startswith(("tensor", "memref"))
        else t
        for t in operands
    ]
    names = [f"%x{i}" for i in range(len(operands))]
    result = operands[-1] if operands[-1].startswith("tensor") else ""
    ins = f"ins({', '.join(names[:-1])} : {', '.join(operands[:-1])})" * (
        len(names) > 1
    )
    return f"""func.func @main({", ".join(f"{n}: {t}" for n, t in zip(names, operands, strict=True))}{extra}) {result and f"-> {result}"} {{
  {result and "%r ="} linalg.generic {{indexing_maps = [{", ".join(f"affine_map<{m}>" for m in maps)}], iterator_types = [{iterators}]}}
      {ins} outs({names[-1]} : {operands[-1]}) {{
  ^bb0({", ".join(f"%{n}: {e}" for n, e in zip("abcd", elements, strict=False))}):
    {body}
    linalg.yield {"%y" if "%y" in body else "%a"} : {elements[-1]}
  }} {result and f"-> {result}"}
  return {result and f"%r : {result}"}
}}"""


def runner_of(target, graph):
    """A graph of a target's own ops, compiled as it is, with no search and no check."""
    backend, document = target.backend, target.document_of(graph)
    with scratch.workspace() as folder:
        backend.build(document, path := folder / f"main{backend.suffixes[0]}")

        def load(function):
            return backend.load(path, function, 1)

        plan = document.plan
        return linked(plan, graph, load) if plan else load(graph.name)
