"""The tester finds faults where chance alone would not look."""

import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import command

import eqsat
from eqsat import ops, require, rule, rules, variables
from eqsat.rulecheck import models
from eqsat.rulecheck.soundness import DIFFER, check, unreached

PLANTED = Path(__file__).with_name("planted")
x, y, c, axis = variables("x y c axis")


@pytest.mark.parametrize(
    "file", sorted(PLANTED.glob("unsound/*.py")), ids=lambda p: p.stem
)
def test_a_planted_fault_gets_a_counterexample(file):
    [planted] = rules.select(file)
    assert check(planted).fault == DIFFER


@pytest.mark.parametrize(
    "file",
    [
        pytest.param(p, id=p.stem, marks=[pytest.mark.long] * (p.stem == "wide"))
        for p in sorted(PLANTED.glob("sound/*.py"))
    ],
)
def test_a_narrow_guard_is_reached(file):
    verdict = check(rules.select(file)[0], examples=2, rare=False)
    assert verdict.tested and not verdict.fault


def _computed_limit(x, axis):
    return x if x.type.size > sum(range(150)) else ops.reverse(x, axis)


def _first_element(x, c):
    require(ops.array_of(c).flat[0] == 1 and x.shape == c.shape, "it is not 1")
    return x


def _one_pass_variance(x, axis):
    require(x.element.name == "f32" and x.shape[-1] > 1 and axis == (x.rank - 1,), "no")
    mean = ops.reduce(x, ops.add, axis) / x.shape[-1]
    return ops.reduce(x * x, ops.add, axis) - mean * mean * x.shape[-1]


def _squares(s):
    x = s.input(like=ops.element("f32"))
    require(x.rank, "it has no axis")
    centred = x - ops.reduce(x, ops.add, [x.rank - 1]) / x.shape[-1]
    return ops.reduce(centred * centred, ops.add, [x.rank - 1])


_CENTRED = x - ops.reduce(x, ops.add, axis) / c
KINDS = {
    "a computed threshold": rule(ops.reverse(x, axis))(_computed_limit),
    "a constant taken for a splat": rule(x * c)(_first_element),
    "an erased NaN": rule(ops.exp(x) * ops.exp(y), error=8)(
        lambda x, y: require(x.element.name == "f32", "no f32") or ops.exp(x + y)
    ),
    "an understated error": rule(ops.erf(x), error=2)(
        lambda x: (
            require(x.element.name == "f32", "no f32")
            or ops.tanh(x * 1.128379 + x * x * x * 0.100906)
        )
    ),
    "new cancellation": eqsat.egraph.rule.sampled_by(_squares)(
        rule(ops.reduce(_CENTRED * _CENTRED, ops.add, axis), error=8)(
            _one_pass_variance
        )
    ),
    "a type that only the rule names": rule(ops.absolute(x))(
        lambda x: x if x.element.name == "i48" else ops.absolute(x)
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_fault(kind):
    assert check(KINDS[kind]).fault == DIFFER


def test_a_branch_that_was_never_taken_is_named():
    @rule(ops.absolute(ops.absolute(x)))
    def once(x):
        return x if x.rank < 0 else ops.absolute(x)

    [(site, outcome)] = unreached([check(once, examples=2)])
    assert (site[3], outcome) == ("x.rank < 0", True)


def test_a_model_gives_cases_that_no_search_finds():
    @rule(ops.absolute(x))
    def hashed(x):
        require(hash(x.shape) == hash(rare), "it is another shape")
        return x

    rare, builder = tuple(map(int, ["37", "53"])), eqsat.Builder()
    module = builder.build(ops.absolute(ops.tanh(builder.input(rare))))
    cases = list(models.cases_in(hashed, models.terms_of(module)))
    assert [case.left[0].shape for case in cases] == [rare]
    assert check(hashed, given=cases).fault == DIFFER


def test_a_counterexample_shows_both_sides_and_can_be_run_again(tmp_path):
    done = command("rules", "check", PLANTED / "unsound/dynamic_size.py", cwd=tmp_path)
    assert done.returncode == 1 and "= reduce(t0, add, (" in done.stdout
    saved = np.load(tmp_path / "dynamic-size-counterexample.npz")
    assert saved["output0"].sum() == (saved["input0"] + 1).sum()
    again = done.stdout.partition("again: eqsat ")[2].splitlines()[0]
    assert command(*shlex.split(again), cwd=tmp_path).returncode == 1
    test = runpy.run_path(tmp_path / "test_dynamic_size_counterexample.py")
    with pytest.raises(AssertionError, match="@main"):
        test["test_the_rule_keeps_the_values"]()
