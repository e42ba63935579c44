"""The checker's verdict at the edges of floats, of windows and of its own time."""

import numpy as np
import pytest
from helpers import command

import eqsat
from eqsat import ops, prover, require, rule, rules, variables
from eqsat.rulecheck.soundness import DIFFER, check
from eqsat.rulecheck.verdicts import Effort, verdict_on

x, y, w, bias, window, axis = variables("x y w bias window axis")
RULES = """
from eqsat import rule, variables
from eqsat.ops import absolute, negate
[x] = variables("x")
@rule(absolute(negate(x)))
def sign_first(x):
    return absolute(x)
"""


def in_f32(x):
    require(x.element.name == "f32", "it is not in f32")


def test_floats_that_rounding_makes_equal():
    @rule(ops.greater(x * 0.3, y * 0.3), error=1)
    def unscaled(x, y):
        in_f32(x)
        return ops.greater(x, y)

    assert check(unscaled).fault == DIFFER


@pytest.mark.parametrize(("stated", "fault"), [(1, DIFFER), (16, "")])
def test_an_error_is_held_to_what_the_rule_states(stated, fault):
    @rule(ops.tanh(x), error=stated)
    def nearly(x):
        in_f32(x)
        return ops.tanh(x) * (1 + 12 * 2.0**-23)

    assert check(nearly, examples=10, rare=False).fault == fault


@pytest.mark.long
def test_a_rule_for_one_window_is_reached():
    @rule(ops.conv(x, w, bias, window))
    def patches(x, w, bias, window):
        is_patch = w.shape[1:3] == (4, 4) and window == ops.Window((4, 4))
        require(is_patch, "it is no 4x4 patch")
        return ops.conv(x, w, bias, window)

    verdict = check(patches, examples=3, rare=False)
    assert verdict.tested and not verdict.fault


def test_a_rule_for_dynamic_sizes_is_reached():
    @rule(ops.reverse(ops.reverse(x, axis), axis))
    def twice(x, axis):
        require(not isinstance(x.shape[axis], int), "the size is fixed")
        return x

    verdict = check(twice, examples=3, rare=False)
    assert verdict.tested and not verdict.fault


def test_a_quoted_reason_keeps_its_digits():
    @rule(ops.absolute(x))
    def never(x):
        require(x.rank < 0, "it is no 4x4 patch")
        return x

    assert "declined: it is no 4x4 patch" in check(never, seconds=0.5).fault


def test_a_proof_names_the_types_that_the_rule_takes():
    @rule(ops.negate(ops.negate(x)))
    def twice(x):
        in_f32(x)
        return x

    assert prover.prove([twice]).text.endswith("on f32")


def test_a_test_that_was_cut_short_says_so(tmp_path):
    (path := tmp_path / "own.py").write_text(RULES)
    done = command("rules", "check", path, "--time-limit", 0.2, "--examples", 100000)
    assert "the time limit cut its tests short" in done.stdout


def test_a_proof_is_kept_until_its_rule_changes(tmp_path, monkeypatch):
    (path := tmp_path / "own.py").write_text(RULES)
    calls, prove = [], prover.prove
    monkeypatch.setattr(prover, "prove", lambda *args: calls.append(1) or prove(*args))
    for text, count in ((RULES, 1), (RULES, 1), (f"{RULES}# more\n", 2)):
        path.write_text(text)
        assert verdict_on(rules.select(path), Effort(examples=1)).proof.holds
        assert len(calls) == count


def test_a_rule_on_tosa_argmax_is_applied():
    @rule(ops.argmax(ops.reverse(x, 0), 1))
    def argmax_first(x):
        return ops.reverse(ops.argmax(x, 1), 0)

    module = eqsat.parse("""func.func @f(%x: tensor<4x5xf32>) -> tensor<4xi32> {
      %e = tosa.reverse %x {axis = 0 : i32} : (tensor<4x5xf32>) -> tensor<4x5xf32>
      %r = tosa.argmax %e {axis = 1 : i32} : (tensor<4x5xf32>) -> tensor<4xi32>
      return %r : tensor<4xi32> }""")
    given = np.random.default_rng(0).random((4, 5), np.float32)
    [found] = eqsat.optimize(module, apply=[argmax_first]).module.run(given)
    np.testing.assert_array_equal(found, given[::-1].argmax(1))
