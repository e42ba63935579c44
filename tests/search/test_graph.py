"""What holds alike for a search and for forced rules, since both give one graph."""

import numpy as np
import pytest
from helpers import op_counts, optimized, random, run

import eqsat
from eqsat import ops

T = "tensor<4xf32>"
WAYS = [{}, {"apply": "fuse-reshapes"}]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (f"%dead = math.exp %a : {T}\n%r = math.sin %a : {T}", "dead op removed x1"),
        (
            f"%p = math.sin %a : {T}\n%q = math.sin %a : {T}\n%r = math.atan2 %p, %q : {T}",
            "duplicate or identity removed x1",
        ),
        (
            f"%c = arith.constant dense<2.0> : {T}\n%r = math.sqrt %c : {T}",
            "constant folded x1",
        ),
        (f"%r = math.sin %a : {T}", "rewrites: none"),
    ],
)
def test_the_summary_owns_up_to_changes_that_no_rule_made(body, said):
    module = eqsat.parse(
        f"func.func @main(%a: {T}) -> {T} {{ {body}\nreturn %r : {T} }}"
    )
    result = eqsat.optimize(module)
    assert said in str(result)
    assert ("rewrites: none" in str(result)) == (str(result.module) == str(module))


@pytest.mark.parametrize("options", WAYS)
@pytest.mark.parametrize("rows", ["2", "?"])
def test_reshapes_of_a_memref_compose_by_a_rule(options, rows):
    a, b, c = (
        f"memref<{s}xf32>"
        for s in (f"{rows}x3x4", f"{rows}x12", "?" if rows == "?" else "24")
    )
    text = f"""func.func @main(%a: {a}, %x: f32) {{
      %b = memref.collapse_shape %a [[0], [1, 2]] : {a} into {b}
      %c = memref.collapse_shape %b [[0, 1]] : {b} into {c}
      %i = arith.constant 13 : index
      memref.store %x, %c[%i] : {c}
      return }}"""
    result = eqsat.optimize(eqsat.parse(text), **options)
    assert op_counts(result.module)["memref.collapse_shape"] == 1
    assert "fuse-reshapes" in str(result)
    array = np.zeros((2, 3, 4), "f")
    result.module.run(array, 5.0)
    assert array[1, 0, 1] == array.sum() == 5
    assert optimized(text, rules="-fuse-reshapes") == str(eqsat.parse(text))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("options", [{}, {"apply": "reorder-matmuls"}])
@pytest.mark.parametrize("between", [lambda y: y, lambda y: ops.transpose(y, (1, 0))])
def test_a_guard_goes_in_and_is_paid_for(options, between):
    b = eqsat.Builder()
    w, v = (b.constant(random(shape)) for shape in ([16, 256], [256, 16]))
    y = between(ops.matmul(ops.matmul(b.input([512, 16]), w), v))
    hiding, plain = (
        eqsat.optimize(b.build(last), validate=False, **options)
        for last in (ops.maximum(y, 0), ops.add(y, y))
    )
    a = random([512, 16])
    a[0, 1] = np.inf
    assert "512x256" not in str(hiding.module)
    assert np.isnan(run(str(hiding.module), a)).sum() == 16
    assert hiding.cost_after > 1.2 * plain.cost_after


def test_a_new_op_in_a_later_block_reads_what_an_earlier_one_replaced():
    text = f"""func.func @main(%a: {T}) -> {T} {{
      %n = arith.negf %a : {T}
      %b = arith.negf %n : {T}
      cf.br ^next
    ^next:
      %c = arith.constant dense<4.0> : {T}
      %r = arith.divf %b, %c : {T}
      return %r : {T} }}"""
    after, a = optimized(text), random([4])
    assert "negf" not in after and "divf" not in after
    np.testing.assert_array_equal(run(after, a), a / 4)
