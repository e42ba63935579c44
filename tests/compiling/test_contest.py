"""Planted faults: `compile` gives a right program, and names what it left out."""

import dataclasses
import re

import numpy as np
import pytest
from helpers import NETWORK, assert_close, command, convolved, random

import eqsat
from eqsat import Value, ops
from eqsat.compiling import bench
from eqsat.ir.value import expand
from eqsat.targets import find_target
from eqsat.targets.iree.ops import unrolled_input
from eqsat.tuning import tune

X, W = random((1, 12, 12, 32)), random((32, 3, 3, 32))
EXPECTED = np.tanh(convolved(X, W) / 16)
(x,) = eqsat.variables("x")


def layer():
    builder = eqsat.Builder()
    image, bias = builder.input(X.shape), builder.constant(np.zeros((1, 1, 1, 32)))
    y = ops.conv(image, builder.constant(W), bias, ops.Window())
    return builder.build(ops.tanh(ops.div(y, 16)))


def with_backend(name, **changes):
    target = find_target(name)
    return dataclasses.replace(
        target, backend=dataclasses.replace(target.backend, **changes)
    )


def preferring_winograd(target):
    def cost(term):
        dear = term.op is ops.conv or (term.op is ops.matmul and term.rank == 2)
        return 1.0 if dear else target.cost(term)

    return dataclasses.replace(target, cost=cost, compiled=None)


def miswriting(target, op):
    """A target whose lowering of `op` doubles it. Validation in NumPy is turned off."""

    def lower(term):
        if term.op is op:
            return ops.mul(expand(term), 2)
        return target.dialect.lower(term)

    return dataclasses.replace(
        target, dialect=dataclasses.replace(target.dialect, lower=lower)
    )


@pytest.fixture
def clock(monkeypatch):
    """Seconds by what a program's source holds, in place of the noise of a real clock."""
    prices = {}

    def timed(_, *binaries):
        texts = [
            binary.path.read_text().partition("def main")[2] for binary in binaries
        ]
        return [1 + sum(s for word, s in prices.items() if word in t) for t in texts]

    monkeypatch.setattr(bench.Bench, "timed", timed)
    monkeypatch.setattr(tune, "measure", lambda *_: None)
    return prices


@pytest.mark.needs("iree")
def test_a_wrong_lowering_is_left_out_and_the_other_rewrites_stay():
    target = miswriting(preferring_winograd(find_target("iree")), unrolled_input)
    rules = "winograd-f4x3,divide-as-multiply,fold-scale"
    with pytest.warns(UserWarning, match="left out winograd-f4x3: on IREE it differs"):
        fast = eqsat.compile(
            layer(), X, target=target, rules=rules, validate=False, measure=False
        )
    assert_close(fast(X), EXPECTED)
    assert len(fast.notes) == 1 and fast.notes[0] in fast.result.notes
    assert any("fold-scale" in rewrite.rules for rewrite in fast.result.rewrites)


@pytest.mark.needs("iree")
def test_an_op_that_the_back_end_refuses_is_left_out():
    @eqsat.custom_op("planted.tanh", numpy=np.tanh, cost=lambda _: 0)
    def own_tanh(x: Value):
        return x.type

    @eqsat.rule(ops.tanh(x))
    def use_own_tanh(x):
        return own_tanh(x)

    with pytest.warns(UserWarning, match="left out use-own-tanh: IREE cannot compile"):
        fast = eqsat.compile(
            layer(), X, rules=["fold-scale", use_own_tanh], measure=False
        )
    assert_close(fast(X), EXPECTED)


def test_a_rule_that_is_right_on_the_example_alone_is_caught():
    @eqsat.rule(ops.tanh(x))
    def drop_tanh(x):
        return x

    zeros = np.zeros_like(X)
    with pytest.warns(UserWarning, match="left out drop-tanh: .* for random inputs"):
        fast = eqsat.compile(
            layer(),
            zeros,
            target="numpy",
            rules=["default", drop_tanh],
            validate=False,
            measure=False,
        )
    assert_close(fast(X), EXPECTED)


def test_the_plain_program_is_the_last_resort_and_a_wrong_one_is_never_given():
    module, plain, real = layer(), layer()._document, find_target("numpy").backend

    def only_plain(given, path):
        if given is not plain:
            raise eqsat.Error("it is not the plain one")
        real.write(given, path)

    target = with_backend(
        "numpy",
        write=only_plain,
        secured=lambda document, is_final: plain if is_final else document,
    )
    with pytest.warns(UserWarning, match="kept the plain program: it is not the plain"):
        fast = eqsat.compile(module, X, target=target)
    assert_close(fast(X), EXPECTED)
    assert fast.speedup == 1

    def negating(*arguments):
        run = real.load(*arguments)
        return lambda inputs: [-y for y in run(inputs)]

    with pytest.raises(eqsat.Error, match="even without rewrites: on NumPy it differs"):
        eqsat.compile(module, X, target=with_backend("numpy", load=negating), rules=[])


