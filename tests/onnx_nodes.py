"""ONNX's own node tests, through eqsat. As a program: `onnx_nodes.py [PART PARTS]`.

A case counts if ONNX Runtime gets its expected values. Then the optimized model must
get them too, and so must the terms that eqsat reads it as. Each case is also tried with
constants for its later inputs, since most ops are only read with those.
"""

import collections
import functools
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import eqsat
from eqsat.formats.onnx.read import WholeReader
from eqsat.ir.graph import Status
from eqsat.validation.evaluator import Evaluator


@functools.cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        np.random.seed(0)
        return [c for c in collect_testcases() if c.model and c.data_sets]


def _plain(x):
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def _agree(got, want, case):
    if isinstance(want, list):
        pairs = zip(got, want, strict=False)
        return len(got) == len(want) and all(_agree(*pair, case) for pair in pairs)
    got, want = np.asarray(got), np.asarray(_plain(want))
    if got.shape != want.shape or want.dtype.kind in "OSUbiu":
        return np.array_equal(got, want)
    wide = got.astype(np.float64), want.astype(np.float64)
    return np.allclose(*wide, case.rtol, max(case.atol, 1e-6), equal_nan=True)


def _on_the_runtime(data, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(data, options, enable_fallback=False)
    arrays = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
    names = [x.name for x in session.get_inputs()]
    return session.run(None, dict(zip(names, arrays, strict=True)))


def _variants(case):
    inputs = [*map(_plain, case.data_sets[0][0])]
    yield case.model, inputs
    if inputs[1:] and all(isinstance(x, np.ndarray | np.generic) for x in inputs):
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for value, x in zip(model.graph.input[1:], inputs[1:], strict=True):
            model.graph.initializer.append(
                numpy_helper.from_array(np.asarray(x), value.name)
            )
        del model.graph.input[1:]
        model.ir_version = max(model.ir_version, 4)
        yield model, inputs[:1]


@np.errstate(all="ignore")
def _as_terms(module, inputs):
    """The results by eqsat's own meaning of each node; None if one has none."""
    reader = WholeReader(module._document.stored, "")
    graph = reader.graph()
    if any(node.status is Status.PINNED for node in graph.nodes):
        return None
    known = dict(zip(graph.inputs, map(np.asarray, inputs), strict=True))
    sizes = {
        repr(n): m for x in known for n, m in zip(x.shape, known[x].shape, strict=False)
    }
    for truth, message in reader.assertions.items():
        assert Evaluator().of(truth, known, sizes), message
    return [Evaluator().of(result, known, sizes) for result in graph.results]


def tried(case):
    """Yields what became of each variant. It raises an `AssertionError` for a fault."""
    expected = list(case.data_sets[0][1])
    for model, inputs in _variants(case):
        data = model.SerializeToString()
        module = eqsat.parse(data, "case.onnx")
        result = eqsat.optimize(module)
        assert not any("dropped" in n or "left as" in n for n in result.notes), (
            result.notes
        )
        written = b"".join(result.module._document.written())
        onnx.checker.check_model(written)
        if result.module._document is module._document:
            assert onnx.ModelProto.FromString(written) == model, (
                "it was not kept as it came"
            )
        else:
            yield "changed"
        if (found := _as_terms(module, inputs)) is not None:
            assert _agree(found, expected, case), "its terms give other values"
            yield "evaluated"
        try:
            passes = _agree(_on_the_runtime(data, inputs), expected, case)
        except Exception:
            yield "refused by the runtime"
            continue
        if passes:
            assert _agree(_on_the_runtime(written, inputs), expected, case), (
                "it is wrong"
            )
        yield "passed" if passes else "wrong on the runtime"


def main(part=0, parts=1):
    counts = collections.Counter()
    for case in cases()[part::parts]:
        try:
            counts.update(tried(case))
        except Exception as error:
            counts["FAILED"] += 1
            print(f"FAILED {case.name}: {type(error).__name__}: {error}", flush=True)
    print(", ".join(f"{what}: {count}" for what, count in counts.items()))
    return bool(counts["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
