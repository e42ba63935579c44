import numpy as np
import oracle
import pytest
from helpers import NETWORK, assert_close, convolved, op_counts, optimized, random, run

import eqsat
from eqsat import ops, rule, variables

x, y = variables("x y")
T = "tensor<2x3xf32>"


def twice(source, result):
    """Two transposes that cancel."""
    return f"""
    %{result}_t = tosa.transpose {source} {{perms = array<i32: 1, 0>}} : ({T}) -> tensor<3x2xf32>
    %{result} = tosa.transpose %{result}_t {{perms = array<i32: 1, 0>}} : (tensor<3x2xf32>) -> {T}"""


@pytest.mark.parametrize(
    ("target", "rise"),
    [("portable", 1e-5), ("linalg", 1e-5), ("numpy", 1e-5), ("iree", 0.1)],
)
def test_the_same_bytes_and_the_same_cost_the_second_time(target, rise):
    first, second = (
        eqsat.optimize(eqsat.load(NETWORK), target=target) for _ in range(2)
    )
    assert str(first.module) == str(second.module)
    assert (
        first.validated and first.error < 1e-4 and first.cost_after < first.cost_before
    )
    assert ("tosa." in str(first.module)) == (target == "portable")
    again = eqsat.optimize(eqsat.parse(str(first.module)), target=target)
    assert again.cost_after <= again.cost_before * (1 + 1e-5)
    for cost in (again.cost_before, again.cost_after):
        assert cost == pytest.approx(first.cost_after, rel=0.1)
    assert again.cost_after <= first.cost_after * (1 + rise)


def test_unknown_ops_keep_their_order_attributes_and_locations(tmp_path):
    text = f"""module attributes {{my.flag}} {{
  memref.global @table : memref<2xf32> = dense<1.0>
  func.func private @elsewhere({T})
  module @inner {{
    func.func @main(%a: {T} {{my.argument}}) -> {T} {{
      "my.first"() : () -> ()
      {twice("%a", "b")}
      %c = "my.op"(%b) {{mode = #my.mode<fast>}} : ({T}) -> {T} loc("here":1:2)
      "my.last"(%c) : ({T}) -> ()
      {twice("%c", "d")}
      return %d : {T}
    }}
  }}
}}"""
    result = eqsat.optimize(eqsat.parse(text))
    result.module.save(tmp_path / "out.mlir", locations=True)
    after = (tmp_path / "out.mlir").read_text()
    assert [n for n in op_counts(after) if n.startswith(("my.", "tosa"))] == [
        "my.first",
        "my.op",
        "my.last",
    ]
    assert all(
        word in after
        for word in (
            "my.flag",
            "@table",
            "@elsewhere",
            "my.argument",
            "#my.mode<fast>",
            '"here":1:2',
        )
    )
    assert not result.validated
    assert "not validated" in str(result) and "my.first" in str(result)


def test_rules_work_inside_loops_and_in_every_block():
    text = f"""func.func @main(%a: {T}, %n: index, %flag: i1) -> {T} {{
    %zero = arith.constant 0 : index
    %one = arith.constant 1 : index
    {twice("%a", "b")}
    cf.cond_br %flag, ^loop, ^end(%b : {T})
  ^loop:
    %sum = scf.for %i = %zero to %n step %one iter_args(%s = %b) -> {T} {{
      {twice("%s", "c")}
      %d = tosa.add %c, %b : ({T}, {T}) -> {T}
      scf.yield %d : {T}
    }}
    cf.br ^end(%sum : {T})
  ^end(%r: {T}):
    return %r : {T}
  }}"""
    after, a = optimized(text, validate=True), random((2, 3))
    assert "transpose" not in after
    assert_close(run(after, a, 3, True), 4 * a)
    assert_close(run(after, a, 3, False), a)


@pytest.mark.needs("llvm")
@pytest.mark.parametrize("flag", [False, True])
def test_tosa_control_flow_lowers_with_a_condition_of_any_rank(flag):
    text = f"""func.func @main(%c: tensor<1xi1>, %a: {T}) -> {T} {{
      %r = tosa.cond_if %c : tensor<1xi1> -> {T} {{
        %n = tosa.abs %a : ({T}) -> {T}
        tosa.yield %n : {T}
      }} else {{
        tosa.yield %a : {T}
      }}
      return %r : {T}
    }}"""
    after, a = optimized(text, target="linalg"), random((2, 3))
    assert "tosa." not in after
    assert_close(
        oracle.run_llvm(after, "main", [np.array([flag]), a])[0], abs(a) if flag else a
    )


