import math
import runpy
import subprocess
import sys

import numpy as np
import pytest
from helpers import (
    NETWORK,
    ROOT,
    assert_close,
    command,
    op_counts,
    optimized,
    random,
    run,
)

import eqsat
from eqsat import Type, Value, ops, require, rule, rules, testing, variables
from eqsat.ops import add, conv, mul, pad, sub, transpose
from eqsat.rulecheck.soundness import check
from eqsat.rulecheck.why import why

x, y, z, w, bias, p, q, value, low, high, window, zeros = variables(
    "x y z w bias p q value low high window zeros"
)


def _fold_any_zero_pad(x, value, low, high, w, bias, window, zeros):
    require(
        ops.splat_of(value) == 0 and not any(low[::3] + high[::3]) and ops.is_finite(w),
        "no zero padding",
    )
    sides = tuple(
        (a + b, c + d)
        for (a, c), b, d in zip(window.padding, low[1:3], high[1:3], strict=True)
    )
    return conv(x, w, bias, window._replace(padding=sides), zeros)


def _backwards(x, p, q):
    result = transpose(x, [q[i] for i in p])
    require(result.shape == transpose(transpose(x, p), q).shape, "only a cube hides it")
    return result


UNSOUND = {
    "times zero": rule(mul(x, 0))(lambda x: ops.scalar(0, x)),
    "times zero, relaxed": rule(mul(x, 0), error=1)(lambda x: ops.scalar(0, x)),
    "less itself": rule(sub(x, x), error=1)(lambda x: ops.scalar(0, x)),
    "plus zero": rule(add(x, 0))(lambda x: x),
    "swapped sub": rule(sub(x, y))(lambda x, y: sub(y, x)),
    "backward transposes": rule(transpose(transpose(x, p), q))(_backwards),
    "pad past a zero point": rule(
        conv(pad(x, value, low, high), w, bias, window, zeros)
    )(_fold_any_zero_pad),
    "exact associativity": rule(add(add(x, y), z))(lambda x, y, z: add(x, add(y, z))),
    "maximum as select": rule(ops.maximum(x, y))(
        lambda x, y: ops.select(ops.greater(x, y), x, y)
    ),
    "halving as a shift": rule(ops.div(x, 2))(
        lambda x: ops.shift_right(x, ops.scalar(1, x))
    ),
    "no overflow": rule(ops.greater(add(x, 1), x))(
        lambda x: require(x.element.kind == "int", "no int") or ops.equal(x, x)
    ),
    "commuted matmul": rule(ops.matmul(x, y), error=4)(
        lambda x, y: require(x.shape == y.shape, "not square") or ops.matmul(y, x)
    ),
    "relu past pad": rule(ops.absolute(pad(x, value, low, high)))(
        lambda x, value, low, high: pad(ops.absolute(x), value, low, high)
    ),
    "one bad input": rule(ops.select(ops.equal(x, 77), y, x))(
        lambda x: require(x.element.bits > 8, "too easy") or x
    ),
}


@pytest.mark.parametrize("name", UNSOUND)
def test_planted_unsound_rules_are_caught(name):
    verdict = check(UNSOUND[name])
    assert verdict.fault == "the two sides differ"
    assert sum(a.size for a in verdict.failure.inputs.values()) <= 100


@pytest.mark.parametrize("seed", range(1, 5))
def test_a_fault_in_one_element_type_is_caught_whichever_type_matches_first(seed):
    assert check(UNSOUND["pad past a zero point"], seed=seed).failure


@rule(ops.reduce(sub(ops.tanh(x), y), add, p), error=4)
def split_sum(x, y, p):
    """It forgets that x may be the operand that repeats along the axes."""
    require(x.element.name == "f32" and len(p) == 1, "not one axis of f32")
    require(y.shape == sub(x, y).shape, "y repeats")
    return sub(ops.reduce(ops.tanh(x), add, p), ops.reduce(y, add, p))


@pytest.mark.parametrize("seed", range(4))
def test_a_forgotten_broadcast_is_caught_whichever_match_comes_first(seed):
    assert check(split_sum, seed=seed).fault == "the two sides differ"


@pytest.mark.parametrize("name", sorted({r.name for r in rules.built_in()}))
def test_built_in_rules_are_sound(name):
    for each in rules.select(name):
        verdict = check(each, examples=8, rare=False)
        assert verdict.tested and not verdict.fault


def test_the_way_back_of_a_rule_has_no_conditions_of_eqsats_own():
    two_way = rule(-(x + y), both_ways=True, error=1)(lambda x, y: -x - y)
    verdict = check(two_way.reverse, examples=2, rare=False)
    assert verdict.tested and not verdict.outcomes


