"""The pipeline serves a format that is not MLIR: here, a graph that is held as it is."""

import numpy as np
from helpers import assert_close, random

import eqsat
from eqsat import ops
from eqsat.extract.dialect import Dialect
from eqsat.formats import Document
from eqsat.ir.graph import Graph, Node, Status, kept
from eqsat.ir.value import expand
from eqsat.ir.walks import postorder, substitute
from eqsat.ops.constants import array_of


class Held(Document):
    name = format = "held"

    def __init__(self, graph):
        self.graph = graph

    def read(self, keeps=None, exact=False, compact=False):
        return {"main": self.graph}

    def dialect_of(self, function):
        return Dialect("any term", lambda term: term)

    def write(self, graphs, dialect, fuse):
        graph = graphs["main"]
        ops_kept = {term for term in postorder(graph.results) if term.op is kept}
        return Held(graph.rebuilt(ops_kept, expand)), ["main"]


def test_another_format_is_optimized_and_reported():
    b, nodes = eqsat.Builder(), []
    x = y = b.input([3, 5])
    for step in (lambda v: ops.transpose(v, (1, 0)), ops.exp) * 2:
        operand, y = y, step(y)
        nodes.append(Node(len(nodes), Status.OPEN, (operand,), (y,), (y,), label="op"))
    graph = Graph("main", (x,), tuple(nodes), (y,), types=("3x5",))
    result = eqsat.optimize(eqsat.Module(Held(graph)), validate=False)
    assert "fuse-transposes" in str(result) and result.cost_after < result.cost_before
    assert result.report()["functions"][0]["places"]
    [after], a = result.module._document.graph.results, random([3, 5])
    assert_close(array_of(substitute(after, {x: b.constant(a)})), np.exp(np.exp(a)))