def test_dynamic_sizes_hold_for_every_size():
    b = eqsat.Builder()
    a = b.input([None, None, 3])
    module = b.build(ops.transpose(ops.exp(ops.transpose(a, (2, 0, 1))), (1, 2, 0)))
    after = optimized(module, validate=True)
    assert "transpose" not in after
    for shape in ((1, 1, 3), (4, 2, 3)):
        assert_close(run(after, random(shape)), np.exp(random(shape)))


@rule(ops.tanh(x))
def wrong_for_all(x):
    return x


@rule(ops.absolute(x))
def wrong_for_negatives(x):
    return x


def test_validation_drops_the_faulty_rule_and_keeps_the_rest():
    text = f"func.func @main(%a: {T}) -> {T} {{ {twice('%a', 'b')}\n %c = tosa.tanh %b : ({T}) -> {T}\n return %c : {T} }}"
    result = eqsat.optimize(eqsat.parse(text), rules=["default", wrong_for_all])
    assert "tosa.tanh" in str(result.module) and "transpose" not in str(result.module)
    assert result.validated and "dropped wrong-for-all" in str(result)
    with pytest.raises(eqsat.Error, match="validation failed"):
        eqsat.optimize(eqsat.parse(text), apply=[wrong_for_all])


def test_validation_uses_the_inputs_given():
    b = eqsat.Builder()
    module = b.build(ops.absolute(b.input([4])))
    results = [
        eqsat.optimize(module, rules=[wrong_for_negatives], inputs=[np.full(4, n, "f")])
        for n in (1, -1)
    ]
    assert ["linalg.abs" in str(r.module) for r in results] == [False, True]


def test_generated_inputs_suit_divisions_and_assertions():
    text = """func.func @main(%a: i32, %b: i32) -> i32 {
      %zero = arith.constant 0 : i32
      %two = arith.constant 2 : i32
      %small = arith.cmpi ult, %a, %two : i32
      cf.assert %small, "out of range"
      %same = arith.addi %a, %zero : i32
      %r = arith.divsi %same, %b : i32
      return %r : i32
    }"""
    result = eqsat.optimize(eqsat.parse(text))
    assert (
        result.validated
        and "addi" not in str(result.module)
        and "cf.assert" in str(result.module)
    )


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"node_limit": 80}, "node limit"), ({"time_limit": 0}, "time limit")],
)
def test_a_limit_is_no_error(options, reason):
    result = eqsat.optimize(eqsat.load(NETWORK), **options)
    assert result.stop_reason == reason and reason in str(result)
    assert result.validated and result.cost_after <= result.cost_before


def test_exact_numerics_keep_every_bit():
    result = eqsat.optimize(eqsat.load(NETWORK), numerics="exact")
    image = random((1, 64, 56, 56))
    assert op_counts(result.module)["tosa.transpose"] == 2
    assert (
        result.module.run(image)[0].tobytes()
        == eqsat.load(NETWORK).run(image)[0].tobytes()
    )


def test_apply_changes_nothing_else():
    text = f"""func.func @main(%a: {T}) -> {T} {{
    %dead = tosa.exp %a : ({T}) -> {T}
    %again = tosa.exp %a : ({T}) -> {T}
    {twice("%again", "b")}
    return %b : {T} }}"""
    assert op_counts(optimized(text, apply="fuse-transposes")) == {
        "func.func": 1,
        "tosa.exp": 2,
    }
    assert optimized(text, apply="winograd") == str(eqsat.parse(text))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "ire"}, "did you mean 'iree'"),
        ({"rules": "winograd-f4x4"}, "did you mean 'winograd-f4x3'"),
        ({"numerics": "fast"}, "no numerics mode"),
        ({"tolerance": -1}, "not negative"),
        ({"rules": [3]}, "is not a rule"),
        ({"inputs": []}, "takes 1 input"),
        ({"tune": True}, "no backend"),
        ({"target": "iree", "profile": "cautios"}, "did you mean 'cautious'"),
    ],
)
def test_a_bad_option_is_an_error(options, message):
    with pytest.raises(eqsat.Error, match=message):
        eqsat.optimize(eqsat.load(NETWORK), **options)


@pytest.mark.parametrize(
    "steps",
    [
        [("mul", 1), ("add", 0)],
        [("mul", 2), ("mul", 0.5)],
        [("add", 3), ("sub", 3), ("mul", -1), ("mul", -1)],
    ],
)
def test_constants_that_cancel_are_not_folded_for_ever(steps):
    b = eqsat.Builder()
    w, bias = b.constant(random([32, 3, 3, 32])), b.constant(random([1, 1, 1, 32]))
    y = eqsat.ops.conv(b.input([1, 10, 10, 32]), w, bias, eqsat.ops.Window())
    for name, number in steps:
        y = getattr(eqsat.ops, name)(y, b.constant(np.full([1, 1, 1, 32], number)))
    result = eqsat.optimize(b.build(y), target="iree", node_limit=3000)
    assert result.stop_reason == "saturated" and result.validated