def test_a_rule_that_never_matches_fails(monkeypatch):
    monkeypatch.setattr("eqsat.rulecheck.soundness.ATTEMPTS", 300)
    assert (
        check(rule(ops.exp(x))(lambda x: require(False, "shy"))).fault
        == "it never matched; declined: shy"
    )


def test_a_counterexample_is_saved_as_a_case(tmp_path):
    source = "from eqsat import *\nfrom eqsat.ops import *\nx, y = variables('x y')\n@rule(sub(x, y))\ndef swap(x, y):\n    return sub(y, x)\n"
    (tmp_path / "bad.py").write_text(source)
    done = command("rules", "check", "bad.py", cwd=tmp_path)
    assert done.returncode == 1 and "FAILED  swap (bad.py:4)" in done.stdout
    assert command("test", "swap-counterexample.mlir", cwd=tmp_path).returncode == 0
    assert "input0" in np.load(tmp_path / "swap-counterexample.npz")


def test_a_new_rule_file_works_as_written(tmp_path):
    for arguments in (
        ["rules", "new", "rules.py"],
        ["rules", "check", "rules.py", "--examples", "10"],
        ["opt", NETWORK, "--load-rules", "rules.py"],
    ):
        assert command(*arguments, cwd=tmp_path).returncode == 0
    runpy.run_path(str(tmp_path / "rules.py"))["test_merge_exponentials"]()
    listed = command("rules", "list", "rules.py", cwd=tmp_path).stdout
    assert (
        "maximum(exp(x), exp(y)) => exp(maximum(x, y))" in listed
        and "one of them is broadcast" in listed
        and "relaxed" in listed
    )
    assert command("rules", "new", "rules.py", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def bad(x):\n    return x.nothing", "r.py:6: bad failed: AttributeError"),
        ("def bad(x):\n    return 3", "r.py:4: bad returned 3"),
        (
            "def bad(x):\n    return reshape(x, [x.type.size])",
            "r.py:4: bad gave tensor<",
        ),
        ("def bad(y):\n    return y", "r.py:4: bad: its pattern has no variable 'y'"),
        ("def bad(x:\n", "r.py:5: SyntaxError"),
    ],
)
def test_a_mistake_names_the_rule_and_its_line(tmp_path, body, message):
    (tmp_path / "r.py").write_text(
        f"from eqsat import *\nfrom eqsat.ops import *\n[x] = variables('x')\n@rule(exp(x))\n{body}"
    )
    b = eqsat.Builder()
    with pytest.raises(eqsat.Error, match=message):
        eqsat.optimize(b.build(ops.exp(b.input([2, 2]))), rules=tmp_path / "r.py")


def test_a_package_adds_rules_by_an_entry_point(tmp_path):
    command("rules", "new", "my_rules.py", cwd=tmp_path)
    (tmp_path / "my-1.dist-info").mkdir()
    (tmp_path / "my-1.dist-info" / "METADATA").write_text("Name: my\nVersion: 1\n")
    (tmp_path / "my-1.dist-info" / "entry_points.txt").write_text(
        "[eqsat.rules]\nmy = my_rules\n"
    )
    assert "merge-exponentials" in command("rules", "list", cwd=tmp_path).stdout


def test_two_way_rules_match_commuted_operands():
    @rule(mul(x, add(y, z)), both_ways=True, error=4)
    def distribute(x, y, z):
        return add(mul(x, y), mul(x, z))

    b = eqsat.Builder()
    u, v, t = (b.input([8], "i32") for _ in range(3))
    factored, spread = b.build(mul(u, add(v, t))), b.build(add(mul(v, u), mul(u, t)))
    testing.assert_chosen(spread, distribute, rules=[distribute])
    testing.assert_reached(
        factored, b.build(add(mul(u, v), mul(u, t))), rules=[distribute]
    )
    testing.assert_equivalent(factored, spread)
    with pytest.raises(
        AssertionError, match=r"(?s)was not reached.*--- input.*--- goal.*--- optimized"
    ):
        testing.assert_reached(factored, spread, rules=[])


def scaled_sum(a, b, factor):
    return a * np.float32(factor) + b


@eqsat.custom_op("accel.axpy", numpy=scaled_sum)
def axpy(a: Value, b: Value, factor: float) -> Type:
    require(
        a.type == b.type and a.element.name == "f32", "it takes two equal f32 tensors"
    )
    return a.type


@rule(add(mul(x, z), y), error=1)
def fuse_axpy(x, y, z):
    require(ops.splat_of(z) is not None, "the factor varies")
    return axpy(x, y, float(ops.splat_of(z)))


