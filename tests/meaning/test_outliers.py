"""An odd pixel stays within its windows, and there gives what the direct sum does.

Expected results are PyTorch's. Each test compiles several layers as one program.
"""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import graph_of, runner_of, with_kernels

import eqsat
from eqsat import ops, rules
from eqsat.formats.onnx.ops import planar
from eqsat.ir.types import F32
from eqsat.ops.containment import contained
from eqsat.ops.products import grouped_conv
from eqsat.ops.sampling import ordinary
from eqsat.rulecheck.cases import Finder
from eqsat.rulecheck.trials import evaluate
from eqsat.targets import find_target

NO_DATA = -3.4e38
#: In an NCHW batch: a pixel, one channel of another, a corner, and most of an image.
PLACES = [np.s_[0, :, 13, 13], np.s_[1, 3, 4, 8], np.s_[1, :, -1, -1], np.s_[0, :, 6:]]
PADDED = ops.Window(padding=((1, 1), (1, 1)))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_contained(run, direct, x, values=(math.nan, math.inf, NO_DATA, 1e6, 1e4)):
    """`run` and `direct` give a list of images for an NCHW batch."""

    def planted(place, value):
        odd = x.copy()
        odd[place] = value
        return odd

    for place in PLACES:
        windows = [np.isnan(y) for y in direct(planted(place, math.nan))]
        for value in values:
            odd = planted(place, value)
            for got, wanted, inside in zip(run(odd), direct(odd), windows, strict=True):
                # Whether a sum of no-data values overflows depends on its order.
                for part in [~inside] if value == NO_DATA else [~inside, inside]:
                    size = np.abs(wanted[part & np.isfinite(wanted)]).max(initial=0)
                    np.testing.assert_allclose(
                        np.asarray(got)[part],
                        wanted[part],
                        rtol=0,
                        atol=1e-4 * size,
                        err_msg=f"{value} at {place}",
                    )


def chosen(result):
    return {name for rewrite in result.rewrites for name in rewrite.rules}


def side_by_side(*layers):
    """A model of all these on one input, and a function that runs it on an array."""
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(layers)

        def forward(self, x):
            return [layer(x) for layer in self.layers]

    model = Model().eval().requires_grad_(False)
    return model, lambda x: [y.numpy() for y in model(torch.from_numpy(x))]


@pytest.fixture
def nn():
    import torch

    torch.manual_seed(0)
    return torch.nn


@pytest.mark.needs("torch", "iree")
def test_compiled_for_iree(nn):
    import torch

    masked = nn.Conv2d(48, 48, 3, padding=1)
    masked.weight.data.flatten(2)[..., 4:] = 0  # no output then shows some pixels
    model, direct = side_by_side(
        nn.Sequential(nn.Conv2d(48, 150, 3, padding=(1, 0)), nn.ReLU()),
        masked,
        nn.Conv2d(48, 40, 5, padding=2),
        nn.Conv2d(48, 48, 3, 2, 1, groups=12),
        nn.Conv2d(48, 96, 3, padding=1, groups=24),
    )
    x = normal(2, 48, 22, 27)
    fast = eqsat.compile(
        model,
        torch.from_numpy(x),
        dynamic_shapes=[{0: torch.export.Dim("batch", max=8)}],
        threads=2,
        measure=False,
        validate=False,
        rules="-groups-to-matmul",
    )
    assert "left out" not in str(fast)
    assert "@window_" in with_kernels(fast.result), "narrow groups have their own loops"
    assert chosen(fast.result) >= {"winograd-f4x3", "winograd-f2x5", "merge-groups"}
    assert_contained(lambda x: fast(torch.from_numpy(x)), direct, x)


def in_nchw(kind, x, layer, window, axes=(0, 2, 3, 1)):
    w = ops.constant(layer.weight.detach().numpy().transpose(axes), F32)
    bias = ops.constant(layer.bias.detach().numpy().reshape(1, 1, 1, -1), F32)
    found = kind(ops.transpose(x, (0, 2, 3, 1)), w, bias, window)
    return ops.transpose(found, (0, 3, 1, 2))


