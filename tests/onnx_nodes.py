"""ONNX's own node tests, through eqsat. As a program: `onnx_nodes.py [PART PARTS]`.

A case counts if ONNX Runtime gets its expected values. Then the optimized model must
get them too, and so must the graph that eqsat records for a compiler. That graph must
also agree with the runtime on inputs with edge values. Each case is tried as it is,
with constants for its later inputs, since many ops are only read with those, and with
dynamic sizes.
"""

import collections
import copy
import functools
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import eqsat
from eqsat.compare.graphs import evaluated, takes_sizes
from eqsat.compare.variants import nudged
from eqsat.formats.graph.parts import foreign_nodes


@functools.cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        np.random.seed(0)
        return [c for c in collect_testcases() if c.model and c.data_sets]


def _plain(x):
    x = numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
    return np.asarray(x) if isinstance(x, np.generic) else x


def agree(got, want, rtol=1e-3, atol=1e-6):
    if isinstance(want, list):
        pairs = zip(got, want, strict=False)
        return len(got) == len(want) and all(agree(*pair, rtol, atol) for pair in pairs)
    got, want = np.asarray(got), np.asarray(_plain(want))
    if got.shape != want.shape or want.dtype.kind in "OSUbiu":
        return np.array_equal(got, want)
    if want.dtype == np.float16:
        rtol, atol = max(rtol, 2e-3), max(atol, 1e-3)
    wide = got.astype(np.float64), want.astype(np.float64)
    return np.allclose(*wide, rtol, atol, equal_nan=True)


def as_expected(got, case):
    return agree(got, list(case.data_sets[0][1]), case.rtol, max(case.atol, 1e-6))


def on_the_runtime(model):
    """A function of the model's inputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    data = model if isinstance(model, bytes) else model.SerializeToString()
    session = onnxruntime.InferenceSession(data, options, enable_fallback=False)
    names = [x.name for x in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def with_constants(case, is_constant):
    """The model and its inputs, less those for whose position and array this holds."""
    model, inputs = copy.deepcopy(case.model), [*map(_plain, case.data_sets[0][0])]
    for i, x in reversed([*enumerate(inputs)]):
        if isinstance(x, np.ndarray) and is_constant(i, x):
            name = model.graph.input.pop(i).name
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(i), name))
            model.ir_version = max(model.ir_version, 4)
    return model, inputs


def variants(case):
    yield with_constants(case, lambda i, x: False)
    model, inputs = with_constants(case, lambda i, x: i > 0)
    if len(model.graph.input) < len(case.model.graph.input):
        yield model, inputs
    model, inputs = with_constants(case, lambda i, x: i > 0 and x.ndim < 2)
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    yield model, inputs


def edge_inputs(inputs, rng):
    """The first input with large, small and extreme numbers in some of its places."""
    if not inputs or getattr(x := inputs[0], "dtype", np.dtype("O")).kind not in "biuf":
        return
    if not x.ndim or (x.ndim == 1 and x.dtype == np.int64):
        return  # it may hold sizes
    if x.dtype.kind == "f":
        pools = [[0, -0.0, 0.5, -1, 1, 2.5, -3.5, 1e-3], [-200, 90, 200, 1000]]
    elif x.dtype.kind == "b":
        pools = [[False, True]]
    else:
        low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        pools = [[max(low, -7), 0, 1, 7], [low + 1, high // 2 + 1, high]]
    for pool in pools:
        drawn = rng.choice(np.array(pool, x.dtype), x.shape)
        yield [np.asarray(np.where(rng.random(x.shape) < 0.5, drawn, x)), *inputs[1:]]


def edge_trials(run, inputs):
    """Those that the runtime takes, each with its results."""
    for others in edge_inputs(inputs, np.random.default_rng(0)):
        try:
            expected = run(others)
        except Exception:
            continue
        # The runtime rounds some sums of f16 too early.
        if not any(x.dtype == np.float16 and np.isinf(x).any() for x in expected):
            yield others, expected


def near(got, want):
    """Within a share of the largest number of each result."""
    return all(
        agree(a, b, 1e-4, 1e-4 * np.abs(b[np.isfinite(b)], dtype=float).max(initial=1))
        for a, b in zip(got, want, strict=True)
    )


def is_unsteady(run, inputs):
    """Whether the inputs' last bits move the runtime's own results past the limit.

    A softmax of large scores in f16 is, and ONNX leaves open where that is rounded.
    """
    rng = np.random.default_rng(0)
    return not near(run([nudged(x, rng) for x in inputs]), run(inputs))


def _recorded(module, run, inputs, case):
    """Tries the graph for a compiler on the plain evaluator."""
    try:
        module._document.runtime.require_numbers()
    except eqsat.Error:
        return
    graph = module._document.runtime.recorded(lambda _: True, (), hopeful=True)
    is_whole = not foreign_nodes(graph)
    if not (run or is_whole):
        return

    def ours(given, like):
        found = zip(evaluated(graph, given), like, strict=True)
        return [np.asarray(x).view(_plain(y).dtype) for x, y in found]

    if run and not agree(run(inputs), run(inputs)):
        return  # it draws random numbers
    if not takes_sizes(graph, inputs):
        yield "left to the runtime for its sizes"
        return
    expected = run(inputs) if run else case.data_sets[0][1]
    found = ours(inputs, expected)
    is_right = as_expected(found, case) if not run else near(found, expected)
    assert is_right, "its terms give other values"
    yield "evaluated" if is_whole else "evaluated with the runtime"
    for others, expected in edge_trials(run, inputs) if run else ():
        is_right = near(ours(others, expected), expected) or is_unsteady(run, others)
        assert is_right, "it is wrong on edge values"


def tried(case):
    """Yields what became of each variant. It raises an `AssertionError` for a fault."""
    for model, inputs in variants(case):
        module = eqsat.parse(model.SerializeToString(), "case.onnx")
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
        try:
            passes = as_expected((run := on_the_runtime(model))(inputs), case)
        except Exception:
            passes = run = None
        yield from _recorded(module, run, inputs, case)
        if passes:
            assert as_expected(on_the_runtime(written)(inputs), case), "it is wrong"
        yield (
            "passed" if passes else f"{'wrong on' if run else 'refused by'} the runtime"
        )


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
