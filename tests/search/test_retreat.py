"""A failed validation costs the rule at fault, and no other."""

import functools

import numpy as np
import pytest
from helpers import assert_close, random

import eqsat
from eqsat import ops, rule, variables
from eqsat.compare import Comparison, Validator
from eqsat.search import settings

x, y = variables("x y")


@rule(ops.absolute(ops.absolute(x)))
def innocent(x):
    return ops.absolute(x)


@rule(ops.exp(ops.log(ops.exp(x))), error=8)
def innocent_but_relaxed(x):
    return ops.exp(x)


@rule(ops.tanh(x))
def guilty(x):
    return x


@rule(ops.sin(x))
def guilty_too(x):
    return x


def program(*faulty):
    b = eqsat.Builder()
    a = b.input([64])
    sound = ops.absolute(ops.absolute(a)), ops.exp(ops.log(ops.exp(a)))
    return b.build(*sound, *(op(a) for op in faulty))


@pytest.mark.parametrize("order", [1, -1])
def test_only_the_guilty_are_dropped(order):
    rules = [guilty, innocent, guilty_too, innocent_but_relaxed][::order]
    result, a = eqsat.optimize(program(ops.tanh, ops.sin), rules=rules), random([64])
    dropped = {note.split(": ")[1] for note in result.notes}
    assert result.validated and dropped == {"dropped guilty", "dropped guilty-too"}
    chosen = {name for rewrite in result.rewrites for name in rewrite.rules}
    assert chosen == {"innocent", "innocent-but-relaxed"}
    expected = abs(a), np.exp(a), np.tanh(a), np.sin(a)
    for actual, wanted in zip(result.module.run(a), expected, strict=True):
        assert_close(actual, wanted)


def test_a_caller_is_not_blamed_for_its_callee():
    t = "tensor<8xf32>"
    text = f"""func.func @main(%a: {t}) -> {t} {{
      %b = math.absf %a : {t}
      %c = math.absf %b : {t}
      %r = call @f(%c) : ({t}) -> {t}
      return %r : {t} }}
    func.func private @f(%a: {t}) -> {t} {{
      %r = math.tanh %a : {t}
      return %r : {t} }}"""
    result = eqsat.optimize(eqsat.parse(text), rules=[innocent, guilty])
    assert [note.split(": ")[:2] for note in result.notes] == [["@f", "dropped guilty"]]
    assert str(result.module).count("abs") == 1 and "tanh" in str(result.module)


def test_there_is_a_time_limit_by_default(monkeypatch):
    monkeypatch.setattr(settings, "TIME_LIMIT", 0)
    result = eqsat.optimize(program(), rules=[innocent])
    assert result.stop_reason == "time limit" and not result.rewrites


def test_the_node_limit_names_the_rules_that_it_stopped():
    result = eqsat.optimize(program(), rules=[innocent], node_limit=1)
    assert result.notes == ["@main: the node limit stopped innocent"]


def test_a_fault_that_no_rule_causes_leaves_the_function_as_it_is(monkeypatch):
    monkeypatch.setattr(
        Validator, "compare", lambda *_, **__: Comparison(fault="planted")
    )
    module = program()
    result = eqsat.optimize(module, rules=[innocent], target="iree")
    assert str(result.module).count("math.absf") == 2 and not result.rewrites
    assert result.notes[:2] == [
        "@main: dropped all rules: planted",
        "@main was left as it is: planted",
    ]


@pytest.mark.parametrize("length", [4, 12])
def test_the_summary_says_when_regroupings_were_passed_over(length):
    b = eqsat.Builder()
    chain = [b.input([16 + i % 5, 16 + (i + 1) % 5]) for i in range(length)]
    result = eqsat.optimize(
        b.build(functools.reduce(ops.matmul, chain)), validate=False
    )
    assert ("not every regrouping" in str(result)) == (length == 12)
