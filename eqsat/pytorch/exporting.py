"""A PyTorch model as one function of MLIR, in which no op can stay with PyTorch."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from eqsat.compare.arrays import error_between
from eqsat.compare.margin import graph_limit
from eqsat.compare.variants import nudged
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error, Unsupported
from eqsat.formats import Unwritable
from eqsat.formats.graph.parts import foreign_nodes, signless
from eqsat.formats.mlir.functions import document_of
from eqsat.formats.mlir.linalg.write import PLAIN
from eqsat.formats.mlir.write import DIALECTS
from eqsat.formats.torch.mlir import mlir_of
from eqsat.ir.exclusive import exclusive
from eqsat.ir.types import Array
from eqsat.module import Module
from eqsat.pytorch.traced import LEEWAY, Traced

#: Inputs that show what torch-mlir misreads: an epsilon, a stable form, a sign, or
#: integers taken for floats. For each, the types of the inputs that change, and how.
_EXTREMES: dict[str, tuple[tuple[type, ...], Callable[[Array], Array]]] = {
    "tiny floats": ((np.float32, np.float64), lambda x: x * 1e-5),
    "large floats": ((np.float32, np.float64), lambda x: x + 200),
    "bytes above 127": ((np.uint8,), lambda x: x ^ 128),
    "large integers": ((np.int32, np.int64), lambda x: x + (1 << 26)),
}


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
    for label, inputs, wanted in itertools.chain(
        [("the example", model.example, expected)],
        model.others(),
        _extremes(model, limit),
    ):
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


def _extremes(
    model: Traced, limit: float
) -> Iterator[tuple[str, list[Array], list[Array]]]:
    """Those that the model takes, and on which its rounding does not decide the result."""
    rng = np.random.default_rng(0)
    for label, (dtypes, change) in _EXTREMES.items():
        if any(x.dtype in dtypes for x in model.example):
            inputs = [
                np.asarray(change(x), x.dtype) if x.dtype in dtypes else x
                for x in model.example
            ]
            with contextlib.suppress(Error):
                wanted = model.eagerly(inputs, label)
                near = model.eagerly([nudged(x, rng) for x in inputs], label)
                if error_between(near, wanted) * LEEWAY <= limit:
                    yield label, inputs, wanted
