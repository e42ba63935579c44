"""Views, approximate rules, authors' examples, chains of rules and expected failures."""

import math
import subprocess
import sys

import numpy as np
import pytest
from helpers import command, run

import eqsat
from eqsat import ops, require, rule, rules, variables, viewed
from eqsat.egraph.numerics import Numerics
from eqsat.rulecheck import models
from eqsat.rulecheck.equivalence import chain_between
from eqsat.rulecheck.soundness import DIFFER, check
from eqsat.rulecheck.why import why

x, view = variables("x view")
RNG = np.random.default_rng(0)


def program(function, *shapes):
    builder = eqsat.Builder()
    return builder.build(function(*map(builder.input, shapes)))


@rule(ops.reduce(viewed(view, ops.absolute(ops.negate(x))), ops.maximum, (0,)))
def unsigned(x, view):
    return ops.reduce(view(ops.absolute(x)), ops.maximum, (0,))


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda t: t, lambda a: a),
        (lambda t: ops.reshape(t, (3, 2)), lambda a: a.reshape(3, 2)),
        (lambda t: ops.broadcast(t, (6, 4)), lambda a: np.tile(a, 4)),
        (
            lambda t: ops.broadcast(ops.reshape(t, (2, 3, 1)), (2, 3, 4)),
            lambda a: np.tile(a.reshape(2, 3, 1), 4),
        ),
    ],
)
def test_a_view_sees_through_reshapes_and_broadcasts(ours, numpys):
    term = ops.reduce(
        ours(ops.absolute(-(given := eqsat.Builder().input([6, 1])))), ops.maximum, [0]
    )
    forms = rules.select(unsigned)
    [case] = [c for form in forms for c in models.cases_in(form, [term])]
    module = eqsat.builder.module_of(
        case.inputs, case.right, eqsat.formats.mlir.linalg.write.LINALG
    )
    a = RNG.standard_normal(given.shape).astype(np.float32)
    assert "negf" not in str(module)
    assert np.array_equal(module.run(a)[0], numpys(abs(a)).max(0, keepdims=True))


def test_a_view_fires_in_a_search():
    @rule(ops.absolute(viewed(view, -x)))
    def no_sign(x, view):
        return ops.absolute(view(x))

    module = program(lambda a: ops.absolute(ops.reshape(-a, (2, 3))), [6])
    assert "negf" not in str(eqsat.optimize(module, rules=[no_sign]).module)


def test_an_approximate_rule_is_off_unless_named():
    for selection in ("default", "activations", "-fuse-pads"):
        assert not any(r.approximate for r in rules.select(selection))
    assert rules.select("approximate") == rules.select("gelu-by-tanh")
    module, a = program(ops.erf, [4096]), np.linspace(-4, 4, 4096, dtype=np.float32)
    result = eqsat.optimize(module, apply="gelu-by-tanh")
    assert result.validated and "tanh" in str(result.module)
    error = abs(result.module.run(a)[0] - [*map(math.erf, a)]).max()
    assert 1e-4 < error < 5e-4
    for strict in ({"tolerance": 1e-5}, {"numerics": "exact"}):
        assert not eqsat.optimize(module, apply="gelu-by-tanh", **strict).rewrites


def test_an_approximate_rule_is_measured_and_held_to_its_error():
    [gelu] = rules.select("gelu-by-tanh")
    assert 3e-4 < check(gelu, 8, rare=False).error < 5e-4
    boastful = rule(ops.erf(x), approximate=1e-4)(gelu.function)
    assert check(boastful, 8).fault == DIFFER


def test_an_authors_examples_are_tested_and_must_fire():
    rare = tuple(map(int, ["37", "53"]))

    def wrong(x):
        require(hash(x.shape) == hash(rare), "it is another shape")
        return x

    def on(shape):
        example = ops.absolute(eqsat.Builder().input(shape))
        return rule(ops.absolute(x), examples=[example])(wrong)

    assert models.missed_example([on(rare)]) is None
    assert check(on(rare), given=models.examples_of(on(rare))).fault == DIFFER
    assert "it is another shape" in models.missed_example([on([2])]).fault


def _turned(a):
    return ops.transpose(ops.exp(ops.transpose(a * 1, (1, 0))), (1, 0))


def test_the_chain_between_two_programs():
    long, short = program(_turned, [2, 3]), program(ops.exp, [2, 3])
    lines = chain_between(long, short, [], Numerics())[1:]
    assert sorted(line.split(":")[0].strip() for line in lines) == [
        "drop-identity",
        "fuse-transposes",
        "sink-transpose",
    ]
    assert "  drop-identity: mul(x, 1) => x" in lines
    back = chain_between(short, long, [], Numerics())
    assert "  drop-identity, backwards: x => mul(x, 1)" in back
    other = program(ops.tanh, [2, 3])
    assert "no chain" in chain_between(long, other, [], Numerics())[1]


def test_the_chain_of_a_rewrite():
    result = eqsat.optimize(program(_turned, [2, 3]))
    lines = why(result, rules.select(result.rewrites[-1].rules), chain=True)
    assert any(line.startswith("  fuse-transposes: transpose(") for line in lines)


def test_a_rule_that_applies_nowhere_is_noted():
    result = eqsat.optimize(program(_turned, [2, 3]), apply="fuse-transposes")
    assert "nothing was applied: fuse-transposes" in str(result)
    applied = eqsat.optimize(program(_turned, [2, 3]), apply="drop-identity")
    assert "nothing was applied" not in str(applied)


def test_a_failed_assertion_shows_a_whole_diff():
    with pytest.raises(AssertionError, match=r"(?s)\n-.*linalg.exp.*\n\+.*linalg.tanh"):
        eqsat.testing.assert_equivalent(program(ops.exp, [2]), program(ops.tanh, [2]))


def test_expected_failures_and_numerics_in_the_harness(tmp_path):
    third = str(program(lambda a: a / 3, [64]))
    (tmp_path / "exact.mlir").write_text(f"// CHECK: divf\n{third}")
    (tmp_path / "known.mlir").write_text(f"// XFAIL: no rule\n// CHECK: tanh\n{third}")
    (tmp_path / "mended.mlir").write_text(f"// XFAIL: *\n{third}")
    done = command("test", ".", cwd=tmp_path)
    assert "0 passed, 2 failed, 1 failed as expected" in done.stdout
    line = [sys.executable, "-m", "pytest", "--eqsat", "--eqsat-numerics", "exact"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 1 passed, 1 xfailed" in done.stdout


@pytest.mark.parametrize(("rows", "fires"), [(1, True), (5, False)])
def test_a_number_within_a_pattern_broadcasts_nothing(rows, fires):
    """The rule does not get the constant, so it could not count the rows."""

    @rule(ops.reduce(x + 2, ops.add, (0,)), error=1)
    def shifted(x):
        return ops.reduce(x, ops.add, (0,)) + 2 * x.shape[0]

    twos = np.full((rows, 3), 2, np.float32)
    module = program(
        lambda t: ops.reduce(t + ops.constant(twos, t.element), ops.add, (0,)), (1, 3)
    )
    result = eqsat.optimize(module, apply=[shifted], validate=False)
    given = np.array([[1, 2, 3]], np.float32)
    found = run(str(result.module), given)
    assert np.array_equal(found, (given + twos).sum(0, keepdims=True))
    assert ("rewrites: none" not in str(result)) == fires
