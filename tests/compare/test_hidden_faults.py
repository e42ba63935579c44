"""A wrong rule is caught and named, whatever comes after it."""

import numpy as np
import pytest

import eqsat
from eqsat import compare, ops, rule, variables
from eqsat.testing.harness import faults

x, low, high = variables("x low high")
T = "tensor<4x16xf32>"


@rule(ops.sin(x))
def sine_is_small(x):
    """Wrong, but right about NaN and infinities, which no later op would hide."""
    return ops.sub(x, x)


@rule(ops.minimum(ops.maximum(x, low), high))
def no_ceiling(x, low):
    return ops.maximum(x, low)


def program(body):
    b = eqsat.Builder()
    given = b.input([4, 16])
    return b.build(body(ops.transpose(ops.transpose(given, (1, 0)), (1, 0))))


def never_positive(y):
    return ops.sub(ops.negate(ops.absolute(y)), 1)


HIDING = {
    "NaN": lambda y: ops.log(never_positive(y)),
    "zero": lambda y: ops.maximum(never_positive(y), 0),
    "saturated": lambda y: ops.tanh(ops.add(ops.absolute(y), 50)),
}


@pytest.mark.parametrize("name", HIDING)
def test_a_wrong_rule_behind_an_output_that_never_varies(name):
    module = program(lambda x: HIDING[name](ops.sin(x)))
    result = eqsat.optimize(module, rules=["default", sine_is_small])
    assert "dropped sine-is-small" in str(result) and "math.sin" in str(result.module)
    assert "where sin was rewritten" in str(result)
    assert "transpose" not in str(result.module)
    assert not result.validated and "tests nothing" in str(result)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: ops.sin(ops.reduce(ops.log(x), ops.add, [1])),
        lambda x: ops.sin(ops.maximum(ops.sub(x, 20), 0)),
        lambda x: ops.sin(ops.sub(ops.tanh(ops.add(x, 30)), 1)),
    ],
    ids=["NaN", "zero", "saturated"],
)
def test_a_wrong_rule_that_only_normal_inputs_miss(body):
    result = eqsat.optimize(program(body), rules=["default", sine_is_small])
    assert "dropped sine-is-small" in str(result) and "math.sin" in str(result.module)
    assert result.validated


def test_a_ceiling_is_reached():
    module = program(lambda x: ops.minimum(ops.maximum(x, 0), 6))
    result = eqsat.optimize(module, rules=["default", no_ceiling])
    assert "dropped no-ceiling" in str(result)
    assert result.module.run(np.full((4, 16), 9, np.float32))[0].max() == 6


def test_given_inputs_that_test_nothing():
    module, zeros = program(lambda x: ops.maximum(x, 0)), np.zeros((4, 16), np.float32)
    result = eqsat.optimize(module, inputs=[zeros])
    assert not result.validated and "output 0 was 0" in str(result)
    assert eqsat.optimize(module, inputs=[zeros + np.arange(16, dtype="f")]).validated


def test_equivalence_that_tested_nothing_is_not_claimed():
    first, second = (
        program(lambda x, f=f: HIDING["NaN"](f(x))) for f in (ops.sin, ops.cos)
    )
    verdict = eqsat.equivalent(first, second)
    assert not verdict and "not validated" in str(verdict)


AROUND_UNKNOWN = f"""func.func @main(%a: {T}, %n: index) -> {T} {{
  %b = math.cos %a : {T}
  %c = "my.op"(%b) : ({T}) -> {T}
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%d = %c) -> {T} {{
    %e = arith.negf %d : {T}
    %f = arith.negf %e : {T}
    %g = math.sin %f : {T}
    scf.yield %g : {T}
  }}
  return %r : {T}
}}"""


def test_each_part_around_an_unknown_op_is_compared():
    module = eqsat.parse(AROUND_UNKNOWN)
    result = eqsat.optimize(module, rules=["default", sine_is_small])
    assert "dropped sine-is-small" in str(result) and "negf" not in str(result.module)
    assert not result.validated and "my.op" in str(result)
    assert "1 of 1 rewritten places were compared on their own" in str(result)


