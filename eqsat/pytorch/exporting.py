"""A PyTorch model as one function of MLIR, in which no op can stay with PyTorch."""

from __future__ import annotations

import contextlib

import numpy as np

from eqsat.compare.arrays import error_between
from eqsat.compare.margin import graph_limit
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error, Unsupported
from eqsat.formats import Unwritable
from eqsat.formats.graph.parts import foreign_nodes, signless
from eqsat.formats.mlir.functions import document_of
from eqsat.formats.mlir.linalg.write import PLAIN
from eqsat.formats.mlir.write import DIALECTS
from eqsat.formats.torch.mlir import mlir_of
from eqsat.ir.exclusive import exclusive
from eqsat.module import Module
from eqsat.pytorch.traced import LEEWAY, Traced


def exported(model: Traced, dialect: str) -> Module:
    """By eqsat's own terms or, for a model that has ops without any, by torch-mlir."""
    graph, expected = model.graph(lambda _: True), model.expected()
    if not foreign_nodes(graph):
        written = PLAIN if dialect == "linalg" else DIALECTS[dialect]
        with contextlib.suppress(Unwritable), exclusive():
            return Module(
                document_of([graph], written, f"<{model.name}>").numbered().detached()
            )
    module = Module(mlir_of(model.trace, dialect))
    limit = LEEWAY * graph_limit(graph, Numerics())
    for label, inputs, wanted in [
        ("the example", model.example, expected),
        *model.others(),
    ]:
        try:
            found = [*map(signless, map(np.asarray, module.run(*inputs)))]
        except Unsupported:
            break
        except Error:
            found = []
        if error_between(found, [*map(signless, wanted)]) > limit:
            raise Error(
                f"torch-mlir's export of {model.name} differs from PyTorch, for {label};"
                " eqsat.compile takes the model itself"
            )
    return module
