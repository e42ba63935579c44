"""A `Graph` as a document. It becomes MLIR only when something asks for a file."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from eqsat.extract.dialect import Dialect
from eqsat.extract.work import usual_size
from eqsat.formats import USUAL, Document, Keeps, Plan
from eqsat.formats.graph.parts import Cut, foreign_nodes
from eqsat.formats.graph.recorder import MAIN
from eqsat.formats.mlir.document import MlirDocument
from eqsat.formats.mlir.functions import document_of
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph, kept
from eqsat.ir.sizes import Symbol
from eqsat.ir.value import expand
from eqsat.ir.walks import postorder


class GraphDocument(Document):
    format, function = USUAL, MAIN

    def __init__(
        self, graph: Graph, name: str, dialect: Dialect, fuse: bool = False
    ) -> None:
        """`dialect` and `fuse` say how it is to be written."""
        self.graph, self.name, self._dialect, self._fuse = graph, name, dialect, fuse

    @functools.cached_property
    @exclusive()
    def _cut(self) -> Cut | None:
        return Cut(self.graph) if foreign_nodes(self.graph) else None

    @property
    def plan(self) -> Plan | None:
        return self._cut.plan if self._cut else None

    @functools.cached_property
    @exclusive()
    def mlir(self) -> MlirDocument:
        graphs = self._cut.graphs if self._cut else [self.graph]
        return document_of(graphs, self._dialect, self.name, self._fuse)

    def converted(self, format_: str) -> Document:
        return self.mlir if format_ == USUAL else super().converted(format_)

    def usual_sizes(self, inputs: Any) -> Callable[[Symbol], int | None]:
        """The graph's tag has them, where they are not the example's."""
        given = inputs.get(MAIN) if isinstance(inputs, Mapping) else inputs
        known = {
            Symbol(i, axis): usual_size(axis, size)
            for i, x in enumerate(given or ())
            for axis, size in enumerate(getattr(x, "shape", ()))
        }
        return dict(self.graph.tag or known).get

    def read(
        self, keeps: Keeps | None = None, exact: bool = False, compact: bool = False
    ) -> dict[str, Graph]:
        return {MAIN: self.graph}

    def dialect_of(self, function: str) -> Dialect:
        return self._dialect

    def write(
        self, graphs: Mapping[str, Graph], dialect: Dialect | None, fuse: Container[str]
    ) -> tuple[GraphDocument, list[str]]:
        graph, dialect = _in_terms(graphs[MAIN]), dialect or self._dialect
        return GraphDocument(graph, self.name, dialect, MAIN in fuse), [MAIN]

    def written(
        self, generic: bool = False, locations: bool = False, bytecode: bool = False
    ) -> Iterable[bytes | memoryview]:
        return self.mlir.written(generic, locations, bytecode)


def _in_terms(graph: Graph) -> Graph:
    """The graph with terms for each op that the search has kept, as no file holds those."""
    whole = {t for t in postorder(graph.roots, constants=False) if t.op is kept}
    return graph.rebuilt(whole, lambda term: expand(term) or term)
