"""Slices and their kin move through any op, by its roles, and only where that can pay."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, command, op_counts, random

import eqsat
from eqsat import Type, Value, ops, require, rules, testing
from eqsat.ir.value import WITH_ROLES
from eqsat.rulecheck import soundness
from eqsat.rulecheck.why import why


def built(function, *arrays, **options):
    """The optimized result of a function of terms, and its values on the arrays."""
    b = eqsat.Builder()
    outputs = function(*(b.input(a.shape) for a in arrays))
    module = b.build(*outputs) if isinstance(outputs, tuple) else b.build(outputs)
    result = eqsat.optimize(module, validate=False, **options)
    assert result.stop_reason == "saturated"
    return result, result.module.run(*arrays)


def weights(array):
    return ops.constant(array, ops.element("f32"))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def used(result):
    return {name for rewrite in result.rewrites for name in rewrite.rules}


def test_one_row_rises_through_three_layers():
    x, ws = random((2048, 64)), [random((64, 64), seed=i) for i in range(3)]

    def layers(y):
        for w in ws:
            y = ops.softmax(ops.tanh(ops.matmul(y, weights(w))), 1)
        return ops.slice_(y, (2047, 0), (1, 64))

    result, (found,) = built(layers, x)
    for w in ws:
        x = softmax(np.tanh(x @ w))
    assert_close(found, x[2047:])
    assert "raise-slice" in used(result)
    assert result.cost_after * 20 < result.cost_before


@eqsat.custom_op(
    "demo.scaled_sort",
    numpy=lambda x, scale: np.sort(x) * scale,
    cost=lambda term: 1e-8 * term.type.size,
    roles="...*,...*->...*",
)
def scaled_sort(x: Value, scale: Value) -> Type:
    require(x.element.name == "f32" == scale.element.name, "it takes f32")
    require(x.rank == scale.rank > 0, "the ranks differ")
    require(
        all(m in (1, n) for n, m in zip(x.shape, scale.shape, strict=True)), "no fit"
    )
    return x.type


def test_a_slice_moves_through_a_users_op_along_the_axes_that_it_follows():
    x, scale = random((50, 6, 8)), random((50, 1, 8))
    result, (found,) = built(
        lambda x, s: ops.slice_(scaled_sort(x, s), (3, 2, 1), (1, 2, 4)), x, scale
    )
    assert_close(found, (np.sort(x) * scale)[3:4, 2:4, 1:5])
    assert "raise-slice" in used(result)
    assert "(tensor<1x2x8xf32>, tensor<1x1x8xf32>) -> tensor<1x2x8xf32>" in str(
        result.module
    )


@pytest.mark.parametrize(("perm", "left"), [((1, 0, 2), 0), ((0, 2, 1), 3)])
def test_a_transpose_moves_through_a_users_op_unless_it_moves_a_whole_axis(perm, left):
    x, scale = random((4, 4, 4)), random((4, 4, 4), seed=1)

    def function(x, s):
        return ops.transpose(
            scaled_sort(*(ops.transpose(v, perm) for v in (x, s))), perm
        )

    result, (found,) = built(function, x, scale)
    assert_close(
        found, (np.sort(x.transpose(perm)) * scale.transpose(perm)).transpose(perm)
    )
    assert op_counts(result.module)["linalg.transpose"] == left


def test_the_checker_refutes_a_users_wrong_roles(tmp_path):
    source = """import numpy as np
from eqsat import *
(x,) = variables("x")
@custom_op("demo.flip", numpy=lambda x: x[..., ::-1], roles="...->...")
def flip(x: Value) -> Type:
    return x.type
