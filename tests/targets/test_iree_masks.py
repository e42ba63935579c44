"""Attention skips the keys that a constant mask hides, but only where they do not count."""

import numpy as np
import pytest

import eqsat
from eqsat import ops
from eqsat.targets.cpu.kernels import attention, masks

pytestmark = [pytest.mark.needs("iree"), pytest.mark.filterwarnings("ignore:.*encount")]

LENGTH, LOW = 203, np.finfo(np.float32).min
HIDDEN = ~np.tri(LENGTH, dtype=bool)[None]
CAUSAL = np.where(HIDDEN, LOW, np.float32(0))
WEAKER = np.where(HIDDEN, np.float32(-2e30), np.float32(0))


def plainly(q, k, v, bias):
    scores = q @ k.swapaxes(1, 2) * np.float32(0.25)
    for masked in (
        scores + bias + CAUSAL,
        np.where(HIDDEN, LOW, scores + bias),
        scores + CAUSAL + bias,
        scores + WEAKER,
    ):
        powers = np.exp(masked - masked.max(2, keepdims=True))
        yield powers / powers.sum(2, keepdims=True) @ v


def in_terms(b, depth):
    q, k, v = (b.input([2, LENGTH, n]) for n in (depth, depth, 20))
    bias, causal = b.input([2, 1, LENGTH]), b.constant(CAUSAL)
    hidden = b.constant(HIDDEN, "i1")
    for i, mask in enumerate(
        [
            lambda scores: scores + bias + causal,
            lambda scores: ops.select(hidden, float(LOW), scores + bias),
            lambda scores: scores + causal + bias,
            lambda scores: scores + b.constant(WEAKER),
        ]
    ):
        # Each has a product of its own, since attention takes over none that is shared.
        scores = ops.matmul(ops.maximum(q, -99 - i), ops.transpose(k, (0, 2, 1)))
        yield ops.matmul(ops.softmax(mask(scores * 0.25), 2), v)


#: The input, the place in it, and what goes there.
ODD = {
    "nothing": (3, np.s_[:], 0),
    "padding on the left": (3, np.s_[0, :, :30], LOW),
    "padding of -inf": (3, np.s_[0, :, :30], -np.inf),
    "padding on the right": (3, np.s_[1, :, 150:], LOW),
    "all padding": (3, np.s_[0], LOW),
    "a bias that outweighs the mask": (3, np.s_[0, :, -1], -LOW),
    "a bias of NaN": (3, np.s_[1, :, -2], np.nan),
    "a key of NaN": (1, np.s_[1, -1, -1], np.nan),
    "a value of NaN": (2, np.s_[1, -1, -1], np.nan),
    "a key that outweighs the mask": (1, np.s_[0, -1, 0], 1e35),
}


@pytest.mark.parametrize("depth", [5, 24])
def test_hidden_keys_count_where_they_do_without_skipping(monkeypatch, depth):
    def spy(*args):
        counts.append(masks.visible_keys(*args))
        return counts[-1]

    counts, b, rng = [], eqsat.Builder(), np.random.default_rng(0)
    monkeypatch.setattr(attention, "visible_keys", spy)
    usual = [rng.standard_normal((2, LENGTH, n), "f") for n in (depth, depth, 20)]
    usual.append(np.zeros((2, 1, LENGTH), "f"))
    fast = eqsat.compile(b.build(*in_terms(b, depth)), *usual, measure=False)
    assert "left out" not in str(fast)
    assert sum(each is not None for each in counts) >= 3
    for name, (position, place, value) in ODD.items():
        inputs = [x.copy() for x in usual]
        inputs[position][place] = value
        for found, wanted in zip(fast(*inputs), plainly(*inputs), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-5, err_msg=name)
