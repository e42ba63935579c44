"""The report as one offline page. Jinja escapes all that comes from the input."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from eqsat.report.budget import by_format, plotted
from eqsat.report.layers import all_folded, rows_of
from eqsat.report.measured import duration

#: A picture shows at most this many ops, and a table this many rows.
MAX_ROWS = 2000


def _lanes(nodes: Sequence[dict[str, Any]]) -> list[tuple[int, int, int]]:
    """Each edge that skips a row, with the lane beside the rows that it runs in."""
    edges = [
        (i, j) for j, node in enumerate(nodes) for i in node["inputs"] if i < j - 1
    ]
    ends: list[tuple[int, int]] = []  # for each lane, its last edge
    placed = []
    for start, end in sorted(edges):
        free = (k for k, (a, b) in enumerate(ends) if b <= start or a == start)
        lane = next(free, len(ends))
        ends[lane : lane + 1] = [(start, end)]
        placed.append((start, end, min(lane, 11)))
    return placed


@functools.cache
def _templates() -> Any:
    import jinja2  # every result imports this module, and few draw a page

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("eqsat.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["duration"] = lambda s: (
        "not legal" if s is None else duration(s)
    )
    environment.filters["by_format"] = by_format
    environment.filters["plotted"] = plotted
    environment.filters["lanes"] = _lanes
    environment.filters["names"] = all_folded
    environment.filters["rows"] = rows_of
    environment.globals["MAX_ROWS"] = MAX_ROWS
    return environment


def page(data: dict[str, Any]) -> str:
    return str(_templates().get_template("report.html").render(data))


def summary(result: object) -> str:
    """What a notebook shows of a `Result`."""
    return str(_templates().get_template("summary.html").render(result=result))
