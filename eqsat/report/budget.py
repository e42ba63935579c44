"""The page's plot of time against error, and its table of formats."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from eqsat.report.measured import duration

#: The plot's area, in the units of its template.
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 630, 30, 240


def plotted(budget: dict[str, Any]) -> dict[str, Any] | None:
    """Positions, with the error on a logarithmic axis. None if there is nothing to draw."""
    curve = [(p["error"], p["cost"]) for p in budget["curve"] if p["error"] > 0]
    if not (curve and budget["max_error"] and budget["cost_wide"]):
        return None
    errors = [budget["max_error"], *(error for error, _ in curve)]
    low, high = (
        math.floor(math.log10(min(errors))),
        math.ceil(math.log10(max(errors) * 2)),
    )

    def x(error: float) -> float:
        return round(
            _LEFT + (_RIGHT - _LEFT) * (math.log10(error) - low) / (high - low), 1
        )

    def y(cost: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * cost / float(budget["cost_wide"]), 1)

    is_narrow = budget["cost"] < budget["cost_wide"] and budget["error"]
    times = (budget["cost_wide"] * i / 4 for i in range(1, 5))
    return {
        "errors": [(x(10.0**n), f"{10.0**n:g}") for n in range(low, high)],
        "times": [(y(cost), duration(cost)) for cost in times],
        "curve": [*((x(e), y(cost)) for e, cost in curve), (_RIGHT, y(curve[-1][1]))],
        "limit": x(budget["max_error"]),
        "wide": y(budget["cost_wide"]),
        "chosen": is_narrow and (x(budget["error"]), y(budget["cost"])),
    }


def by_format(places: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Places of one size and form share a row. The largest share of the error is first."""
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for place in places:
        key = place["weights"], place["format"], *place["rules"]
        row = rows.setdefault(key, {**place, "layers": [], "saving": 0, "share": 0})
        row["layers"] += filter(None, [place["layer"]])
        row["saving"] += place["saving"]
        row["share"] += place["share"]
    return sorted(rows.values(), key=lambda row: -row["share"])