def against_the_direct_sum(name):
    """A target on which even a small layer is better off in another form."""
    target = find_target(name)

    def cost(term):
        wide = term.op is planar and term.args[1].shape[2:] == (3, 3)
        is_direct = wide or term.op in (ops.conv_transpose, grouped_conv)
        return 1.0 if is_direct else target.cost(term)

    return replace(target, cost=cost)


@pytest.mark.needs("torch", "iree")
@pytest.mark.parametrize("target", ["numpy", "iree"])
def test_in_linalg(nn, target):
    plain, up = nn.Conv2d(64, 64, 3, padding=1), nn.ConvTranspose2d(64, 16, 5, 2)
    # One channel is a million times the others, and counts no more.
    plain.weight.data[:, 5] *= 1e-6
    up.weight.data[5] *= 1e-6
    b, x = eqsat.Builder(), normal(2, 64, 24, 24)
    x[:, 5] *= 1e6
    image = b.input(x.shape)
    module = b.build(
        in_nchw(ops.conv, image, plain, PADDED),
        in_nchw(ops.conv_transpose, image, up, ops.Window((2, 2)), (1, 2, 3, 0)),
        dialect="tosa",
    )
    result = eqsat.optimize(
        module,
        target=against_the_direct_sum(target),
        rules="-transpose-conv-to-matmul,-winograd-f2x3",
    )
    assert result.validated
    assert chosen(result) >= {"winograd-f4x3", "transpose-conv-to-conv"}
    fast = eqsat.compile(result.module, x, target=target, rules=[], measure=False)
    assert_contained(fast, side_by_side(plain, up)[1], x)


OWN_WINOGRADS = {"onnxruntime-winograd", "onnxruntime-bands"}


@pytest.mark.needs("torch", "onnx")
@pytest.mark.parametrize(
    ("rule", "opset"),
    [("winograd-f4x3", 11), ("onnxruntime-winograd", 17), ("onnxruntime-bands", 18)],
)
def test_in_onnx(nn, rule, opset):
    import onnx
    import onnx_models

    first, second, third = (nn.Conv2d(c, 32, 3, padding=1) for c in (50, 32, 32))
    text = """g (float[N, 50, 22, 27] x) => (float[N, 32, 22, 27] y, float[N, 32, 22, 27] z) {
      p = Conv <pads = [1, 1, 1, 1]> (x, u, a)
      q = LeakyRelu <alpha = 0.25> (p)
      r = Conv <pads = [1, 1, 1, 1]> (q, v, b)
      y = Add (r, q)
      z = Conv <pads = [1, 1, 1, 1]> (y, w, c)
    }"""
    parameters = (p for layer in (first, second, third) for p in layer.parameters())
    weights = {n: p.detach().numpy() for n, p in zip("uavbwc", parameters, strict=True)}
    result = eqsat.optimize(
        onnx_models.module_of(onnx_models.model_of(text, opset, **weights)),
        target=against_the_direct_sum("onnxruntime"),
        rules=["layout", rule, *(f"-{other}" for other in OWN_WINOGRADS - {rule})],
    )
    new = onnx_models.proto_of(result.module)
    assert result.validated and rule in chosen(result)
    onnx.checker.check_model(new, full_check=True)
    assert onnx_models.ops_of(new).count("If") == 2, "one for each result"

    def direct(x):
        import torch

        with torch.no_grad():
            q = nn.functional.leaky_relu(first(torch.from_numpy(x)), 0.25)
            return [(y := second(q) + q).numpy(), third(y).numpy()]

    run = functools.partial(onnx_models.results, new)
    assert_contained(lambda x: run(x=x), direct, normal(2, 50, 22, 27))


