"""A compiled ONNX model gives ONNX Runtime's values and errors, on inputs unlike its example."""

import importlib.util
import random

import numpy as np
import pytest

import eqsat

pytestmark = pytest.mark.needs("onnx", "onnxruntime", "iree")
if importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxruntime"):
    import onnx_nodes
    import onnx_nodes_iree
    from onnx_models import drawn, model_of, module_of, results


def compiled(model, *example, target="iree"):
    return eqsat.compile(
        module_of(model), *example, target=target, threads=1, measure=False
    )


def on_the_runtime(model, *inputs):
    names = (x.name for x in model.graph.input)
    return results(model, **dict(zip(names, inputs, strict=True)))


def agrees(fast, model, *inputs):
    """A call of `fast` itself would turn to the runtime where the program fails."""
    expected = on_the_runtime(model, *inputs)
    for got, want in zip(fast._run(inputs), expected, strict=True):
        limit = 1e-5 if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, want, limit, limit, strict=True)


@pytest.mark.parametrize("target", ["iree", "numpy"])
def test_types_and_stable_forms_keep_their_meaning(target):
    text = """g (uint8[1, 1, 4, 4] image, int64[4] n, float[2, 8] x) => (
        uint8[1, 1, 2, 2] pooled, float[1, 1, 4, 4] floats, bool[1, 1, 4, 4] bright,
        uint8[1, 1, 4, 4] thirds, int64[4] whole, int64[4] rest, float[2, 1] soft
    ) {
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (image)
        floats = Cast <to = 1> (image)
        bright = Greater (image, three)
        thirds = Div (image, three)
        whole = Div (n, seven)
        rest = Mod (n, seven)
        soft = ReduceLogSumExp <axes = [1]> (x)
    }"""
    model = model_of(text, three=np.uint8(3), seven=np.int64(7))
    image = np.arange(16, dtype=np.uint8).reshape(1, 1, 4, 4)
    n, x = np.arange(4), drawn(2, 8)
    fast = compiled(model, image, n, x, target=target)
    assert not any("ONNX Runtime" in note for note in fast.notes)
    agrees(fast, model, image * 8 + 100, (n - 2) * 10**12 - 3, x + 200)


def test_a_dynamic_size_of_one_is_broadcast():
    text = """g (float[n] a, float[m] b) => (float[k] rest, bool[k] either, float[j] last) {
        rest = Mod <fmod = 1> (a, b)
        p = Greater (a, limit)
        q = Less (b, limit)
        either = Xor (p, q)
        count = Shape (b)
        start = Neg (count)
        last = Slice (a, start, end)
    }"""
    model = model_of(text, limit=np.float32(5), end=[2**63 - 1])
    a, b = np.float32([11, 2, 13]), np.float32([4, 5, 6])
    fast = compiled(model, a, b)
    assert not fast.notes
    for inputs in (a, b), (a[:1], b), (a, b[:1]), (a[:1], b[:1]):
        agrees(fast, model, *inputs)
    with pytest.raises(eqsat.Error, match="do not suit"):
        fast(a, b[:2])


@pytest.mark.parametrize("target", ["iree", "numpy"])
def test_scatters_are_compiled_and_bad_data_is_named(target):
    text = """g (float[3] x, int64[3, 1] rows, int32[3] by) => (
        float[3, 4] found, float[10, 4] summed, int32[3] shares
    ) {
        at = Cast <to = 7> (x)
        found = Gather (table, at)
        summed = ScatterND <reduction = "add"> (table, rows, found)
        shares = Div (hundred, by)
    }"""
    model = model_of(text, table=(10, 4), hundred=np.int32(100))
    x, rows, by = np.float32([1, 5, 8]), np.int64([[0], [4], [9]]), np.int32([1, 2, 3])
    fast = compiled(model, x, rows, by, target=target)
    assert not fast.notes or target == "numpy"  # which leaves scatters to the runtime
    for inputs, cause in [
        ((x * 2, rows, by), "out of range in .*Gather"),
        ((x * -1e30, rows, by), "out of range in .*Gather"),
        ((x, rows + 2**40, by), "out of range in .*ScatterND|ScatterND.*invalid ind"),
        ((x, rows, by - 2), "divided by zero in .*Div"),
    ]:
        with pytest.raises(eqsat.Error, match=cause):
            fast(*inputs)
    agrees(fast, model, -x, np.int64([[7], [-3], [7]]), -by)


def test_other_nodes_run_on_the_runtime_between_compiled_parts(tmp_path):
    text = """g (float[1, 2, 6, 7] x, float[1, 4, 5, 2] grid) => (float[k] y) {
        doubled = Add (x, x)
        sampled = GridSample <padding_mode = "border"> (doubled, grid)
        flat = Reshape (sampled, all)
        high = Greater (flat, limit)
        chosen = Compress <axis = 0> (flat, high)
        y = Sqrt (chosen)
    }"""
    model = model_of(text, all=[-1], limit=np.float32(0.5))
    x, grid = drawn(1, 2, 6, 7), drawn(1, 4, 5, 2)
    fast = compiled(model, x, grid / 4)
    [note] = fast.notes
    assert "GridSample" in note and "Compress" in note
    for inputs in (x, grid), (x * 0, grid):
        agrees(fast, model, *inputs)
    with pytest.raises(eqsat.Error, match="needs ONNX Runtime for GridSample"):
        fast.save(tmp_path / "model.vmfb")


def test_a_sample_of_the_node_tests():
    drawn_cases = random.Random(1).sample(onnx_nodes.cases(), 60)
    cases = [onnx_nodes_iree.prepared(case, dynamic=False) for case in drawn_cases]
    batch = max(onnx_nodes_iree.batches(cases), key=len)
    assert len(batch) > 4 and [*onnx_nodes_iree.faults_of(batch)] == []