def test_a_slow_lowering_is_left_out_and_the_other_rewrites_stay(clock):
    clock |= {"winograd": 5, "np.divide": 1}
    target = preferring_winograd(find_target("numpy"))
    rules = "winograd-f4x3,divide-as-multiply,fold-scale"
    fast = eqsat.compile(layer(), X, target=target, rules=rules)
    assert_close(fast(X), EXPECTED)
    assert fast.speedup == 2
    assert fast.notes == [
        "left out winograd-f4x3: with it the program took 3.00 times as long as the plain one, measured"
    ]


def test_the_plain_program_is_kept_where_it_is_faster(clock):
    clock["np.divide"] = -0.05
    fast = eqsat.compile(layer(), X, target="numpy")
    assert fast.speedup == 1 and "kept the plain program" in str(fast)
    assert "fold-scale" in fast.notes[0]
    assert_close(fast(X), EXPECTED)


def test_a_weaker_baseline_gives_no_speed_up(clock):
    clock["np.divide"] = 1

    def all_but_plain(path):
        if "np.divide" in path.read_text().partition("def main")[2]:
            raise eqsat.Error("it is the plain one")

    builds = all_but_plain, lambda _: None
    target = with_backend("numpy", builds=builds, slower="a slow build")
    fast = eqsat.compile(layer(), X, target=target)
    assert fast.speedup is None
    assert fast.notes[0].endswith("but for a slow build. Over that, it is 2.00x")


def test_made_up_inputs_that_magnify_rounding_decide_nothing():
    builder, real = eqsat.Builder(), find_target("numpy").backend
    module = builder.build(ops.sin(builder.input([64]) * 1e6))

    def rounding_otherwise(*arguments):
        run = real.load(*arguments)
        return lambda inputs: run([inputs[0] * np.float32(1 + 2**-23)])

    zeros, target = (
        np.zeros(64, np.float32),
        with_backend("numpy", load=rounding_otherwise),
    )
    fast = eqsat.compile(module, zeros, target=target, measure=False)
    assert not fast.notes and not fast(zeros).any()


def test_a_layer_far_above_its_estimate_has_its_forms_measured(monkeypatch, clock):
    def measure(target, layers, keep, forms_of):
        for each in layers:
            keep(
                each,
                {n: 1e3 if "winograd" in n else 1e-5 for n in forms_of(each, target)},
            )

    monkeypatch.setattr(tune, "measure", measure)
    clock |= {"winograd": 0.5, "np.divide": 1}
    fast = eqsat.compile(layer(), X, target=preferring_winograd(find_target("numpy")))
    assert "their other forms were measured" in fast.notes[0]
    assert not any("winograd" in n for r in fast.result.rewrites for n in r.rules)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "linalg"}, "has no back end; compile for numpy or iree"),
        ({"threads": 0}, "threads must be from 1 to 64"),
        ({"dynamic_shapes": [None]}, "dynamic_shapes is for PyTorch"),
        ({"thread": 1}, "compile has no keyword 'thread'"),
        ({"numerics": "exakt"}, "did you mean 'exact'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(eqsat.Error, match=message):
        eqsat.compile(NETWORK, **{"target": "numpy", **options})


@pytest.mark.needs("iree")
def test_the_command_prints_both_measured_times_and_only_plain_progress(tmp_path):
    eqsat.optimize(layer(), apply="generalize").module.save(tmp_path / "layer.mlir")
    done = command(
        "compile", "layer.mlir", "-o", "fast.vmfb", "--threads=1", cwd=tmp_path
    )
    assert done.returncode == 0
    assert re.fullmatch(r"(eqsat: \d+ s, [ -~]+\n)*", done.stderr)
    assert re.match(
        r"time on IREE, 1 thread: \S+ .?s -> \S+ .?s \(\S+x\), measured\n", done.stdout
    )
    run = find_target("iree").backend.load(tmp_path / "fast.vmfb", "main", 1)
    assert_close(run([X])[0], EXPECTED)
    done = command("compile", "layer.mlir", "-o", "absent/fast.vmfb", cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.startswith("eqsat: absent/fast.vmfb: ")
