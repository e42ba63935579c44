"""ONNX models that eqsat states in Linalg itself. ONNX Runtime gives the expected values."""

import importlib.util

import numpy as np
import pytest

import eqsat

pytestmark = pytest.mark.needs("onnx", "onnxruntime")
if importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxruntime"):
    from onnx_models import drawn, model_of, module_of, results

# As exporters write it: every shape is computed, and NaN weights are cleared.
ENCODER = """
g (int64[B, S] ids, int64[B, S] mask) => (float[B, S, 24] y, float[B, 24] first) {
  shape = Shape (ids)
  batch = Slice (shape, zero, one)
  length = Slice (shape, one, two)
  positions = Slice (places, zero, length, one)
  words = Gather (table, ids)
  x = Add (words, positions)
  heads = Concat <axis = 0> (batch, length, two, rest)
  parts = MatMul (x, w)
  split = Reshape (parts, heads)
  q, k, v = Split <axis = 3> (split)
  queries = Transpose <perm = [0, 2, 1, 3]> (q)
  keys = Transpose <perm = [0, 2, 3, 1]> (k)
  values = Transpose <perm = [0, 2, 1, 3]> (v)
  scores = MatMul (queries, keys)
  flags = Cast <to = 9> (mask)
  rows = Unsqueeze (flags, middle)
  bias = Where (rows, nothing, lowest)
  masked = Add (scores, bias)
  weights = Softmax (masked)
  spoilt = IsNaN (weights)
  cleared = Where (spoilt, nothing, weights)
  mixed = MatMul (cleared, values)
  turned = Transpose <perm = [0, 2, 1, 3]> (mixed)
  flat = Concat <axis = 0> (batch, length, rest)
  y = Reshape (turned, flat)
  first = Gather <axis = 1> (y, start)
}"""
NUMBERS = {"zero": [0], "one": [1], "two": [2], "rest": [-1], "start": 0}


def encoder():
    floats = {"nothing": np.float32(0), "lowest": np.float32(-np.inf)}
    weights = {"table": (50, 24), "places": (1, 40, 24), "w": (24, 72)}
    return model_of(ENCODER, middle=[1, 2], **NUMBERS, **floats, **weights)


def sentences(batch, length):
    """The second is masked throughout, and a negative id counts from the table's end."""
    ids = np.random.default_rng(0).integers(-50, 50, (batch, length))
    mask = (ids > -40) & (np.arange(batch) != 1)[:, None]
    return ids, mask.astype(np.int64)


def stated(model):
    converted = module_of(model)._in_format("mlir")
    assert not converted._document.is_imported
    return converted


@pytest.mark.needs("iree")
def test_a_transformer_of_any_batch_and_length_runs_on_iree():
    model = encoder()
    fast = eqsat.compile(
        module_of(model), *sentences(2, 9), target="iree", measure=False
    )
    assert fast.result.validated and not fast.notes
    assert "iree-attend" in str(fast)
    for sizes in (1, 1), (3, 17), (2, 40):
        ids, mask = sentences(*sizes)
        expected = results(model, ids=ids, mask=mask)
        for got, want in zip(fast(ids, mask), expected, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)
    for wrong, cause in [
        ((ids + 10**12, mask), "an index is out of range"),
        ((ids, mask[:, :5]), "do not suit"),
        (sentences(1, 41), "do not suit"),
    ]:
        with pytest.raises(eqsat.Error, match=cause):
            fast(*wrong)


@pytest.mark.needs("iree")
def test_it_is_timed_beside_the_plain_program_and_the_runtime():
    model = model_of("g (float[4, 8] x) => (float[4, 8] y) { y = Erf (x) }")
    fast = eqsat.compile(module_of(model), drawn(4, 8), target="iree", threads=1)
    assert fast.speedup and "speed-up over the input on ONNX Runtime" in str(fast)


def test_the_function_asserts_what_it_relies_on():
    result = eqsat.optimize(module_of(encoder()), target="linalg")
    ids, mask = sentences(2, 9)
    assert result.validated
    with pytest.raises(eqsat.Error, match="an index is out of range"):
        result.module.run(ids + 50, mask)


def test_the_report_names_the_nodes():
    model = encoder()
    for node in model.graph.node:
        node.name = f'/"{node.output[0]}"/{node.op_type}'
    result = eqsat.optimize(module_of(model), target="numpy", validate=False)
    [function] = result.report()["functions"]
    layers = {place["layer"] for place in function["places"]}
    assert '/"parts"/MatMul' in layers <= {node.name for node in model.graph.node}


@pytest.mark.parametrize("step", [1, 3])
def test_a_slice_of_a_dynamic_axis_is_clamped_to_it(step):
    ends = [-(1 << 63), -4, -1, 0, 1, 2, 5, (1 << 63) - 1]
    spans = [(a, b) for a in ends[:-1] for b in ends if b not in (a, 0, ends[0])]
    spans.remove((ends[0], ends[-1]))
    lines = (f"y{i} = Slice (x, a{i}, b{i}, zero, step)" for i in range(len(spans)))
    outputs = ", ".join(f"float[?] y{i}" for i in range(len(spans)))
    bounds = {
        f"{end}{i}": [n]
        for i, span in enumerate(spans)
        for end, n in zip("ab", span, strict=True)
    }
    text = f"g (float[N] x) => ({outputs}) {{ {' '.join(lines)} }}"
    module = stated(model_of(text, zero=[0], step=[step], **bounds))
    for x in map(drawn, (1, 2, 4, 9)):
        for got, span in zip(module.run(x), spans, strict=True):
            np.testing.assert_array_equal(got, x[slice(*span, step)])


def test_tensors_that_are_made_from_sizes():
    text = """g (float[N, M] x) => (float[N, N] mask, int64[?] down, float[N, M] y) {
      shape = Shape (x)
      n = Gather (shape, start)
      side = Unsqueeze (n, zero)
      square = Concat <axis = 0> (side, side)
      ones = ConstantOfShape <value = float[1] {1}> (square)
      mask = Trilu <upper = 0> (ones)
      back = Neg (pair)
      down = Range (n, start, back)
      wanted = Concat <axis = 0> (side, rest)
      open = Equal (wanted, rest)
      to = Where (open, one, wanted)
      count = Cast <to = 1> (n)
      share = Reciprocal (count)
      column = Expand (share, to)
      y = Mul (x, column)
    }"""
    model = model_of(text, pair=2, **NUMBERS)
    module = stated(model)
    for x in drawn(1, 3), drawn(4, 1), drawn(5, 2):
        for got, want in zip(module.run(x), results(model, x=x), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("transform", ["asymmetric", "half_pixel"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_ceil"])
def test_a_nearest_resize_of_a_dynamic_image(transform, rounding):
    text = f"""g (float[1, 1, h, w] x) => (float[1, 1, H, W] y) {{
        y = Resize <coordinate_transformation_mode = "{transform}",
                    nearest_mode = "{rounding}"> (x, , scales)
    }}"""
    model = model_of(text, scales=np.float32([1, 1, 2, 3]))
    module = stated(model)
    for x in drawn(1, 1, 1, 2), drawn(1, 1, 5, 70):
        np.testing.assert_array_equal(module.run(x), results(model, x=x))
