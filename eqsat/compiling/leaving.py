"""Ops that run on the model's own framework: which do, and which more will have to."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence

from eqsat.bisection import culprit
from eqsat.compiling.bench import Bench
from eqsat.formats.graph.parts import foreign_nodes
from eqsat.ir.graph import Status
from eqsat.module import Module
from eqsat.targets.target import Target

_log = logging.getLogger(__name__)


def foreign_ops(module: Module) -> str:
    """Those that a module leaves to its framework, in words."""
    document = module._document
    nodes = (
        foreign_nodes(document.read()[document.function]) if document.function else []
    )
    counts = Counter(node.label for node in nodes)
    return ", ".join(name + f" x{n}" * (n > 1) for name, n in counts.items())


def op_at_fault(
    bench: Bench, target: Target, module: Module, avoided: Sequence[str], limit: float
) -> str | None:
    """The label of an op that the back end gets wrong or refuses in the plain program."""
    document = module._document
    nodes = document.read()[document.function].nodes
    counts = Counter(node.label for node in nodes if node.status is Status.OPEN)
    suspects = [label for label, _ in counts.most_common() if label not in avoided]

    def fails(some: Sequence[str]) -> bool:
        _log.info("compiling %d of %d kinds of op", len(some), len(suspects))
        fewer = bench.subject.module(target, [*avoided, *suspects[len(some) :]])
        return bool(bench.fault(bench.checked(bench.built(fewer._document)), limit))

    return culprit(suspects, fails)
