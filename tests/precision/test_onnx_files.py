"""`max_error` on an ONNX file, held to the given one on ONNX Runtime."""

import numpy as np
import pytest
from helpers import NETWORK, command

import eqsat

pytestmark = pytest.mark.needs("onnx", "onnxruntime")
TEXT = """
g (float[n, t, 512] x) => (float[n, t, 512] y, float[n, 512] z) {
    q = MatMul (x, wq)
    k = MatMul (x, wk)
    biased = Add (b, k)
    gate = Tanh (q)
    h = Mul (gate, biased)
    o = MatMul (h, wo)
    y = MatMul (o, wy)
    axis = Constant <value = int64 {0}> ()
    first = Gather <axis = 1> (h, axis)
    z = Gemm <transB = 1> (first, wz, b)
}"""
#: Some channels are far larger than the rest, and lie off zero.
SIZES = np.where(np.arange(512) % 50, 1, 40).astype(np.float32)


def network(opset=17):
    from onnx_models import drawn, model_of

    shapes = dict.fromkeys(["wo", "wy", "wz"], (512, 512))
    wq, wk = drawn(2, 512, 512) / 30 / SIZES[:, None]
    return model_of(TEXT, opset, wq=wq, wk=wk, b=drawn(512), **shapes)


def inputs(count, seed=0, shape=(16, 8)):
    drawn = np.random.default_rng(seed).standard_normal((count, *shape, 512), "f")
    return (drawn + (SIZES > 1)) * SIZES


def served(model):
    import onnxruntime

    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda x: session.run(None, {"x": x})


def errors(model, given, x):
    pairs = zip(served(model)(x), served(given)(x), strict=True)
    return [np.sqrt(np.mean((got - want) ** 2)) / want.std() for got, want in pairs]


@pytest.mark.parametrize("opset", [11, 17, 20])
def test_the_file_keeps_its_budget_in_standard_ops(opset):
    import onnx
    from onnx_models import module_of, ops_of, proto_of

    given, samples = network(opset), [{"x": x} for x in inputs(8)]
    result = eqsat.optimize(module_of(given), max_error=0.06, samples=samples)
    onnx.checker.check_model(model := proto_of(result.module))
    assert {node.domain for node in model.graph.node} == {""}
    assert ops_of(model).count("QuantizeLinear") >= 4
    assert model.ByteSize() < 0.5 * given.ByteSize()
    [x] = inputs(1, 1, (30, 5))
    assert 0.005 < max(errors(model, given, x)) < 0.06
    assert result.error == pytest.approx(max(errors(model, given, x)), rel=0.2)
    assert "balance-channels" in str(result) and result.report()["budget"]["places"]
    beside = x.copy()
    beside[2:] *= 1e3
    beside[3, 1, 7], beside[4] = np.nan, 0
    y, alone = served(model)(beside)[0], served(model)(x[:2])[0]
    np.testing.assert_allclose(y[:2], alone, atol=1e-5)
    assert np.isnan(y[3, 1]).all() and np.isnan(y).sum() == 512


def test_no_sum_saturates_and_nothing_is_clipped():
    from onnx_models import drawn, model_of, module_of, ops_of, proto_of

    text = "g (float[n, 512] x) => (float[n, 512] y) { y = MatMul (x, w) }"
    given = model_of(text, w=np.sign(drawn(512, 512)))
    samples = drawn(4, 64, 512)
    result = eqsat.optimize(
        module_of(given), max_error=0.1, samples=samples, rules="-outliers"
    )
    assert "QuantizeLinear" in ops_of(model := proto_of(result.module))
    for rows in (1, 9):
        assert errors(model, given, np.full((rows, 512), 1e9, "f"))[0] < 0.02


def test_compile_takes_a_budget_and_inputs_by_name():
    from onnx_models import module_of

    given, samples = network(), inputs(4)
    fast = eqsat.compile(
        module_of(given), x=samples[0], max_error=0.06, samples=samples, measure=False
    )
    got, want = fast(x=samples[1])[0], served(given)(samples[1])[0]
    assert 0.005 < np.std(got - want) / want.std() < 0.06 and fast.error < 0.06


def test_the_command_reads_a_long_batch_by_name(tmp_path):
    import onnx

    onnx.save(given := network(), tmp_path / "m.onnx")
    np.savez(tmp_path / "s.npz", x=inputs(1, shape=(8, 64))[0])
    line = [
        "opt",
        "m.onnx",
        "--max-error",
        "0.06",
        "--samples",
        "s.npz",
        "-o",
        "small.onnx",
    ]
    done = command(*line, cwd=tmp_path)
    assert done.returncode == 0 and "int8" in done.stderr, done.stderr
    assert (
        0.005
        < max(errors(onnx.load(tmp_path / "small.onnx"), given, *inputs(1, 1)))
        < 0.06
    )
    np.savez(tmp_path / "s.npz", pixels=inputs(8))
    done = command(*line, cwd=tmp_path)
    assert done.returncode == 1 and "takes x, but was given pixels" in done.stderr


def test_mlir_stays_in_f32_and_says_so():
    result = eqsat.optimize(eqsat.load(NETWORK), max_error=0.03, samples=range(4))
    assert "kept the f32 program" in result.notes[-1]
