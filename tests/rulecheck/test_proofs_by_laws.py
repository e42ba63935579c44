"""Rules on any op, on extremes and on infinities, each beside a false one that is much like it."""

import math

import pytest

from eqsat import ops, require, rule, rules, variables
from eqsat.egraph.rule import any_op
from eqsat.ir.types import F32
from eqsat.ir.value import Trait
from eqsat.ops.constants import is_finite
from eqsat.ops.movement import replaced, slice_axis
from eqsat.prover import prove
from eqsat.targets.numpy import ops as kernels

f, x, c, to, axis, low, high, at = variables("f x c to axis low high at")
TWOS = (2,), (2,), (1,)


def _vector(*xs):
    for each in xs:
        require(each.rank == 1 and each.element is F32, "it is no vector of f32")


def _reversed_through(is_true):
    @rule(any_op(f, ops.reverse(x, axis)))
    def sink(f, x, axis):
        follower = f.roles([x]).follows(0, axis)
        require(follower is not None or not is_true, "the op does not follow it")
        return ops.reverse(f(x), follower or 0)

    return sink


def _taken_through(is_true):
    @rule(ops.take(any_op(f, x), 0, at))
    def lift(f, x, at):
        require(f.roles([x]).sources(0) == {0: 0} and x.shape[0] != 1, "it does not")
        smaller = f.giving(replaced(f.shape([x]), 0, len(at))) if is_true else f
        return smaller(ops.take(x, 0, at))

    return lift


def _summed_in_halves(is_true):
    @rule(any_op(f, x), error=1)
    def split(f, x):
        _vector(x, f(x))
        require(f.roles([x]).summed_with(0, 0) and x.shape[0] == 8, "it sums no 8")
        return f(slice_axis(x, 0, 0, 4)) + f(slice_axis(x, 0, 4 if is_true else 3, 4))

    return split


def _extreme_through(is_true):
    op = ops.exp if is_true else ops.absolute

    @rule(ops.reduce(op(x), ops.maximum, (0,)), error=1)
    def first(x):
        _vector(x)
        require(x.shape[0] > 0, "it is empty")
        return op(ops.reduce(x, ops.maximum, (0,)))

    return first


def _extreme_of_nothing(is_true):
    @rule(ops.reduce(ops.maximum(x, 0), ops.maximum, (0,)))
    def first(x):
        _vector(x)
        require(x.shape[0] > 0 or not is_true, "it is empty")
        return ops.maximum(ops.reduce(x, ops.maximum, (0,)), 0)

    return first


def _copies(is_true):
    combine = ops.maximum if is_true else ops.mul

    @rule(ops.reduce(ops.broadcast(x, to), combine, (0,)), error=1)
    def one(x, to):
        _vector(x)
        require(x.shape == (1,) and to[0] > 0, "it repeats nothing")
        return x

    return one


def _padding(is_true):
    @rule(
        ops.reduce(
            ops.pad(x, -math.inf if is_true else 0, low, high), ops.maximum, (0,)
        )
    )
    def skip(x):
        _vector(x)
        return ops.reduce(x, ops.maximum, (0,))

    return skip


def _tiles(is_true):
    @rule(ops.reduce(ops.pool(x, ops.minimum, *TWOS), ops.minimum, (0,)))
    def fuse(x):
        _vector(x)
        require(not is_true or x.shape[0] % 2 == 0, "the last is left out")
        return ops.reduce(x, ops.minimum, (0,))

    return fuse


def _all_masked(is_true):
    @rule(ops.reduce(ops.equal(x, -math.inf), ops.and_, (0,)))
    def by_extreme(x):
        _vector(x)
        extreme = ops.reduce(x, ops.maximum if is_true else ops.minimum, (0,))
        return ops.equal(extreme, -math.inf)

    return by_extreme


def _least_sum(is_true):
    @rule(ops.softmax(x, 0), error=1)
    def bounded(x):
        _vector(x)
        powers = ops.exp(x - ops.reduce(x, ops.maximum, (0,)))
        total = ops.reduce(powers, ops.add, (0,))
        return powers / ops.maximum(total, 1 if is_true else 2)

    return bounded


def _divisor(is_true):
    @rule(x * c, error=1)
    def there_and_back(x, c):
        _vector(x)
        require(not is_true or is_finite(1 / c), "a factor is 0")
        return (x * c + 1) * c / c - 1

    return there_and_back


def _tie(is_true):
    @rule(ops.select(ops.greater(x, 0), x, 0))
    def above(x):
        _vector(x)
        require(not is_true or kernels.lacks_negative_zero(x), "it may be -0")
        return kernels.above(x, ops.scalar(0, x))

    return above


@pytest.mark.parametrize("is_true", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        _reversed_through,
        _taken_through,
        _summed_in_halves,
        _extreme_through,
        _extreme_of_nothing,
        _copies,
        _padding,
        _tiles,
        _all_masked,
        _least_sum,
        _divisor,
        _tie,
    ],
)
def test_only_the_true_rule_is_proved(make, is_true):
    proof = prove([make(is_true)])
    assert proof.holds == is_true, proof.text
    assert is_true or proof.text.startswith("Z3 did not show")


def test_an_op_keeps_its_axis_only_if_the_rule_renumbers_it():
    @rule(any_op(f, ops.transpose(x, (1, 0))))
    def sink(f, x):
        require(Trait.ANY_LAYOUT in f.op.traits, "it has a layout")
        f = f.changed([*f.op.per_axis_attrs, f.op.shape_attr], lambda each: each[::-1])
        return ops.transpose(f(x), (1, 0))

    assert prove([sink]) == (
        False,
        "Z3 did not show that the op works along the same axes",
    )


def test_an_infinity_does_not_cancel():
    cancelled = rule(ops.absolute(x), error=1)(
        lambda x: _vector(x) or ops.absolute(x) + math.inf - math.inf
    )
    assert prove([cancelled]) == (False, "an infinity is no real number")


def test_a_proof_says_where_it_leaves_out_infinite_operands():
    safe = [r for r in rules.select("iree-attend") if "-inf" in repr(r)]
    assert prove(safe[:1]).text.endswith("for finite operands")