def test_large_hexadecimal_constants_come_out_as_they_went_in():
    w, x = random([80, 64]), random([80, 64], seed=1)
    digits, type_ = w.tobytes().hex().upper(), "tensor<80x64xf32>"
    text = f"""func.func @main(%x: {type_}) -> {type_} {{
      %w = arith.constant dense<"0x{digits}"> : {type_}
      %0 = arith.negf %x : {type_}
      %1 = arith.negf %0 : {type_}
      %2 = arith.mulf %1, %w : {type_}
      return %2 : {type_} }}"""
    output = optimized(text)
    assert f'dense<"0x{digits}">' in output and "resource" not in output
    np.testing.assert_array_equal(run(output, x), x * w)
    for damaged in (digits[8:], "Z" + digits[1:]):
        with pytest.raises(eqsat.Error, match=r"<string>:2:.*(size|hex)"):
            eqsat.parse(text.replace(digits, damaged))


def test_a_constant_that_absorbs_others_is_not_folded_for_ever():
    b, matmul = eqsat.Builder(), eqsat.ops.matmul
    y = matmul(matmul(b.input([1, 1]), b.constant([[0]])), b.constant([[0.5]]))
    assert eqsat.optimize(b.build(y), node_limit=300).stop_reason == "saturated"


@pytest.mark.parametrize(
    ("op", "element"), [(ops.add, "i1"), (ops.maximum, "i32"), (ops.minimum, "i32")]
)
def test_a_value_found_to_be_constant_is_not_rewritten_for_ever(op, element):
    b, x, w = eqsat.Builder(), random([2, 3], element), random([3, 2], element)
    if element == "i32":
        w = -abs(w) if op is ops.minimum else abs(w)
    zero = ops.mul(ops.transpose(b.input([2, 3], element), [1, 0]), 0)
    module = b.build(op(zero, b.constant(w, element)), dialect="linalg")
    result = eqsat.optimize(module, validate=False)
    assert result.stop_reason == "saturated"
    np.testing.assert_array_equal(result.module.run(x)[0], w)


@pytest.mark.needs("llvm", "tosa")
def test_each_result_of_tosa_stays_a_tensor_of_its_own():
    b, ops, x = eqsat.Builder(), eqsat.ops, random([3])
    a = b.input([3])
    results = ops.negate(ops.negate(a)), ops.absolute(a), ops.mul(ops.absolute(a), 1)
    text = optimized(b.build(*results, dialect="tosa"))
    assert op_counts(text).keys() == {"func.func", "tosa.abs", "tosa.identity"}
    assert optimized(text) == text
    actual = oracle.run_reference(text, "main", [x])
    np.testing.assert_array_equal(actual, [x, abs(x), abs(x)])


@pytest.mark.needs("llvm")
def test_winograd_on_a_dynamic_batch_is_right_on_llvm():
    b, x, w = eqsat.Builder(), random([2, 6, 6, 3]), random([4, 3, 3, 3])
    zero, window = b.constant(np.zeros([1, 1, 1, 4])), eqsat.ops.Window()
    y = eqsat.ops.conv(b.input([None, 6, 6, 3]), b.constant(w), zero, window)
    text = optimized(b.build(y), apply="winograd-f2x3")
    assert "conv_2d" not in text
    assert_close(oracle.run_llvm(text, "main", [x])[0], convolved(x, w))


@pytest.mark.parametrize("op", [ops.add, ops.mul])
def test_large_constants_that_cancel_are_not_merged_for_ever(op):
    b, shape = eqsat.Builder(), [70, 70]
    first, second = (2.0 ** random(shape, "i8", seed).clip(-2, 2) for seed in (1, 2))
    last = -(first + second) if op is ops.add else 1 / (first * second)
    y = ops.exp(b.input(shape))
    for each in (first, second, last):
        y = op(y, b.constant(each))
    result = eqsat.optimize(b.build(y), node_limit=500)
    assert result.stop_reason == "saturated" and result.validated


@pytest.mark.needs("llvm")
def test_a_new_factor_of_zero_keeps_a_nan_on_llvm():
    b, ops, x = eqsat.Builder(), eqsat.ops, np.float32([1, np.nan, np.inf])
    y = ops.mul(ops.mul(b.input([3]), 0.5), 0)
    after = optimized(b.build(y, dialect="tosa"))
    assert op_counts(after)["tosa.mul"] == 1 and optimized(after) == after
    [actual] = oracle.run_llvm(after, "main", [x])
    np.testing.assert_array_equal(actual, [0, np.nan, np.nan])
