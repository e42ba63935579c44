"""No NaN is lost where a rule sums factors and an infinity comes in."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, convolved, on_iree, op_counts, optimized, random, run

import eqsat
from eqsat import ops, rules
from eqsat.builder import module_of
from eqsat.formats.mlir.linalg.write import LINALG
from eqsat.ops.arithmetic import min_number
from eqsat.rulecheck.cases import Finder

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")
TARGETS = ["portable", "linalg", "numpy", "iree"]
ACTIVATIONS = {
    "relu": (lambda y: ops.maximum(y, ops.scalar(0, y)), lambda y: np.maximum(y, 0)),
    "tanh": (ops.tanh, np.tanh),
}


def with_infinity(shape):
    x = random(shape)
    x.flat[1] = -np.inf
    return x


def assert_no_nan_is_lost(actual, expected):
    assert np.isnan(expected).any() and np.isnan(actual[np.isnan(expected)]).all()
    finite = np.isfinite(actual)
    assert finite.mean() > 0.3
    assert_close(actual[finite], expected[finite])


def chain(constant):
    """A builder, `(x a) b` where `x (a b)` is far cheaper, its inputs and its value."""
    builder, arrays = eqsat.Builder(), [random((16, 256)), random((256, 16))]
    x = builder.input([512, 16])
    a, b = (builder.constant(w) if constant else builder.input(w.shape) for w in arrays)
    first = with_infinity((512, 16))
    arrays = [w / 16 for w in arrays] if not constant else arrays
    inputs = [first] if constant else [first, *arrays]
    return (
        builder,
        ops.matmul(ops.matmul(x, a), b),
        inputs,
        first @ arrays[0] @ arrays[1],
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("constant", [False, True])
def test_regrouped_matmuls_keep_a_nan_through_a_relu(target, constant):
    builder, y, inputs, product = chain(constant)
    after = optimized(builder.build(ACTIVATIONS["relu"][0](y)), target=target)
    assert "512x256" not in after
    assert_no_nan_is_lost(run(after, *inputs), np.maximum(product, 0))


@pytest.mark.needs("iree")
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_iree_does_not_fold_the_guard_away(activation):
    (builder, y, inputs, product), (term, function) = (
        chain(True),
        ACTIVATIONS[activation],
    )
    after = optimized(builder.build(term(y)), target="iree")
    assert "512x256" not in after
    [found] = on_iree(after, inputs)
    assert_no_nan_is_lost(np.asarray(found), function(product))


@pytest.mark.parametrize("target", TARGETS)
def test_an_absorbed_residual_keeps_a_nan_as_a_matmul_too(target):
    b, w = eqsat.Builder(), np.full((5, 5), -0.2, "f")
    x, bias = b.input([2, 7, 9, 5]), b.constant(np.ones((1, 1, 1, 5)))
    y = ops.add(ops.conv(x, b.constant(w[:, None, None]), bias, ops.Window()), x)
    x = with_infinity((2, 7, 9, 5))
    after = optimized(b.build(ops.tanh(y)), target=target)
    assert_no_nan_is_lost(run(after, x), np.tanh(x @ w + 1 + x))


def test_a_chain_that_is_only_returned_has_no_guard():
    builder, y, *_ = chain(False)
    after = optimized(builder.build(ops.add(y, y)))
    assert "512x256" not in after and "sub" not in after


def test_a_chain_that_is_not_regrouped_has_no_guard():
    b = eqsat.Builder()
    x, y, z = (b.input(shape) for shape in ([20, 24], [24, 24], [24, 24]))
    assert "sub" not in optimized(b.build(ops.tanh(ops.matmul(ops.matmul(x, y), z))))


def test_a_mask_of_infinities_comes_after_the_guard():
    builder, y, inputs, _ = chain(False)
    mask = np.triu(np.full((512, 16), -np.inf, "f"), 1)
    after = optimized(builder.build(ops.softmax(ops.add(y, builder.constant(mask)), 1)))
    x = random((512, 16))
    powers = np.exp(x.astype("d") @ inputs[1] @ inputs[2] + mask)
    assert "512x256" not in after
    assert_close(run(after, x, *inputs[1:]), powers / powers.sum(1, keepdims=True))


def test_a_chain_is_guarded_before_a_call():
    builder, y, inputs, product = chain(True)
    text = str(builder.build(y, dialect="linalg"))
    result, type_ = text.partition("return ")[2].partition("\n")[0].split(" : ")
    callee = f"""func.func private @squash(%y: {type_}) -> {type_} {{
      %r = math.tanh %y : {type_}
      return %r : {type_}
    }}"""
    call = f"%r = call @squash({result}) : ({type_}) -> {type_}\nreturn %r"
    text = text.replace(f"return {result}", call).replace(
        "module {", "module {" + callee
    )
    after = optimized(text)
    assert op_counts(after)["linalg.matmul"] == 1
    assert_no_nan_is_lost(eqsat.parse(after).run(*inputs)[0], np.tanh(product))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_folded_upsampling_keeps_a_nan(activation):
    b, (term, function) = eqsat.Builder(), ACTIVATIONS[activation]
    w, twice = random((4, 3, 3, 4)) / 6, np.arange(8).repeat(2).tolist()
    large = ops.take(ops.take(b.input([1, 8, 8, 4]), 1, twice), 2, twice)
    y = ops.conv(large, b.constant(w), b.constant(np.zeros((1, 1, 1, 4))), ops.Window())
    after = optimized(
        b.build(term(y), dialect="linalg"),
        apply=["recognise-resize", "fold-upsampling"],
    )
    x = with_infinity((1, 8, 8, 4))
    x[0, 4, 4, 0] = np.inf
    assert "1x16x16x4" not in after
    expected = function(convolved(x.repeat(2, 1).repeat(2, 2), w))
    assert_no_nan_is_lost(run(after, x), expected)


@pytest.mark.parametrize("target", ["numpy", "iree"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_recognised_blend_keeps_a_nan(target, activation):
    b, (term, function) = eqsat.Builder(), ACTIVATIONS[activation]
    low, far = np.arange(31).repeat(2), np.tile(np.float32([0.25, 0.75]), 31)[:, None]
    x = b.input([32, 64])
    near, other = (ops.take(x, 0, p.tolist()) for p in (low, low + 1))
    y = ops.add(near, ops.mul(ops.sub(other, near), b.constant(far)))
    result = eqsat.optimize(b.build(term(y)), target=target, validate=False)
    a = with_infinity((32, 64))
    assert "recognise-resize" in str(result.report())
    expected = function(a[low] + (a[low + 1] - a[low]) * far)
    assert_no_nan_is_lost(result.module.run(a)[0], expected)


@pytest.mark.parametrize(
    "rule",
    [r for r in rules.built_in() if r.error is not None and not r.sums_factors],
    ids=lambda rule: f"{rule.name}-{rule.function.__name__}",
)
def test_no_other_rule_needs_a_guard(rule):
    rng = np.random.default_rng(0)
    cases = list(itertools.islice(Finder(rule, 1, 30_000, [ops.element("f32")]), 3))
    assert cases
    for case in cases:
        inputs = [
            rng.standard_normal(x.shape).astype(x.element.dtype) for x in case.inputs
        ]
        for x in [x for x in inputs if x.size and x.dtype.kind == "f"][:1]:
            x.flat[rng.integers(x.size, size=2)] = np.inf
        sides = (
            module_of(case.inputs, side, LINALG) for side in (case.left, case.right)
        )
        for left, right in zip(*(side.run(*inputs) for side in sides), strict=True):
            assert np.isnan(right[np.isnan(left)]).all()


def test_a_guard_that_any_form_of_a_new_value_would_need_is_priced():
    b = eqsat.Builder()
    image, w = b.input([3, 8, 4, 5]), b.constant(random((8, 3, 3, 8)))
    bias, same = b.constant(random((1, 1, 1, 8))), ops.Window(padding=((1, 1), (1, 1)))

    def planar(kind, x, w):
        found = kind(ops.transpose(x, (0, 2, 3, 1)), w, bias, same)
        return ops.transpose(found, (0, 3, 1, 2))

    x = planar(ops.conv, image, w)
    y = planar(ops.depthwise_conv, x, b.constant(random((3, 3, 8))))
    result = eqsat.optimize(b.build(ops.tanh(y + x), dialect="tosa"))
    assert result.cost_after <= result.cost_before


@pytest.mark.parametrize("scale", [0, 1e-20])
def test_a_branch_that_adds_nothing_to_the_filter_keeps_its_nan(scale):
    b = eqsat.Builder()
    x, w = b.input([1, 1, 1, 1]), b.constant(np.full((1, 1, 1, 1), -2))
    y = ops.conv(x, w, b.constant(np.ones((1, 1, 1, 1))), ops.Window())
    text = optimized(b.build(ops.maximum(y + (x * scale + -0.0), 0)))
    assert np.isnan(run(text, np.full((1, 1, 1, 1), np.inf, "f"))).all()


@pytest.mark.parametrize("options", [{}, {"apply": "reorder-matmuls"}])
def test_a_true_infinity_reaches_a_minimum_that_ignores_nan(options):
    b, ones = eqsat.Builder(), np.ones((8, 8), np.float32)
    left, right = b.input((64, 8)), b.input((8, 64))
    product = ops.matmul(ops.matmul(left, right), b.constant(np.ones((64, 1))))
    module = b.build(min_number(product, 1))
    inputs = np.full((64, 8), -np.inf, np.float32), np.tile(ones, (1, 8))
    [found] = eqsat.optimize(module, validate=False, **options).module.run(*inputs)
    np.testing.assert_array_equal(found, np.full((64, 1), -np.inf))


@pytest.mark.parametrize("size", ["n", -1, 2.5])
def test_a_builder_refuses_what_is_no_size(size):
    with pytest.raises(eqsat.Error, match="is no size; a dynamic one is None"):
        eqsat.Builder().input([2, size])