flip_twice = rule(flip(flip(x)), name="flip-twice")(lambda x: x)
"""
    (tmp_path / "flip.py").write_text(source)
    done = command("rules", "check", "raise-slice", "flip.py", cwd=tmp_path)
    assert done.returncode == 1 and "FAILED  raise-slice" in done.stdout


def attention_layer(x, ws, xp):
    """One encoder layer, written once for terms and for arrays."""
    (b, s, d), heads = x.shape, 2
    rows = xp.reshape(x, (b * s, d))

    def split(w):
        y = xp.reshape(xp.matmul(rows, w), (b, s, heads, d // heads))
        return xp.reshape(xp.transpose(y, (0, 2, 1, 3)), (b * heads, s, d // heads))

    q, k, v = map(split, ws)
    scores = xp.matmul(q, xp.transpose(k, (0, 2, 1)))
    mixed = xp.matmul(softmax(scores) if xp is np else ops.softmax(scores, 2), v)
    mixed = xp.transpose(xp.reshape(mixed, (b, heads, s, d // heads)), (0, 2, 1, 3))
    return xp.add(x, xp.tanh(xp.reshape(mixed, (b, s, d))))


@pytest.mark.parametrize("batch", [1, 3])
def test_the_last_token_rises_through_the_last_layer_and_no_further(batch):
    x = random((batch, 24, 16))
    ws = [[random((16, 16), seed=3 * i + j) / 4 for j in range(3)] for i in range(3)]

    def model(y):
        for layer in ws:
            y = attention_layer(y, map(weights, layer), ops)
        return ops.slice_(y, (0, 23, 0), (batch, 1, 16))

    result, (found,) = built(model, x)
    for layer in ws:
        x = attention_layer(x, layer, np)
    assert_close(found, x[:, 23:])
    assert f"-> tensor<{2 * batch}x1x24xf32>" in str(result.module)
    lines = why(result, rules.select("raise-slice"))
    assert any("chosen" in line for line in lines)
    matches = result.report()["functions"][0]["saturation"][0]["rules"]
    assert next(r["matches"] for r in matches if r["name"] == "raise-slice") < 80


def test_the_last_row_of_a_dynamic_length_rises():
    b, w = eqsat.Builder(), random((8, 8))
    x = b.input([1, None, 8])
    n = x.shape[1]
    y = ops.reshape(ops.matmul(ops.reshape(x, (n, 8)), weights(w)), (1, n, 8))
    result = eqsat.optimize(b.build(ops.slice_(ops.tanh(y), (0, n - 1, 0), (1, 1, 8))))
    assert "tensor<1x8xf32>, tensor<8x8xf32>" in str(result.module)
    for array in (random((1, 1, 8)), random((1, 37, 8))):
        assert_close(result.module.run(array)[0], np.tanh(array @ w)[:, -1:])


def test_a_slice_of_what_is_needed_whole_stays():
    def both(x):
        y = ops.tanh(ops.exp(x))
        return y, ops.slice_(y, (0, 0), (1, 8))

    result, _ = built(both, random((64, 8)))
    (line,) = why(result, rules.select("raise-slice"))
    assert "declined: all of the op's result is needed" in line


def test_a_take_rises_and_a_repetition_sinks():
    x, w, rows = random((200, 32)), random((32, 32)), [7, 3, 150]
    result, (found,) = built(
        lambda x: ops.take(ops.tanh(ops.matmul(x, weights(w))), 0, rows), x
    )
    assert_close(found, np.tanh(x @ w)[rows])
    assert "tensor<3x32xf32>, tensor<32x32xf32>" in str(result.module)
    rows = np.repeat(range(200), 3).tolist()
    result, (found,) = built(lambda x: ops.matmul(ops.take(x, 0, rows), weights(w)), x)
    assert_close(found, x[rows] @ w)
    assert "tensor<200x32xf32>, tensor<32x32xf32>" in str(result.module)


def test_padding_and_broadcasts_sink_past_a_matmul():
    x, w = random((1, 64)), random((64, 64))

    def padded(x):
        y = ops.pad(x, weights(0), (2, 0), (97, 0))
        return ops.exp(ops.matmul(y, weights(w / 8)))

    result, (found,) = built(padded, x)
    assert_close(found, np.exp(np.pad(x, [(2, 97), (0, 0)]) @ w / 8))
    assert "tensor<1x64xf32>, tensor<64x64xf32>" in str(result.module)
    result, (found,) = built(
        lambda x: ops.matmul(ops.broadcast(x, (99, 64)), weights(w)), x
    )
    assert_close(found, np.broadcast_to(x @ w, (99, 64)))
    assert "tensor<1x64xf32>, tensor<64x64xf32>" in str(result.module)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_shared_cache_is_only_read(batch):
    q = random((batch, 6, 1, 16))
    past, new = (
        [random((batch, 2, n, 16), seed=i) for i in range(2)] for n in (255, 1)
    )

    def repeated(old, last):
        both = ops.reshape(ops.concat([old, last], 2), (batch, 2, 1, 256, 16))
        copies = ops.broadcast(both, (batch, 2, 3, 256, 16))
        return ops.reshape(copies, (batch, 6, 256, 16))

    def attend(q, keys, values, key, value):
        k = ops.mul(ops.transpose(repeated(keys, key), (0, 1, 3, 2)), 0.25)
        k, q = ops.reshape(k, (6 * batch, 16, 256)), ops.reshape(q, (6 * batch, 1, 16))
        v = ops.reshape(repeated(values, value), (6 * batch, 256, 16))
        return ops.matmul(ops.softmax(ops.matmul(q, k), 2), v)

    result, (found,) = built(attend, q, *past, *new)
    k, v = (np.concatenate(p, 2).repeat(3, 1) for p in zip(past, new, strict=True))
    assert_close(found, (softmax(q @ k.swapaxes(2, 3) / 4) @ v).reshape(-1, 1, 16))
    text = str(result.module)
    assert "256x16x" not in text and "16x256x" not in text and "16x255x" not in text
    large = {
        line.split()[2]
        for line in text.splitlines()[1:]
        if "255x16x" in line and " = " in line
    }
    assert large <= {
        "tensor.collapse_shape",
        "tensor.expand_shape",
        "linalg.batch_matmul",
    }


@pytest.mark.parametrize("count", [2, 5, 100])
def test_a_concat_of_all_the_slices_is_the_tensor(count):
    def function(x):
        parts = [ops.slice_(x, (0, 2 * i), (4, 2)) for i in range(count)]
        return ops.exp(ops.concat(parts, 1))

    x = random((4, 2 * count))
    result, (found,) = built(function, x)
    assert_close(found, np.exp(x))
    assert "concat" not in str(result.module) and "slice" not in str(result.module)


def test_a_slice_of_a_concat_reads_its_parts():
    a, b, c = (random((4, 5), seed=i) for i in range(3))
    result, (found,) = built(
        lambda *xs: ops.slice_(ops.concat(xs, 1), (0, 5), (4, 5)), a, b, c
    )
    assert_close(found, b)
    assert "tensor." not in str(result.module)


def test_an_op_on_two_reshapes_needs_neither():
    b = eqsat.Builder()
    x, y = b.input([6, 4]), b.input([6, 4])
    start = ops.mul(ops.reshape(x, (2, 3, 4)), ops.reshape(y, (2, 3, 4)))
    goal = ops.reshape(ops.mul(x, y), (2, 3, 4))
    testing.assert_reached(b.build(start), b.build(goal), rules="sink-reshape")


#: An op of each kind that a rule must be seen to pass.
PASSED = {
    "sink-transpose": "add select cast reduce pool softmax argmax pad concat slice take reverse interpolate reshape",
    "raise-slice": "mul matmul conv depthwise_conv reduce pool softmax transpose reshape broadcast pad concat take resize gather",
    "raise-take": "sub matmul conv softmax transpose reshape",
    "sink-take": "div matmul reduce transpose slice",
    "sink-broadcast": "matmul reduce softmax pool",
    "sink-pad": "exp maximum matmul reduce transpose",
    "sink-concat": "sub matmul softmax reduce reshape",
}


@pytest.mark.parametrize("rare", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", PASSED)
def test_each_rule_is_sound_through_each_op(name, rare):
    declared = {op.name: op for op in reversed(WITH_ROLES)}
    for op in PASSED[name].split():
        judgement = soundness.check(
            rules.select(name)[0], 4 if rare else 8, ops=[declared[op]], rare=rare
        )
        assert (op, judgement.fault) == (op, "")


def test_every_slice_of_a_reshape_that_rises_keeps_its_elements():
    x = np.arange(24, dtype=np.float32)
    shapes = [(24,), (4, 6), (6, 4), (2, 3, 4), (2, 1, 12)]
    (rule,) = rules.select("raise-slice")
    risen = 0
    for old, new in itertools.permutations(shapes, 2):
        spans = [
            {(0, n, 1), (n - 1, 1, 1), (0, (n + 1) // 2, 2), (n // 2, n - n // 2, 1)}
            for n in new
        ]
        for region in itertools.product(*spans):
            f = eqsat.egraph.rule.Function(ops.reshape, (new,))
            try:
                term = rule.function(
                    f, [weights(x.reshape(old))], *zip(*region, strict=True)
                )
            except eqsat.Error:
                continue
            index = tuple(slice(a, a + n * k, k) for a, n, k in region)
            np.testing.assert_array_equal(ops.array_of(term), x.reshape(new)[index])
            risen += 1
    assert risen > 250


def test_tokens_become_an_image_and_back_without_a_transpose():
    x = random((2, 12, 5))

    def through_an_image(y):
        image = ops.reshape(ops.transpose(y, (0, 2, 1)), (2, 5, 3, 4))
        flat = ops.reshape(ops.softmax(image, 3), (2, 5, 12))
        return ops.transpose(flat, (0, 2, 1))

    result, (found,) = built(through_an_image, x)
    wanted = softmax(x.transpose(0, 2, 1).reshape(2, 5, 3, 4))
    assert_close(found, wanted.reshape(2, 5, 12).transpose(0, 2, 1))
    assert "transpose" not in str(result.module)


def test_a_slice_of_a_constant_from_a_dynamic_position_is_not_folded():
    b = eqsat.Builder()
    x, table = b.input([None, 4]), np.arange(36, dtype="f").reshape(9, 4)
    rows = ops.slice_(b.constant(table), [0, 0], x.shape)
    last = ops.slice_(ops.tanh(x + rows), [x.shape[0] - 1, 0], [1, 4])
    given = np.full((3, 4), -9, "f")
    [found] = eqsat.optimize(b.build(last), validate=False).module.run(given)
    assert np.allclose(found, np.tanh(given[2:] + table[2]))
