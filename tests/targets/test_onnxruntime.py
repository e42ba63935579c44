"""What the `onnxruntime` target chooses, and `compile` on it."""

import importlib.util

import numpy as np
import pytest

import eqsat
from eqsat.cli import main

pytestmark = pytest.mark.needs("onnx", "onnxruntime")
if importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxruntime"):
    import onnx
    import onnxruntime
    from onnx_models import (
        assert_same,
        drawn,
        model_of,
        module_of,
        ops_of,
        proto_of,
        results,
    )


ON_BOTH_AXES = ["default", "-onnxruntime-winograd"]


def layer(batch, channels, size):
    shape = f"float[{batch}, {channels}, {size}, {size}]"
    text = f"""g ({shape} x) => ({shape} y) {{
      c = Conv <pads = [1, 1, 1, 1]> (x, w)
      n = BatchNormalization (c, scale, shift, shift, scale)
      y = Relu (n)
    }}"""
    scale = np.linspace(1, 2, channels, dtype=np.float32)
    return model_of(text, w=(channels, channels, 3, 3), scale=scale, shift=(channels,))


def ops_on_images(model):
    """Without the ops on a single plane, which look for odd pixels."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {v.name: v.type.tensor_type.shape.dim for v in graph.value_info}
    planes = {name for name, d in shapes.items() if len(d) == 4 and d[1].dim_value == 1}
    return {node.op_type for node in graph.node if node.input[0] not in planes}


def test_a_wide_layer_becomes_winograd_with_its_norm_folded():
    model = layer(1, 384, 28)
    result = eqsat.optimize(module_of(model), rules=ON_BOTH_AXES)
    new = proto_of(result.module)
    assert result.target == "onnxruntime" and result.validated
    assert not {"Conv", "BatchNormalization", "Mul"} & ops_on_images(new)
    assert_same(new, model, x=drawn(1, 384, 28, 28))
    assert result.report()["functions"][0]["graph_after"]


def test_winograd_is_not_forced_on_a_dynamic_image():
    result = eqsat.optimize(module_of(layer(1, 4, "size")), apply="winograd-f4x3")
    assert not result.rewrites and "Conv" in ops_of(proto_of(result.module))


@pytest.mark.parametrize("growth", [1, 3, 6])
def test_the_growth_can_be_bounded(growth):
    model = layer(1, 384, 28)
    result = eqsat.optimize(
        module_of(model), max_growth=growth, validate=False, rules=ON_BOTH_AXES
    )
    assert proto_of(result.module).ByteSize() <= growth * model.ByteSize()
    assert ("winograd-f4x3" in str(result)) == (growth == 6)


def test_a_narrow_layer_stays_a_convolution():
    assert "Conv" in ops_of(
        proto_of(eqsat.optimize(module_of(layer(1, 16, 28))).module)
    )


def test_a_prelu_with_slopes_of_any_sign_becomes_relus():
    text = "g (float[1, 16, 32, 32] x) => (float[1, 16, 32, 32] y) { y = PRelu (x, a) }"
    model = model_of(text, a=(16, 1, 1))
    new = proto_of(eqsat.optimize(module_of(model)).module)
    assert "PRelu" not in ops_of(new)
    assert_same(new, model, x=drawn(1, 16, 32, 32))
    exact = eqsat.optimize(module_of(model), numerics="exact")
    assert proto_of(exact.module) == model


def test_an_example_gives_the_size_to_optimize_for():
    module = module_of(layer("N", 256, 4))
    for inputs, direct in ((None, True), ([drawn(64, 256, 4, 4)], False)):
        result = eqsat.optimize(module, inputs=inputs, validate=False)
        assert ("winograd" not in str(result)) == direct


@pytest.mark.parametrize(
    "target", [None, "numpy", pytest.param("iree", marks=pytest.mark.needs("iree"))]
)
def test_compile_a_file(target, tmp_path):
    model, x = layer("N", 4, 6), drawn(3, 4, 6, 6)
    onnx.save(model, tmp_path / "m.onnx")
    options = {"target": target} if target else {}
    fast = eqsat.compile(tmp_path / "m.onnx", x[:1], measure=False, **options)
    assert fast.result.target == (target or "onnxruntime")
    np.testing.assert_allclose(fast(x), results(model, x=x)[0], atol=1e-4)


def test_a_model_that_is_kept_as_it_was_has_no_new_size(monkeypatch):
    def slower_each(calls, *_):
        return [1.0 + i for i in range(len(calls))]

    module, x = module_of(layer(1, 384, 28)), drawn(1, 384, 28, 28)
    assert "size: " in str(eqsat.compile(module, x, measure=False))
    monkeypatch.setattr("eqsat.compiling.bench.in_turn", slower_each)
    fast = eqsat.compile(module, x)
    assert "kept the plain program" in str(fast) and "size: " not in str(fast)


def test_the_commands_take_onnx(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, x = layer(1, 4, 6), drawn(1, 4, 6, 6)
    onnx.save(model, "m.onnx")
    np.savez("x.npz", input0=x)
    assert main(["compile", "m.onnx", "-o", "fast.onnx"]) == 0
    assert "time on ONNX Runtime" in capsys.readouterr().out
    assert main(["run", "fast.onnx", "--inputs", "x.npz", "-o", "y.npz"]) == 0
    np.testing.assert_allclose(
        np.load("y.npz")["output0"], results(model, x=x)[0], atol=1e-4
    )


@pytest.mark.needs("torch", "onnxscript")
def test_compile_a_pytorch_model(tmp_path):
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(3, 4, 3)

        def forward(self, x, scale, unused, flag):
            return {"y": self.conv(x) * scale if flag else x}

    model, x = Model().eval(), torch.randn(2, 3, 6, 6)
    shapes = {"x": {0: torch.export.Dim("batch")}}
    options = {"target": "onnxruntime", "dynamic_shapes": shapes, "measure": False}
    fast = eqsat.compile(model, x, 2, x[0], True, **options)
    args = torch.randn(5, 3, 6, 6), 2, x[0], True
    torch.testing.assert_close(fast(*args), model(*args))
    fast.save(tmp_path / "fast.onnx")
    onnx.checker.check_model(tmp_path / "fast.onnx")


@pytest.mark.parametrize(
    ("height", "pads"),
    [(28, [1, 1, 1, 1]), (27, [0, 1, 2, 0]), (23, [2, 2, 0, 3]), (22, [5, 0, 6, 1])],
)
def test_a_middling_layer_becomes_winograd_along_its_height(height, pads):
    text = f"""g (float[N, 128, {height}, 20] x) => (float[N, 128, ?, ?] y) {{
      c = Conv <pads = {pads}> (x, w, b)
      y = Relu (c)
    }}"""
    model = model_of(text, w=(128, 128, 3, 3), b=(128,))
    example = [drawn(1, 128, height, 20)]
    result = eqsat.optimize(module_of(model), inputs=example, profile="avx512")
    assert "onnxruntime-winograd" in str(result)
    assert_same(proto_of(result.module), model, x=drawn(3, 128, height, 20))


def widths_of(model):
    """The channels that each convolution gives and reads."""
    weights = {w.name: w.dims for w in model.graph.initializer}
    convolutions = (node for node in model.graph.node if node.op_type == "Conv")
    return [tuple(weights[node.input[1]][:2]) for node in convolutions]


def test_odd_channels_are_filled_to_whole_blocks_in_the_weights():
    text = """g (float[N, 32, 28, 28] x) => (float[N, 32, 28, 28] y) {
      wide = Conv (x, first, b)
      active = Relu (wide)
      mixed = Conv <group = 58, pads = [1, 1, 1, 1]> (active, each)
      y = Conv (mixed, last)
    }"""
    shapes = {"first": (58, 32, 1, 1), "each": (58, 1, 3, 3), "last": (32, 58, 1, 1)}
    model = model_of(text, b=(58,), **shapes)
    new = proto_of(eqsat.optimize(module_of(model), profile="avx512").module)
    assert widths_of(new) == [(64, 32), (64, 1), (32, 64)]
    assert set(ops_of(new)) == {"Conv", "Relu"}
    assert_same(new, model, x=drawn(2, 32, 28, 28))


@pytest.mark.parametrize("mode", ["half_pixel", "align_corners", "asymmetric"])
def test_a_resize_that_comes_after_its_convolution_is_still_one_node(mode):
    text = f"""g (float[N, 16, 14, 10] x) => (float[N, 16, 56, 30] y) {{
      wide = Conv (x, first)
      active = Relu (wide)
      large = Resize <mode = "linear", coordinate_transformation_mode = "{mode}">
        (active, , scales)
      y = Conv (large, w)
    }}"""
    scales = np.array([1, 1, 4, 3], np.float32)
    model = model_of(text, first=(128, 16, 1, 1), w=(16, 128, 1, 1), scales=scales)
    new = proto_of(eqsat.optimize(module_of(model), profile="avx512").module)
    assert [node.op_type for node in new.graph.node] == [
        "Conv",
        "Relu",
        "Conv",
        "Resize",
    ]
    assert_same(new, model, x=drawn(2, 16, 14, 10))


def convolved(image, filters, pads, pooled, opset=17):
    pooling = "MaxPool <kernel_shape = [2, 2], strides = [2, 2]>"
    text = f"""g (float[{", ".join(map(str, image))}] x) => (float[?, ?, ?, ?] y) {{
      c = Conv <pads = {pads}> (x, w, b)
      r = Relu (c)
      y = {pooling if pooled else "Identity"} (r)
    }}"""
    return model_of(text, opset, w=(filters, image[1], 3, 3), b=(filters,))


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(
    ("image", "pads", "opset"),
    [
        ((1, 64, 160, 160), [1, 1, 1, 1], 11),
        (("N", 64, 151, 173), [0, 2, 3, 0], 17),
        ((1, 128, 29, 301), [2, 0, 0, 1], 18),
    ],
)
def test_a_large_image_goes_through_winograd_in_bands(image, pads, opset, pooled):
    model = convolved(image, 96, pads, pooled, opset)
    options = {"rules": ON_BOTH_AXES, "profile": "avx2", "validate": False}
    result = eqsat.optimize(module_of(model), **options)
    new = proto_of(result.module)
    assert "onnxruntime-bands" in str(result)
    assert not {"Conv", "MaxPool"} & ops_on_images(new)
    # All bands share one copy of the filters, which Winograd makes four times as large.
    # The direct sum, for odd data, has the plain ones.
    floats = (w for w in new.graph.initializer if w.data_type == onnx.TensorProto.FLOAT)
    assert sum(np.prod(w.dims) for w in floats) < 5.1 * 96 * image[1] * 9
    onnx.checker.check_model(new, full_check=True)
    assert_same(new, model, x=drawn(2 if image[0] == "N" else 1, *image[1:]))


@pytest.mark.parametrize("profile", ["cautious", "amd-26-avx512", "avx512", "avx2"])
def test_the_tiles_of_a_large_image_are_never_all_in_memory(profile):
    model = convolved((1, 64, 224, 224), 64, [1, 1, 1, 1], pooled=False)
    result = eqsat.optimize(module_of(model), profile=profile, validate=False)
    assert "winograd-f" not in str(result)


def test_a_pool_is_taken_from_the_tiles_of_a_wide_layer():
    model = convolved(("N", 384, 28, 28), 384, [1, 1, 1, 1], pooled=True)
    result = eqsat.optimize(module_of(model), rules=ON_BOTH_AXES, profile="avx512")
    new = proto_of(result.module)
    assert "onnxruntime-pooled" in str(result) and "MaxPool" not in ops_on_images(new)
    assert_same(new, model, x=drawn(2, 384, 28, 28))


def test_the_runtime_does_not_join_a_shuffle_of_pixels_to_a_transpose(tmp_path):
    """Joined, they move single elements, and take ten times as long."""
    text = """g (float[1, 16, 20, 20] x) => (float[1, 12, 40, 40] y) {
      y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)
    }"""
    model = model_of(text, w=(16, 12, 4, 4))
    new = eqsat.optimize(module_of(model), apply=["transpose-conv-to-conv"]).module
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "run.onnx")
    onnxruntime.InferenceSession(proto_of(new).SerializeToString(), options)
    nodes = onnx.load(tmp_path / "run.onnx").graph.node
    perms = [n.attribute[0].ints for n in nodes if n.op_type == "Transpose"]
    shuffles = [perm for perm in perms if len(perm) > 4]
    assert shuffles and all(perm[-1] == len(perm) - 1 for perm in shuffles)
    assert_same(proto_of(new), model, x=drawn(1, 16, 20, 20))


def test_the_summary_says_which_products_have_no_cost():
    text = """g (float[8, 16] x) => (float[8, 16] y) {
      q = MatMul (x, wq)
      k = MatMul (x, wk)
      turned = Transpose <perm = [1, 0]> (k)
      scores = MatMul (q, turned)
      shares = Softmax (scores)
      y = MatMul (shares, x)
    }"""
    attention = module_of(model_of(text, wq=(16, 16), wk=(16, 16)))
    assert "onnxruntime: not estimated" in str(eqsat.optimize(attention))
    text = text.replace(
        "y = MatMul (shares, x)", "z = MatMul (shares, x)\ny = Relu (z)"
    )
    attention = module_of(model_of(text, wq=(16, 16), wk=(16, 16)))
    assert "the cost leaves out 4 of the matmuls" in str(eqsat.optimize(attention))
    assert "leaves out" not in str(eqsat.optimize(module_of(layer(1, 4, 6))))
