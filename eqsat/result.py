"""What `optimize` returns."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from eqsat import files, report
from eqsat.compare import Comparison
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.ir.value import Trait
from eqsat.module import Module
from eqsat.report import duration
from eqsat.search.explain import Alternative, Explanation
from eqsat.search.view import EGraphView, view_of


@dataclass(frozen=True)
class Rewrite:
    """Ops of the input that were replaced together. Costs are estimated seconds."""

    function: str
    location: str  #: of the dearest op
    layer: str  #: its PyTorch module's path or its ONNX node's name, if it has either
    op: str
    rules: tuple[str, ...]
    cost_before: float
    cost_after: float
    error: float  #: what the rules expect, over the largest value
    _lost: Callable[[], list[Alternative]] = field(repr=False, compare=False)

    @property
    def alternatives(self) -> list[Alternative]:
        """The forms that lost, cheapest first."""
        return self._lost()


def _size(count: int) -> str:
    unit = min((len(str(count)) - 1) // 3, 3)
    return f"{count / 1000**unit:.{min(unit, 1)}f} {('B', 'kB', 'MB', 'GB')[unit]}"


class Result:
    """An optimized module, and how it came about. Printing it gives a summary."""

    #: `compile` sets these three.
    _budget: dict[str, Any] | None = None
    _measured: report.Measured | None = None
    _kernels: Callable[[], list[dict[str, Any]]] = staticmethod(list)
    #: Lines for the summary that tell of no fault, and so are no notes.
    _hints: Sequence[str] = ()
    #: The graph that was chosen for each function.
    _chosen: Mapping[str, Graph]

    def __init__(
        self,
        original: Module,
        module: Module,
        target: str,
        graphs: Mapping[str, Graph],
        blocks: Sequence[Explanation],
        comparisons: Sequence[Comparison] | None,
        notes: Sequence[str],
    ) -> None:
        self._original, self._graphs = original, graphs
        self._blocks, self._comparisons = blocks, comparisons
        places = [(b, p) for b in blocks for p in b.places]
        stops = [b.statistics.stop for b in blocks if b.statistics.stop != "saturated"]
        errors = [v.error for v in comparisons or () if v.error is not None]
        self.module = module
        self.target = target
        #: Estimated seconds of the ops that eqsat understands, each counted once.
        self.cost_before = math.fsum(p.before for _, p in places)
        self.cost_after = math.fsum(p.after for _, p in places)
        self.rewrites = [
            Rewrite(
                block.graph.name,
                p.node.location,
                p.node.layer,
                p.node.label,
                p.rules,
                p.before,
                p.after,
                p.error,
                functools.partial(block.alternatives, p),
            )
            for block, p in places
            if p.rules
        ]
        #: Whether every function that changed was run and compared with the input.
        self.validated = comparisons is not None and len(errors) == len(comparisons)
        #: The largest error over the largest value; None where nothing was compared. With
        #: `max_error`, it is the error that this bounds.
        self.error = max(errors, default=0.0 if self.validated else None)
        #: "saturated", or the "node limit", "time limit" or "iteration limit" reached.
        self.stop_reason = stops[0] if stops else "saturated"
        #: What was not validated, dropped or left as it is, and why.
        self.notes = [*notes, *(v.note for v in comparisons or () if v.note)]

    @exclusive()
    def report(self, path: files.PathLike | None = None) -> dict[str, Any]:
        """Why each choice was made, as JSON data. `path` ends in .html or .json."""
        after = self.module._document.read()
        # A program that is cut into parts has a function for each.
        whole = [*after.values()] or [*self._graphs.values()]
        parts = replace(whole[0], branches=tuple(whole[1:]))
        data = {
            "version": report.VERSION,
            "input": self._original._document.name,
            "target": self.target,
            "cost_before": report.number(self.cost_before),
            "cost_after": report.number(self.cost_after),
            "measured": self._measured and str(self._measured),
            "times": self._measured and asdict(self._measured),
            "validated": self.validated,
            "error": report.number(self.error),
            "stop_reason": self.stop_reason,
            "notes": list(self.notes),
            "kernels": self._kernels(),
            "budget": self._budget,
            "functions": [
                report.function(graph, after.get(name, parts), self._blocks)
                for name, graph in self._graphs.items()
            ],
        }
        if path is not None:
            report.save(data, path)
        return data

    def egraph(self, function: str | None = None) -> EGraphView:
        """The saturated e-graph of a function's body."""
        return view_of(self._blocks, self._original._name_of(function))

    def _repr_html_(self) -> str:
        return report.summary(self)

    def __str__(self) -> str:
        return self._summary(is_used=not (self._measured and self._measured.is_plain))

    def _summary(self, is_used: bool) -> str:
        """Where `compile` keeps the plain program, the rewritten one's size would mislead."""
        before, after = self.cost_before, self.cost_after
        gain = f" ({before / after:.2f}x)" if after else ""
        counts = Counter(name for rewrite in self.rewrites for name in rewrite.rules)
        chosen = ", ".join(f"{name} x{n}" for name, n in counts.most_common())
        lines = [str(self._measured)] if self._measured else []
        unpriced = self._unpriced()
        cost = f"{duration(before)} -> {duration(after)}{gain}, estimated"
        if unpriced and not before:
            cost = "not estimated, since no rule sees into its layers"
        lines += [
            f"cost for {self.target}: {cost}",
            f"rewrites: {chosen or self._without_rules()}",
        ]
        if unpriced and before:
            lines.append(
                f"the cost leaves out {unpriced} of the matmuls and convolutions,"
                " which stay as they are"
            )
        old, new = self._original._document.size, self.module._document.size
        if old and new and is_used:
            lines.append(f"size: {_size(old)} -> {_size(new)}")
        if self.stop_reason != "saturated":
            lines.append(
                f"stopped at the {self.stop_reason}, with the best program so far"
            )
        if any(b.extraction and b.extraction.pruned for b in self._blocks):
            lines.append(
                "not every regrouping was tried, so there may be a cheaper one"
            )
        if self._comparisons is None:
            lines.append("not validated: validation is off")
        elif self.module._document is self._original._document:
            lines.append("the program is unchanged")
        elif self.validated:
            worst = max((c.error or 0 for c in self._comparisons), default=0)
            lines.append(
                f"validated{' in f32' if self._budget else ''}: error {worst:.1e}"
            )
        return "\n".join([*lines, *self._hints, *self.notes])

    def _unpriced(self) -> int:
        """Layers that no rule sees into. In an ONNX transformer, they take most of the time."""
        blocks = (block for graph in self._graphs.values() for block in graph.walk())
        return sum(
            node.is_opaque and any(Trait.PRODUCT in t.op.traits for t in node.terms)
            for block in blocks
            for node in block.nodes
        )

    def _without_rules(self) -> str:
        """What became of a program in which no rule's result was chosen."""
        if self.module._document is self._original._document:
            return "none"
        counts = Counter(change for block in self._blocks for change in block.changes())
        listed = ", ".join(f"{change} x{n}" for change, n in counts.most_common())
        return f"by no rule: {listed or 'ops fused, moved or lowered'}"

    def __repr__(self) -> str:
        return f"<eqsat.Result\n{self}>"
