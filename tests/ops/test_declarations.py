"""What an op declares is true of it: its roles, and the simpler terms built in its place."""

import contextlib
import random

import numpy as np
import pytest

import eqsat
from eqsat import Type, Value, ops
from eqsat.ir.roles import parse
from eqsat.ir.value import WITH_ROLES, Trait, unsimplified
from eqsat.ir.walks import postorder
from eqsat.ops import products
from eqsat.ops.constants import leaf
from eqsat.ops.sampling import Source, ordinary, sample
from eqsat.rulecheck.trials import evaluate

OWN = [op for op in WITH_ROLES if not op.mlir_name]
#: What simplifiers look for in their operands.
LOOKED_FOR = [None, ops.broadcast, ops.reshape, ops.transpose]


def drawn(s, op, first=None):
    return op(
        *op.arguments(*split(op, sample(s, op, [first, *[None] * (op.arity - 1)])))
    )


def split(op, arguments):
    count = len(arguments) - len(op.attr_names)
    return arguments[:count], arguments[count:]


def unsimplified_terms(op, attempts):
    rng, found = random.Random(op.name), []
    for _ in range(attempts):
        s = Source(rng.randrange)
        with unsimplified(), contextlib.suppress(eqsat.Error, ValueError, IndexError):
            below = (
                ops.broadcast if Trait.ELEMENTWISE in op.traits else s.pick(LOOKED_FOR)
            )
            start = s.operand(s.shape(), s.element) if s.one_in(2) else None
            found.append(drawn(s, op, drawn(s, below, start) if below else start))
    return [t for t in found if t.op is op and 0 < t.type.size < 5000]


def inputs_of(term, seed=0):
    rng = np.random.default_rng(seed)
    leaves = (t for t in postorder([term]) if t.op is leaf)
    return {x: ordinary(x.shape, x.element, rng) for x in leaves}


def assert_same(op, actual, expected):
    actual, expected = (np.asarray(a, np.complex128) for a in (actual, expected))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    rounding = 0.02 * scale * (Trait.SUMS in op.traits)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=rounding)


def test_every_simplifier_keeps_the_type_and_the_values():
    simplified = set()
    for op in (op for op in OWN if op.simplifier):
        attempts = 40 if Trait.ELEMENTWISE in op.traits else 400
        for term in unsimplified_terms(op, attempts):
            simpler = op.simplifier(*op.arguments(term.args, term.attrs))
            if simpler is not None:
                simplified.add(op.name)
                assert simpler.type == term.type
                values = evaluate([term, simpler], inputs_of(term))
                assert_same(op, values[simpler], values[term])
    assert simplified >= {"transpose", "reshape", "broadcast", "slice", "pad", "concat"}
    assert simplified >= {"take", "reverse", "add", "exp", "cast"}


def test_unsimplified_terms_are_kept_apart():
    x = leaf("x", Type((1, 3), ops.element("f32")))
    with unsimplified():
        plain = ops.transpose(x, (1, 0))
    assert plain.op is ops.transpose
    assert ops.transpose(x, (1, 0)).op is ops.reshape


@pytest.mark.parametrize(
    ("signature", "ranks", "follows"),
    [
        ("...mk,...kn->...mn", (3, 3, 3), [[0, 1, None], [0, None, 2]]),
        ("...mk,kn->...mn", (4, 2, 4), [[0, 1, 2, None], [None, 3]]),
        ("...*->...*", (3, 2, 3), [[0, 1, None], [1, None]]),
        ("n~~c -> c~~n", (4, 4), [[3, None, None, 0]]),
    ],
)
def test_a_signature_says_which_axis_follows_which(signature, ranks, follows):
    roles = parse(signature, ranks)
    found = [[roles.follows(i, a) for a in range(n)] for i, n in enumerate(ranks[:-1])]
    assert found == follows


def test_a_signature_for_other_ranks_gives_no_roles():
    assert parse("mk,kn->mn", (3, 3, 3)) is None
    assert parse("...mk,...kn->...mn", (1, 2, 1)) is None


@pytest.mark.parametrize("signature", ["ab", "aa->a", "a1->a", "a,b,c->a", "a..->a"])
def test_a_malformed_signature_is_refused(signature):
    def twice(x: Value, y: Value) -> Type:
        return x.type

    with pytest.raises(eqsat.Error, match=r"roles|operands"):
        eqsat.custom_op("demo.twice", numpy=np.add, roles=signature)(twice)


def test_a_crop_cannot_leave_a_negative_size():
    columns = eqsat.Builder().input([1, 1, 1, 1, 1, 2])
    assert products.overlap_add(columns, (1, 1), ((-1, 0), (0, 0))).shape == (
        1,
        0,
        1,
        2,
    )
    with pytest.raises(eqsat.Error, match="crops too much"):
        products.overlap_add(columns, (1, 1), ((-1, -1), (0, 0)))