@pytest.mark.needs("onnx")
def test_channels_that_fill_a_block_keep_an_infinity():
    import onnx_models

    text = "g (float[1, 3, 6, 6] x) => (float[1, 8, 4, 4] y) { y = Conv (x, w) }"
    model, x = onnx_models.model_of(text, w=(8, 3, 3, 3)), normal(1, 3, 6, 6)
    result = eqsat.optimize(
        onnx_models.module_of(model), apply="onnxruntime-whole-blocks"
    )
    assert chosen(result)
    x[0, 2, 2, 2] = math.inf
    new = onnx_models.proto_of(result.module)
    got, wanted = (onnx_models.results(each, x=x)[0] for each in (new, model))
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_target_without_convolutions_gets_none_to_fall_back_on():
    b, bias = eqsat.Builder(), ops.constant(np.zeros([1] * 4), F32)
    w = ops.constant(normal(64, 3, 3, 64), F32)
    module = b.build(ops.conv(b.input([1, 56, 56, 64]), w, bias, PADDED))
    without = eqsat.custom_target("without", costs={ops.conv: math.inf})
    for target in ("linalg", without):
        text = str(eqsat.optimize(module, target=target, validate=False).module)
        assert ("scf.if" in text) == ("linalg.conv" in text) == (target == "linalg")


def ordinary_images():
    """In NHWC, and with nothing odd."""
    x = normal(1, 30, 30, 32)
    bordered, dead = x.copy(), np.maximum(x - 1, 0)
    bordered[:, :7] = bordered[:, :, -9:] = dead[:, 5:20, 11:] = 0
    ramp = np.logspace(-2, 2, 30, dtype=np.float32)[:, None]
    scales = np.logspace(-4, 4, 32, dtype=np.float32)
    return [
        x,
        0 * x,
        x * 1e-12,
        x * 1e12,
        x + 100,
        bordered,
        dead,
        x * ramp,
        x * scales,
    ]


@pytest.mark.needs("iree")
@pytest.mark.parametrize("own_dispatches", [False, True])
def test_ordinary_data_is_not_summed_directly(own_dispatches):
    x, bias = (
        eqsat.Builder().input([1, 30, 30, 32]),
        ops.constant(np.zeros([1] * 4), F32),
    )
    w = ops.constant(normal(32, 3, 3, 32), F32)
    [rule] = rules.select("winograd-f4x3")
    fast = rule.function(x, w, bias, PADDED, (0, 0))
    # The direct sum is given negated filters, so that it shows where it was taken.
    told = contained(fast, x, -w, bias, ops.conv, PADDED, (4, 4))
    run = runner_of(
        find_target("cpu" if own_dispatches else "iree"), graph_of([x], [told])
    )

    def share_taken(image):
        wanted = evaluate([direct := ops.conv(x, w, bias, PADDED)], {x: image})[direct]
        return ((run([image])[0] * wanted).sum(3, dtype=float) < 0).mean()

    for i, image in enumerate(ordinary_images()):
        assert share_taken(image) <= 0.01, i
    odd = normal(1, 30, 30, 32)
    odd[0, 13, 13] = 1e6
    assert 0 < share_taken(odd) <= (0.07 if own_dispatches else 1)


def spreads(case, rng):
    """Whether a NaN or a huge input spoils results on the right that it lacks on the left."""
    inputs = {x: np.array(ordinary(x.shape, x.element, rng)) for x in case.inputs}
    planted = inputs[case.inputs[rng.integers(len(inputs))]]
    if planted.dtype != np.float32:
        return False
    at = rng.integers(planted.size)

    def sides(value):
        planted.flat[at] = value
        known = evaluate([*case.left, *case.right], inputs)
        return [
            np.concatenate([known[t].ravel() for t in side], dtype=float)
            for side in (case.left, case.right)
        ]

    with_nan, with_huge = sides(math.nan), sides(1e6)
    outside = np.isfinite(with_nan[0])
    limit = 1e-4 * np.abs(with_huge[0][outside]).max(initial=1)
    return not all(
        np.allclose(right[outside], left[outside], rtol=0, atol=limit)
        for left, right in (with_nan, with_huge)
    )


def test_every_rule_that_spreads_says_so():
    rng, found = np.random.default_rng(0), set()
    for rule in rules.built_in():
        if rule.error is not None and not rule.approximate:
            cases = itertools.islice(Finder(rule, 0, 1000, [F32]).within(300), 10)
            if any(spreads(case, rng) for case in cases for _ in range(2)):
                found.add(rule.name)
    assert found <= {rule.name for rule in rules.built_in() if rule.guard}
    assert found >= {"winograd-f4x3", "merge-groups", "transpose-conv-to-conv"}
