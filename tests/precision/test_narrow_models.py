"""Models that come in few bits run on the kernels, and keep their own values."""

import numpy as np
import pytest

import eqsat

pytestmark = pytest.mark.needs("iree")
rng = np.random.default_rng(0)


def whole(dtype, *shape):
    """Half of them lie at an end of the range, where sums would saturate."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return (
        rng.integers(2 * low - 64, 2 * high + 64, shape).clip(low, high).astype(dtype)
    )


def products(fast):
    assert not fast.notes
    return [k for k in fast.result.report()["kernels"] if k["kind"] == "matmul"]


def compiled(text, *inputs, **weights):
    from onnx_models import model_of, module_of

    module = module_of(model_of(text, **weights))
    fast = eqsat.compile(module, *inputs, target="iree", measure=False)
    assert products(fast)
    return fast


@pytest.mark.needs("onnx", "onnxruntime")
@pytest.mark.parametrize("limit", [40, 127])
def test_a_product_of_bytes_keeps_every_bit(limit):
    x, w = whole(np.uint8, 13, 70), whole(np.int8, 70, 43).clip(-limit - 1, limit)
    text = "g (uint8[n, 70] x, uint8 z) => (int32[n, 43] y) { y = MatMulInteger (x, w, z) }"
    fast = compiled(text, x, np.array(7, np.uint8), w=w)
    for x, zero in (
        (whole(np.uint8, 5, 70), 200),
        (np.full((1, 70), 255, np.uint8), 0),
    ):
        wanted = (x.astype(int) - zero) @ w.astype(int)
        np.testing.assert_array_equal(fast(x, np.array(zero, np.uint8)), wanted)


@pytest.mark.needs("onnx", "onnxruntime")
def test_a_quantized_convolution():
    from helpers import convolved

    text = """g (float[1, 6, 9, 9] x) => (float[1, 16, 9, 9] y) {
        q = QuantizeLinear (x, s, z)
        image = DequantizeLinear (q, s, z)
        filters = DequantizeLinear <axis = 0> (w, steps)
        y = Conv <pads = [1, 1, 1, 1]> (image, filters)
    }"""
    x, w = rng.standard_normal((1, 6, 9, 9), "f"), whole(np.int8, 16, 6, 3, 3)
    steps = rng.random(16, "f")
    fast = compiled(text, x, s=np.float32(1 / 64), z=np.uint8(100), w=w, steps=steps)
    image = np.rint(x * 64).clip(-100, 155).transpose(0, 2, 3, 1) / 64
    wanted = convolved(image, w.transpose(0, 2, 3, 1), padding=[(1, 1)] * 2) * steps
    np.testing.assert_allclose(fast(x), wanted.transpose(0, 3, 1, 2), 1e-5, 1e-4)


@pytest.mark.needs("onnx", "onnxruntime")
def test_weights_of_four_bits():
    text = """g (float[3, 64] x) => (float[3, 24] y) {
        y = com.microsoft.MatMulNBits <K = 64, N = 24, bits = 4, block_size = 32> (x, w, s)
    }"""
    x, w = rng.standard_normal((3, 64), "f"), whole(np.uint8, 24, 2, 16)
    scales = rng.random((24, 2), "f")
    numbers = np.stack([w & 15, w >> 4], -1).reshape(24, 2, 32) - 8.0
    wanted = x @ (numbers * scales[..., None]).reshape(24, 64).T
    np.testing.assert_allclose(compiled(text, x, w=w, s=scales)(x), wanted, 1e-4, 1e-4)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_a_checkpoint_in_sixteen_bits(name):
    import torch

    torch.manual_seed(0)
    nn, dtype = torch.nn, getattr(torch, name)
    model = nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 40)).to(dtype)
    x = torch.randn(9, 64, dtype=dtype)
    fast = eqsat.compile(model, x, measure=False)
    assert len(products(fast)) == 2
    step = torch.finfo(dtype).eps
    torch.testing.assert_close(fast(2 * x), model(2 * x), rtol=step, atol=2 * step)
