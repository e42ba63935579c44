"""The prover alone, with no test before it: it proves true rules, and no false one."""

from pathlib import Path

import pytest

from eqsat import ops, require, rule, rules, variables
from eqsat.checking.proving import prove

x, y, w, c, bias, window, zeros, low, high, axis = variables(
    "x y w c bias window zeros low high axis"
)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (
            "fuse-pads",
            "bit for bit, for all sizes and constants, on any type, up to rank 6",
        ),
        ("times-zero", "bit for bit"),
        ("matmul-of-transposes", "in the reals"),
    ],
)
def test_built_in_rules_are_proved(name, words):
    proof = prove(rules.select(name))
    assert proof.holds and proof.text.startswith(words)


@pytest.mark.parametrize("most", [100, 101])
def test_a_guard_on_a_constant_is_followed_exactly(most):
    @rule(ops.minimum(ops.maximum(x, c), 100))
    def swap(x, c):
        number = ops.splat_of(c)
        require(x.element.name == "i32" and number is not None, "it is no i32 number")
        require(number <= most, "it is too large")
        return ops.maximum(ops.minimum(x, 100), c)

    assert prove([swap]).holds == (most == 100)


def _unless_dynamic(x, axis):
    return ops.reverse(x, axis) if isinstance(x.shape[axis], int) else x


def _in_a_set(x, axis):
    return x if x.shape[axis] in {1, 70001} else ops.reverse(x, axis)


def _caught(x, axis):
    try:
        require(x.shape[axis] == 1, "it has several")
    except Exception:
        return x
    return x


def _swapped_padding(x, w, bias, window, zeros):
    rows, columns = window.padding
    return ops.conv(x, w, bias, window._replace(padding=(rows[::-1], columns)), zeros)


FALSE = {
    "a dynamic size": rule(ops.reverse(x, axis))(_unless_dynamic),
    "a size in a set": rule(ops.reverse(x, axis))(_in_a_set),
    "a caught guard": rule(ops.reverse(x, axis))(_caught),
    "the sign of zero": rule(x + 0)(lambda x: x),
    "one type": rule(ops.reverse(x, axis))(
        lambda x, axis: x if x.element.name == "i16" else ops.reverse(x, axis)
    ),
    "swapped sides": rule(ops.pad(x, c, low, high))(
        lambda x, c, low, high: ops.pad(x, c, high, low)
    ),
    "swapped padding": rule(ops.conv(x, w, bias, window, zeros), error=1)(
        _swapped_padding
    ),
    "no zero points": rule(ops.conv(x, w, bias, window, zeros), error=1)(
        lambda x, w, bias, window: ops.conv(x, w, bias, window)
    ),
    "a commuted product": rule(x @ y, error=4)(
        lambda x, y: require(x.shape == y.shape, "not square") or y @ x
    ),
    "a reshape for a transpose": rule(ops.transpose(x, (1, 0)))(
        lambda x: ops.reshape(x, x.shape[::-1])
    ),
}


@pytest.mark.parametrize("name", FALSE)
def test_a_false_rule_is_not_proved(name):
    proof = prove([FALSE[name]])
    assert not proof.holds and (
        "Z3 did not show" in proof.text or "catches" in proof.text
    )


@pytest.mark.parametrize(
    "name", ["proved_slope", "rare_guard", "relu6", "dynamic_size"]
)
def test_a_planted_fault_is_not_proved(name):
    file = Path(__file__).with_name("planted") / "unsound" / f"{name}.py"
    assert not prove(rules.select(file)).holds
