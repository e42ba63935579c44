"""A target: its costs and spellings, and the back end that runs what it writes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from eqsat.extract.costs import Pricing
from eqsat.extract.work import Model
from eqsat.files import PathLike
from eqsat.formats import Document, Keeps
from eqsat.formats.graph.document import GraphDocument
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.ir.value import Value
from eqsat.targets.backend import Backend
from eqsat.targets.narrowing import Narrowing
from eqsat.targets.profile import Rates


@dataclass(frozen=True)
class Target(Pricing):
    """What eqsat optimizes for."""

    #: Whether an op of the input may stay as it is.
    keeps: Keeps = lambda _: True
    #: The format's passes for the ops, by name, that are left though `keeps` refuses them.
    passes: Callable[[set[str]], list[str]] = lambda _: []
    #: The built-in target that this one is or is based on, whose own rules it uses.
    base: str = ""
    #: The work of each op, where a CPU's profile gives the rates that make it a cost.
    model: Model | None = None
    #: The keys of those rates in a profile. A later one's replace an earlier one's.
    rates: tuple[str, ...] = ()
    #: Adds to those rates what a profile lacks, given the one that was named, if any.
    completed: Callable[[Rates, PathLike | None], Rates] = lambda rates, _: rates
    #: What compiles and runs a program for this target, if anything does.
    backend: Backend | None = None
    #: Whether the back end gets a term's own op right, and in reasonable time. A model's
    #: op that needs another is left to its framework.
    computes: Callable[[Value], bool] = lambda _: True
    #: The only format that it takes, if it does not take all.
    format: str = ""
    #: The target that `compile` uses in its place, if that is another.
    compiled: Target | None = None
    #: The one that `compile` retreats to, where the back end's own ops fail.
    fallback: Target | None = None
    #: Its products in fewer bits, for a budget of error.
    narrowing: Narrowing | None = None
    #: Sees the chosen graphs before they are validated, so that a compiler can start.
    previews: Callable[[Mapping[str, Graph]], object] | None = None

    def mapped(self, change: Callable[[Target], Target]) -> Target:
        """`change` applied to it, and to each target that may take its place."""
        compiled, fallback = (
            each and each.mapped(change) for each in (self.compiled, self.fallback)
        )
        return replace(change(self), compiled=compiled, fallback=fallback)

    @exclusive()
    def written(self, source: Document, graphs: Mapping[str, Graph]) -> Document:
        """What the back end compiles, for these graphs in place of the source's own."""
        assert self.backend
        dialect = self.backend.dialect or self.dialect
        document, _ = source.write(graphs, dialect, fuse=graphs)
        return document.lowered(self.keeps, self.passes)[0]

    def document_of(self, graph: Graph) -> Document:
        """What the back end compiles, for a graph that no file stands behind."""
        assert self.dialect
        source = GraphDocument(graph, f"<{graph.name}>", self.dialect)
        return self.written(source, {source.function: graph})