def test_a_users_op_and_target(tmp_path):
    b = eqsat.Builder()
    u, v = b.input([4]), b.input([4])
    module, inputs = (
        b.build(add(v, mul(u, ops.scalar(3, u)))),
        (random((4,)), random((4,), seed=1)),
    )
    accelerator = eqsat.custom_target("accel", costs={axpy: 1e-3, mul: math.inf})
    result = eqsat.optimize(module, rules=[fuse_axpy], target=accelerator)
    assert (
        op_counts(result.module) == {"func.func": 1, "accel.axpy": 1}
        and result.validated
    )
    assert_close(run(str(result.module), *inputs), 3 * inputs[0] + inputs[1])
    result.module.lower(tmp_path / "m.py")
    assert_close(
        runpy.run_path(str(tmp_path / "m.py"))["main"](*inputs),
        3 * inputs[0] + inputs[1],
    )
    assert "accel.axpy" not in optimized(module, rules=[fuse_axpy], target="iree")
    assert "forbids" in str(eqsat.optimize(module, target=accelerator))
    assert not check(fuse_axpy).fault


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("winograd-f4x3", "chosen"),
        ("winograd-f2x3", "fired but lost: "),
        ("winograd-f2x5", "declined: the filter is not 5x5"),
        ("fold-pad", "no match: it is conv, whose operand 0 is "),
    ],
)
def test_why_tells_the_four_outcomes_apart(name, outcome):
    result = eqsat.optimize(
        eqsat.load(NETWORK), target="iree", profile="cautious", validate=False
    )
    lines = [line for line in why(result, rules.select(name)) if "tosa.conv2d" in line]
    assert len(lines) == 4 and all(
        outcome in line and "network.mlir:" in line for line in lines
    )


def test_equiv_proves_tests_and_refutes(tmp_path):
    b = eqsat.Builder()
    u, v = b.input([3]), b.input([3])
    programs = {
        "uv": sub(u, v),
        "vu": sub(v, u),
        "negated": add(u, ops.negate(v)),
        "zero": mul(u, ops.scalar(0, u)),
        "nothing": ops.broadcast(ops.scalar(0, u), [3]),
    }
    modules = {name: b.build(term) for name, term in programs.items()}
    assert eqsat.equivalent(modules["uv"], modules["negated"]).proved
    assert not eqsat.equivalent(modules["zero"], modules["nothing"])
    for name, module in modules.items():
        module.save(tmp_path / name)
    done = command("equiv", "uv", "vu", cwd=tmp_path)
    assert (
        done.returncode == 1
        and "input0 = [" in done.stdout
        and "input1 = [" in done.stdout
    )
    command(
        "opt",
        ROOT / "tests/cases/winograd_nonzero_init.mlir",
        "--apply",
        "winograd-f4x3",
        "-o",
        tmp_path / "w",
    )
    done = command(
        "equiv", ROOT / "tests/cases/winograd_nonzero_init.mlir", tmp_path / "w"
    )
    assert done.returncode == 0 and "only tested" in done.stdout


CHECKED = """// RUN: eqsat opt %s --apply specialize-category \\
// RUN:   | FileCheck %s
// CHECK: kind<exp>
func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {
  %r = linalg.exp ins(%a : tensor<2xf32>) outs(%a : tensor<2xf32>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}"""


@pytest.mark.parametrize(
    ("kind", "offset", "status"), [("exp", 0, 0), ("log", 0, 1), ("exp", 0.01, 1)]
)
def test_the_harness_checks_values_and_lines(tmp_path, kind, offset, status):
    (tmp_path / "a case; x.mlir").write_text(
        CHECKED.replace("kind<exp>", f"kind<{kind}>")
    )
    np.savez(
        tmp_path / "a case; x.npz",
        input0=random((2,)),
        output0=np.exp(random((2,))) + np.float32(offset),
    )
    assert command("test", tmp_path).returncode == status


def test_the_pytest_plugin_collects_on_request(tmp_path):
    (tmp_path / "good.mlir").write_text(CHECKED)
    (tmp_path / "bad.mlir").write_text(CHECKED.replace("kind<exp>", "kind<log>"))
    line = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--disable-plugin-autoload",
        "-p",
        "eqsat.pytest_plugin",
    ]
    asked, plain = (
        subprocess.run([*line, *flags], cwd=tmp_path, capture_output=True, text=True)
        for flags in (["--eqsat"], [])
    )
    assert "1 failed, 1 passed" in asked.stdout and "no tests ran" in plain.stdout


def test_a_number_is_an_operand():
    builder = eqsat.Builder()
    module = builder.build(eqsat.ops.sub(1, eqsat.ops.mul(builder.input([2]), 0.5)))
    assert module.run(np.float32([4, -2]))[0].tolist() == [-1, 2]
    with pytest.raises(eqsat.Error, match=r"0\.5 is no i32"):
        eqsat.ops.mul(builder.input([2], "i32"), 0.5)
