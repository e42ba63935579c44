"""A graph with no file behind it is validated as a file is, and computed only once."""

import numpy as np
import pytest
from helpers import random

import eqsat
from eqsat import ops, rule, variables
from eqsat.formats.graph.conditions import Assertions
from eqsat.formats.graph.document import GraphDocument
from eqsat.formats.graph.recorder import Recorder
from eqsat.formats.mlir.linalg.write import PLAIN
from eqsat.ir.types import F32
from eqsat.ops.constants import NAMESPACE

x = variables("x")
X, W = random((4, 16)), random((16, 16), seed=1)


@rule(ops.sin(x))
def sine_is_small(x):
    return ops.sub(x, x)


def optimized(body, **options):
    recorder = Recorder("<graph>", lambda _: True)
    result = body(recorder.input((X.shape, F32)))
    recorder.lifted("body", "", [result], Assertions())
    module = eqsat.Module(GraphDocument(recorder.graph([result]), "<graph>", PLAIN))
    return eqsat.optimize(module, target="linalg", inputs=[X], **options)


def layer(x):
    return ops.tanh(ops.matmul(x, ops.constant(W, F32)) * 3)


def test_the_whole_and_its_places_share_the_values_of_the_input(monkeypatch):
    products, matmul = [], NAMESPACE["matmul"]

    def counted(a, b, dtype):
        products.append(np.array_equal(b, W))
        return matmul(a, b, dtype)

    monkeypatch.setitem(NAMESPACE, "matmul", counted)
    result = optimized(layer)
    assert result.validated and result.rewrites
    assert sorted(products) == [False, False, True]


def test_a_fault_that_the_results_hide_is_found_at_its_place():
    result = optimized(lambda x: ops.maximum(ops.sin(x), 1) + x, rules=[sine_is_small])
    assert "dropped sine-is-small" in result.notes[0] and "where sin" in result.notes[0]


@pytest.mark.parametrize(
    "body", [lambda x: layer(x) * np.nan, lambda x: ops.maximum(layer(x), 2)]
)
def test_a_result_that_shows_nothing_is_not_validated(body):
    result = optimized(body)
    assert not result.validated and "tests nothing" in result.notes[0]
