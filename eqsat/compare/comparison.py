"""What validation says of a function, once its places have been compared too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eqsat.compare.places import Finding, Places
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error
from eqsat.ir.graph import Graph
from eqsat.ir.types import Array
from eqsat.ir.value import Value

#: The estimated seconds for which a function is run on one input after another.
SECONDS = 0.1
#: The blocks of the input, each with the new terms for its own.
Blocks = Sequence[tuple[Graph, Mapping[Value, Value]]]


class Comparison(NamedTuple):
    error: float | None = None  #: None where the function was not validated
    fault: str = ""  #: why the result is wrong
    note: str = ""  #: why it was not validated


def with_places(
    whole: Comparison,
    blocks: Blocks,
    numerics: Numerics,
    given: Mapping[Value, Array] | None,
    once: bool = False,
) -> Comparison:
    """`whole` is of the function's results. See `Places.compare` for the last two."""
    if whole.fault:
        return whole
    changed = [b for block in blocks if (b := Places(*block, numerics))]
    findings: list[tuple[int, Finding]] = []
    for block in changed:
        try:
            found = block.compare(given, SECONDS / len(changed), once)
        except Error:
            continue
        if found.fault:
            return Comparison(found.error, f"validation failed: {found.fault}")
        findings.append((len(block), found))
    if not (whole.note and findings):
        return whole
    count, total = sum(n for n, _ in findings), sum(map(len, changed))
    worst = max(found.error for _, found in findings)
    parts = f"{count} of {total} rewritten places were compared on their own"
    return Comparison(note=f"{whole.note}; {parts} (error {worst:.1e})")