def test_a_wrong_simplifier_is_not_shared(monkeypatch):
    text = f"""func.func @main(%a: {T}) -> {T} {{
      %b = math.cos %a : {T}
      %c = math.exp %b : {T}
      return %c : {T}
    }}"""
    monkeypatch.setattr(ops.cos, "simplifier", lambda x: x)
    result = eqsat.optimize(eqsat.parse(text))
    assert "validation failed" in str(result) and "math.cos" in str(result.module)


def test_a_softmax_whose_argmax_is_unused_takes_no_loop():
    rows, vector = "tensor<600x600xf32>", "tensor<600xf32>"
    maps = "affine_map<(i, j) -> (i, j)>" + ", affine_map<(i, j) -> (i)>" * 2
    text = f"""func.func @main(%a: {rows}, %m: {vector}, %k: tensor<600xi64>) -> {vector} {{
      %r:2 = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "reduction"]}}
          ins(%a : {rows}) outs(%m, %k : {vector}, tensor<600xi64>) {{
        ^bb0(%x: f32, %best: f32, %at: i64):
          %larger = arith.maximumf %x, %best : f32
          %above = arith.cmpf ogt, %x, %best : f32
          %next = arith.muli %at, %at : i64
          %where = arith.select %above, %next, %at : i64
          linalg.yield %larger, %where : f32, i64
      }} -> ({vector}, tensor<600xi64>)
      %b = arith.negf %r#0 : {vector}
      %c = arith.negf %b : {vector}
      return %c : {vector}
    }}"""
    assert eqsat.optimize(eqsat.parse(text)).validated


def test_the_harness_sees_behind_an_output_that_never_varies(tmp_path):
    program(lambda x: HIDING["zero"](ops.sin(x))).save(case := tmp_path / "case.mlir")
    [problem], _ = faults(case, {"rules": [sine_is_small]})
    assert "where sin was rewritten" in problem
    problems, [note] = faults(case, {})
    assert not problems and "tests nothing" in note


@pytest.mark.parametrize(
    "body",
    [
        f"""%shape = arith.constant dense<[4, 16]> : tensor<2xi64>
        %r = tensor.reshape %c(%shape) : ({T}, tensor<2xi64>) -> {T}""",
        f"""%zero = arith.constant 0.0 : f32
        %r = tensor.pad %c low[-1, 2] high[1, -2] {{
          ^bb0(%y: index, %x: index): tensor.yield %zero : f32
        }} : {T} to {T}""",
        f"""%r = tensor.gather %c[%i] gather_dims([0]) : ({T}, tensor<4x1xindex>) -> {T}""",
        f"""%start = arith.constant dense<0.0> : tensor<4xf32>
        %r, %last = "tm_tensor.scan"(%c, %a, %start) <{{dimension = 1 : i64, inclusive = true,
            operandSegmentSizes = array<i32: 1, 2>}}> ({{
          ^bb0(%x: f32, %y: f32):
            %sum = arith.addf %x, %y : f32
            "tm_tensor.yield"(%sum) : (f32) -> ()
        }}) : ({T}, {T}, tensor<4xf32>) -> ({T}, tensor<4xf32>)""",
    ],
    ids=["reshape", "negative padding", "gather", "scan"],
)
def test_what_exported_models_hold_is_validated(body):
    text = f"""func.func @main(%a: {T}, %i: tensor<4x1xindex>) -> {T} {{
      %b = arith.negf %a : {T}
      %c = arith.negf %b : {T}
      {body}
      return %r : {T}
    }}"""
    result = eqsat.optimize(eqsat.parse(text))
    assert result.validated and "negf" not in str(result.module)


def test_a_ceiling_is_reached_in_a_program_with_time_for_one_run(monkeypatch):
    monkeypatch.setattr(compare.validator, "SECONDS", 1e-6)
    test_a_ceiling_is_reached()
