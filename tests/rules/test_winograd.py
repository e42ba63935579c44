import random as randomness
import re

import numpy as np
import oracle
import pytest
from helpers import assert_close, convolved, op_counts, optimized, random, run, tensor

import eqsat
from eqsat import ops
from eqsat.rulecheck.why import why
from eqsat.rules import select

LAYOUTS = {
    "nhwc_fhwc": ((0, 1, 2, 3), (0, 1, 2, 3)),
    "nhwc_hwcf": ((0, 1, 2, 3), (1, 2, 3, 0)),
    "nchw_fchw": ((0, 3, 1, 2), (0, 3, 1, 2)),
}
RULES = {"winograd-f2x3": 3, "winograd-f4x3": 3, "winograd-f2x5": 5}


def linalg_conv(x, w, out, layout="nhwc_fhwc", elements=("f32", "f32"), attributes=""):
    a, b, c = tensor(x, elements[0]), tensor(w, elements[0]), tensor(out, elements[1])
    return f"""func.func @main(%x: {a}, %w: {b}, %o: {c}) -> {c} {{
  %r = linalg.conv_2d_{layout} {{{attributes}}} ins(%x, %w : {a}, {b}) outs(%o : {c}) -> {c}
  return %r : {c}
}}"""


def random_case(rule, seed):
    rng, r = randomness.Random(seed), RULES[rule]
    size, layout = [(r, r), (1, r), (r, 1)][seed % 3], list(LAYOUTS)[seed // 3 % 3]
    x = random(
        (rng.randint(1, 2), rng.randint(5, 12), rng.randint(5, 12), 3), seed=seed
    )
    w = random((rng.randint(1, 4), *size, 3), seed=seed)
    init = random(convolved(x, w).shape, seed=seed + 1)
    image, filters = LAYOUTS[layout]
    inputs = [
        np.ascontiguousarray(a.transpose(p))
        for a, p in ((x, image), (w, filters), (init, image))
    ]
    return (
        linalg_conv(*(a.shape for a in inputs), layout),
        inputs,
        (convolved(x, w) + init).transpose(image),
    )


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("seed", range(9))
def test_any_layout_size_and_outs(rule, seed):
    text, inputs, expected = random_case(rule, seed)
    after = optimized(text, apply=rule)
    assert op_counts(after)["linalg.winograd_output_transform"] == 1
    assert "linalg.conv" not in after
    assert_close(run(after, *inputs), expected)
    expanded = optimized(after, target="iree")
    assert "winograd" not in expanded
    assert_close(run(expanded, *inputs), expected)


@pytest.mark.needs("llvm")
@pytest.mark.parametrize("rule", RULES)
def test_a_folded_filter_meets_transforms_that_mlir_lowers(rule):
    x, w = random((1, 9, 10, 2)), random((3, RULES[rule], RULES[rule], 2))
    b = eqsat.Builder()
    module = b.build(
        ops.conv(b.input(x.shape), b.constant(w), b.constant([[[[0]]]]), ops.Window())
    )
    after = optimized(module, apply=rule)
    assert "filter_transform" not in after and "input_transform" in after
    assert_close(oracle.run_llvm(after, "main", [x])[0], convolved(x, w))


def test_ops_come_in_the_order_of_upstream():
    after = optimized(
        linalg_conv((1, 9, 9, 2), (2, 3, 3, 2), (1, 7, 7, 2)), apply="winograd-f4x3"
    )
    found = re.findall(r"= (?:linalg|tensor)\.(?!empty)(\w+)", str(after))
    assert found == [
        *("winograd_filter_transform", "pad", "winograd_input_transform"),
        *("collapse_shape", "collapse_shape", "fill", "batch_matmul", "expand_shape"),
        *("pad", "winograd_output_transform", "extract_slice"),
    ]
    filters, tiles = re.findall(r"collapse_shape.* into tensor<(.*)xf32>", str(after))
    assert (filters, tiles) == ("36x2x2", "36x4x2")


def test_tosa_stays_tosa_with_a_dynamic_batch():
    b, w, padding = eqsat.Builder(), random((4, 3, 3, 2)), ((1, 0), (2, 1))
    y = ops.conv(
        b.input([None, 6, 7, 2]),
        b.constant(w),
        b.constant([[[[1]]]]),
        ops.Window(padding=padding),
    )
    after = optimized(b.build(y, dialect="tosa"), apply="winograd-f2x3")
    assert "conv2d" not in after and "linalg" not in after
    for batch in (1, 3):
        x = random((batch, 6, 7, 2))
        assert_close(run(after, x), convolved(x, w, padding=padding) + 1)


@pytest.mark.parametrize("target", ["linalg", "numpy", "iree"])
@pytest.mark.parametrize("rule", RULES)
def test_a_dynamic_image_is_right_at_every_size(rule, target):
    r, padding = RULES[rule], ((2, 2), (1, 3))
    b, w = eqsat.Builder(), random((4, r, r, 4))
    x = b.input([None, None, None, 4])
    window = ops.Window(padding=padding)
    shift = ops.conv(x, b.constant(w[:, :1, :1]), b.constant([[[[1]]]]), ops.Window())
    # One bias varies over the image, and so is padded to whole tiles too.
    same = ops.Window(padding=((r // 2, r // 2),) * 2)
    results = (
        ops.conv(x, b.constant(w), b.constant([[[[1]]]]), window),
        ops.conv(x, b.constant(w), shift, same),
    )
    result = eqsat.optimize(b.build(*results), apply=rule, target=target)
    assert [r.rules for r in result.rewrites] == [(rule,)] * 2
    for shape in [(1, 1, 1), (2, 2, 7), (1, 3, 4), (1, 8, 5), (3, 9, 10)]:
        x = random((*shape, 4))
        plain, biased = result.module.run(x)
        assert_close(plain, convolved(x, w, padding=padding) + 1)
        shift = convolved(x, w[:, :1, :1]) + 1
        assert_close(biased, convolved(x, w, padding=same.padding) + shift)


def test_f16_sums_into_f32():
    x, w = random((1, 6, 6, 4), "f16"), random((2, 3, 3, 4), "f16")
    text = linalg_conv(x.shape, w.shape, (1, 4, 4, 2), elements=("f16", "f32"))
    after = optimized(text, apply="winograd-f4x3", tolerance=5e-2)
    assert "batch_matmul" in after
    assert_close(run(after, x, w, np.zeros((1, 4, 4, 2), "f")), convolved(x, w), 5e-2)


def test_f64_keeps_its_accuracy():
    x, w = random((1, 6, 6, 4), "f64"), random((2, 3, 3, 4), "f64")
    after = optimized(
        linalg_conv(x.shape, w.shape, (1, 4, 4, 2), elements=("f64", "f64")),
        apply="winograd-f4x3",
    )
    assert "linalg.conv" not in after and "linalg.winograd" not in after
    assert_close(run(after, x, w, np.zeros((1, 4, 4, 2))), convolved(x, w), 1e-13)


@pytest.mark.parametrize(
    ("size", "out", "element", "attributes", "reason"),
    [
        (2, 8, "f32", "", "the filter is not 3x3"),
        (3, 4, "f32", "strides = dense<2> : tensor<2xi64>", "it has a stride"),
        (3, 5, "f32", "dilations = dense<2> : tensor<2xi64>", "it has a dilation"),
        (3, 7, "i32", "", "integers would be rounded"),
        (3, 7, "f16", "", "is above the tolerance"),
    ],
)
def test_it_declines_with_the_reason(size, out, element, attributes, reason):
    text = linalg_conv(
        (1, 9, 9, 2),
        (2, size, size, 2),
        (1, out, out, 2),
        elements=(element, element),
        attributes=attributes,
    )
    assert "winograd" not in optimized(text, apply="winograd-f4x3")
    [line] = why(eqsat.optimize(eqsat.parse(text)), select("winograd-f4x3"))
    assert "declined" in line and reason in line


@pytest.mark.parametrize("target", ["iree", "numpy"])
@pytest.mark.parametrize(
    ("size", "channels", "fastest"),
    [
        (56, 64, "winograd-f4x3"),
        (28, 128, "winograd-f4x3"),
        (7, 512, "winograd-f2x3"),
        (56, 256, "winograd-f4x3"),
    ],
)
def test_the_cautious_profile_picks_what_won_on_skylake_and_zen_4(
    target, size, channels, fastest
):
    b = eqsat.Builder()
    w, bias = b.constant(random((channels, 3, 3, channels))), b.constant([[[[0]]]])
    y = ops.conv(
        b.input([1, size, size, channels]),
        w,
        bias,
        ops.Window(padding=((1, 1), (1, 1))),
    )
    result = eqsat.optimize(
        b.build(y, dialect="tosa"), target=target, profile="cautious"
    )
    assert [r.rules[-1] for r in result.rewrites] == [fastest]
