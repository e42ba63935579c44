"""The prover alone, with no test before it: it proves true rules, and no false one."""

import itertools
import types
from pathlib import Path

import pytest

from eqsat import ops, require, rule, rules, variables
from eqsat.ops.movement import pad_or_crop
from eqsat.prover import prove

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
        ("transpose-conv-to-matmul", "in the reals"),
        ("dilation-to-batch", "in the reals"),
        ("fold-upsampling", "in the reals"),
        ("with-itself", "bit for bit"),
        ("flatten-batch", "in the reals"),
    ],
)
def test_built_in_rules_are_proved(name, words):
    proof = prove(rules.select(name))
    assert proof.holds and proof.text.startswith(words)


@pytest.mark.parametrize("sides", [(-2, 3), (-9, 9), (4, -6), (1, 1), (-1, -4)])
def test_the_model_of_pad_or_crop_is_what_its_source_does(sides):
    source = types.FunctionType(pad_or_crop.__code__, pad_or_crop.__globals__)

    @rule(ops.absolute(x), error=0)
    def plus_their_difference(x):
        require(x.rank == 1 and x.element.name == "f32", "it is no vector of f32")
        require(x.shape[0] >= 5, "it is short")
        a, b = (f(x, 7, sides[:1], sides[1:]) for f in (source, pad_or_crop))
        anywhere = pad_or_crop(a - b, 0, [0], [-sum(sides)])
        return ops.absolute(x) + anywhere

    assert prove([plus_their_difference]).holds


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


def _without_the_odd_column(x, y):
    require(x.rank == 2, "it has a batch")
    k = x.shape[1] // 2 * 2
    left = ops.slice_(x, [0, 0], [x.shape[0], k])
    return left @ ops.slice_(y, [0, 0], [k, y.shape[1]])


def _not_reversed(x, w, bias, window):
    require(window == ops.Window() and w.shape[1:3] == (2, 2), "it is another layer")
    return ops.conv(x, w, bias, ops.Window(padding=((1, 1), (1, 1))))


def _over_one_digit(x, low, y):
    require(x.rank == 3 and len(low) == 2 and low[0] == x.shape[0], "it joins no axes")
    ones = ops.broadcast(ops.scalar(1, y), (low[0], x.shape[2]))
    return ones @ ops.slice_(y, [0, 0], [x.shape[2], y.shape[1]])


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
    "a lost part of a sum": rule(x @ y, error=4)(_without_the_odd_column),
    "a filter that is not reversed": rule(
        ops.conv_transpose(x, w, bias, window), error=2
    )(_not_reversed),
    "a widened integer that has wrapped": rule(x @ y)(
        lambda x, y: (
            ops.cast(ops.cast(x @ y, ops.element("i8")), x.element)
            if x.element.is_integer
            else None
        )
    ),
    "another op": rule(ops.elementwise(axis, x, y))(lambda axis, x, y: axis(y, x)),
    "two variables that may be one": rule(x - y)(
        lambda x, y: x - x if x is not y else x - y
    ),
    "a cast through a narrower type": rule(ops.cast(x, low))(
        lambda x, low: ops.cast(ops.cast(x, ops.element("i8")), low)
    ),
    "a sum over part of a joined axis": rule(
        (ops.reshape(x, low) * 0 + 1) @ y, error=4
    )(_over_one_digit),
    "a position in a table": rule(ops.take(x, axis, low))(
        lambda x, axis, low: ops.take(x, axis, [i // 2 for i in low])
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


def test_the_time_limit_ends_a_proof_within_one_of_its_cases():
    """This rule has few cases, each with many questions to Z3."""
    forms = [each for each in rules.built_in() if each.name == "winograd-f4x3"]
    ticks = itertools.count()
    proof = prove(forms, 200, lambda: next(ticks))
    assert proof == (False, "the time limit ended the proof")
    assert next(ticks) < 210


def test_a_pool_is_equal_only_to_the_same_pool():
    halving = (1, 2), (1, 2), (1, 1)

    def swapped(combine, *geometry):
        @rule(ops.pool(x, ops.maximum, *halving))
        def same_pool(x):
            return ops.pool(x, combine, *geometry)

        return prove([same_pool]).holds

    assert swapped(ops.maximum, *halving)
    assert not swapped(ops.minimum, *halving)
    assert not swapped(ops.maximum, (1, 2), (1, 2), (1, 2))
