"""What `optimize` returns."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from eqsat import files
from eqsat.module import Module

if TYPE_CHECKING:
    from eqsat.pipeline.explain import Alternative, Explanation
    from eqsat.pipeline.view import EGraphView
    from eqsat.validation import Verdict


@dataclass(frozen=True)
class Rewrite:
    """Ops of the input that were replaced together. Costs are estimated seconds."""

    function: str
    location: str  #: of the dearest op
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


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if abs(seconds) >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


class Result:
    """An optimized module, and how it came about. Printing it gives a summary."""

    def __init__(
        self,
        original: Module,
        module: Module,
        target: str,
        blocks: Sequence[Explanation],
        verdicts: Sequence[Verdict] | None,
        notes: Sequence[str],
    ) -> None:
        self._original, self._blocks, self._verdicts = original, blocks, verdicts
        places = [(b, p) for b in blocks for p in b.places]
        stops = [b.statistics.stop for b in blocks if b.statistics.stop != "saturated"]
        errors = [v.error for v in verdicts or () if v.error is not None]
        self.module = module
        self.target = target
        #: Estimated seconds of the ops that eqsat understands, each counted once.
        self.cost_before = math.fsum(p.before for _, p in places)
        self.cost_after = math.fsum(p.after for _, p in places)
        self.rewrites = [
            Rewrite(
                block.function,
                p.step.op.location,
                p.step.op.name,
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
        self.validated = verdicts is not None and len(errors) == len(verdicts)
        #: The largest error over the largest value; None where nothing was compared.
        self.error = max(errors, default=0.0 if self.validated else None)
        #: "saturated", or the "node limit", "time limit" or "iteration limit" reached.
        self.stop_reason = stops[0] if stops else "saturated"
        #: What was not validated, dropped or left as it is, and why.
        self.notes = [*notes, *(v.note for v in verdicts or () if v.note)]

    def report(self, path: files.PathLike | None = None) -> dict[str, Any]:
        """Why each choice was made, as JSON data. `path` ends in .html or .json."""
        from eqsat import report

        data = report.collect([self])
        if path is not None:
            report.save(data, path)
        return data

    def egraph(self, function: str | None = None) -> EGraphView:
        """The saturated e-graph of a function's body."""
        from eqsat.pipeline.view import view_of

        return view_of(self._blocks, self._original._program.name_of(function))

    def _repr_html_(self) -> str:
        from eqsat import report

        return report.summary(self)

    def __str__(self) -> str:
        before, after = self.cost_before, self.cost_after
        gain = f" ({before / after:.2f}x)" if after else ""
        counts = Counter(name for rewrite in self.rewrites for name in rewrite.rules)
        chosen = ", ".join(f"{name} x{n}" for name, n in counts.most_common())
        lines = [
            f"cost for {self.target}: {duration(before)} -> {duration(after)}{gain}, estimated",
            f"rewrites: {chosen or 'none'}",
        ]
        if self.stop_reason != "saturated":
            lines.append(
                f"stopped at the {self.stop_reason}, with the best program so far"
            )
        if self._verdicts is None:
            lines.append("not validated: validation is off")
        elif not self._verdicts:
            lines.append("the program is unchanged")
        elif self.validated:
            lines.append(f"validated: error {self.error:.1e}")
        return "\n".join([*lines, *self.notes])

    def __repr__(self) -> str:
        return f"<eqsat.Result\n{self}>"
