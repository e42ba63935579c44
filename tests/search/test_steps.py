"""What leads into a rounding keeps every bit, whatever the rules."""

import numpy as np
import pytest
from helpers import optimized, random, run

import eqsat
from eqsat import ops, rule, variables
from eqsat.ops.arithmetic import round_even

x, c = variables("x c")
MULTIPLES = 41 * np.arange(4096, dtype="f").reshape(64, 64)
HALVES = MULTIPLES + np.float32(20.5)
T = "tensor<64x64xf32>"
STEPS = {
    "floor": (ops.floor, np.floor, MULTIPLES),
    "ceil": (ops.ceil, np.ceil, -MULTIPLES),
    "round": (round_even, np.rint, HALVES),
    "cast": (lambda y: ops.cast(y, ops.element("i32")), np.trunc, MULTIPLES),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(
    "options", [{}, {"target": "numpy"}, {"apply": "divide-as-multiply"}]
)
def test_a_division_before_a_step_stays_one(name, options):
    b, (step, function, a) = eqsat.Builder(), STEPS[name]
    y = ops.transpose(ops.div(b.input([64, 64]), 41), (1, 0))
    after = optimized(b.build(step(ops.negate(ops.negate(y)))), **options)
    np.testing.assert_array_equal(run(after, a), function(a.T / np.float32(41)))


def test_a_division_elsewhere_is_still_relaxed():
    b = eqsat.Builder()
    a = b.input([64, 64])
    after = optimized(b.build(ops.div(ops.floor(ops.div(a, 41)), 7)))
    assert after.count("div") == 1 and "mul" in after


@rule(ops.div(x, c), error=1)
def by_reciprocal(x, c):
    return ops.mul(x, ops.div(1, c))


def test_a_users_relaxed_rule_stays_out_too():
    b = eqsat.Builder()
    module = b.build(ops.floor(ops.div(b.input([64, 64]), 41)))
    after = optimized(module, apply=[by_reciprocal])
    np.testing.assert_array_equal(run(after, MULTIPLES), MULTIPLES / 41)


DIVIDE = f"%c = arith.constant dense<41.0> : {T}\n%q = arith.divf %x, %c : {T}"
APART = {
    "in the callee": f"""{DIVIDE}
        %r = call @f(%q) : ({T}) -> {T}
        return %r : {T} }}
      func.func private @f(%y: {T}) -> {T} {{
        %r = math.floor %y : {T}""",
    "in the caller": f"""%q = call @f(%x) : ({T}) -> {T}
        %r = math.floor %q : {T}
        return %r : {T} }}
      func.func private @f(%x: {T}) -> {T} {{
        {DIVIDE.replace("%q", "%r")}""",
    "in a region": f"""{DIVIDE}
        %r = scf.execute_region -> {T} {{
          %f = math.floor %q : {T}
          scf.yield %f : {T} }}""",
    "with flags": f"{DIVIDE}\n%r = math.floor %q fastmath<nnan> : {T}",
}


@pytest.mark.parametrize("where", APART)
def test_a_step_is_found_wherever_it_is(where):
    text = f"func.func @main(%x: {T}) -> {T} {{ {APART[where]}\nreturn %r : {T} }}"
    assert "divf" not in optimized(text.replace("math.floor", "math.exp"))
    assert "divf" in optimized(text)


@pytest.mark.parametrize("last", [ops.floor, ops.tanh])
def test_a_relaxed_product_before_a_step_is_owned_up_to(last):
    b = eqsat.Builder()
    w, v = (b.constant(random(shape)) for shape in ([16, 256], [256, 16]))
    y = last(ops.div(ops.matmul(ops.matmul(b.input([512, 16]), w), v), 3))
    notes = eqsat.optimize(b.build(y), validate=False).notes
    said = ["move by one step" in n and "reorder-matmuls" in n for n in notes]
    assert said == [True] * (last is ops.floor)


def test_transposes_still_cancel_across_what_leads_into_a_step():
    b = eqsat.Builder()
    y = ops.floor(ops.div(ops.transpose(b.input([64, 64]), (1, 0)), 41))
    after = optimized(b.build(ops.transpose(y, (1, 0))), target="numpy")
    assert "transpose" not in after
    np.testing.assert_array_equal(run(after, MULTIPLES), MULTIPLES / 41)
