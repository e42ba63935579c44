"""What a budget came to, as the JSON report has it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from eqsat.errors import Error
from eqsat.precision import Narrowed, Search
from eqsat.precision.frontier import error_of, saving_of
from eqsat.targets.backend import Runner

#: The plot's budgets lie within this factor of the user's, in so many steps each way.
_REACH, _STEPS = 64, 24


class Account(NamedTuple):
    data: dict[str, Any]
    summary: str
    notes: list[str]


def settled(
    search: Search[Any],
    found: Narrowed[Any] | None,
    wide: Callable[[], Runner],
    name: str,
    why: str = "",
) -> Account:
    """With no narrow program, the wide one must keep the budget. `why` is why there is none."""
    limit = search.budget.max_error
    error = (found.figure if found else search.figure(wide())).error
    if not error <= limit and (search.budget.metric or limit):
        raise Error(
            f"max_error={limit:g} cannot be kept: with no narrow format at all, rounding"
            f" gives {name} an error of {error:.2g}"
        )
    why = search.obstacle or why or "no narrow format is both faster and exact enough"
    notes = [] if found else [f"kept the f32 program for max_error={limit:g}: {why}"]
    return Account(data := _data(search, limit, error, found), _summary(data), notes)


def _data(
    search: Search[Any], max_error: float, error: float, found: Narrowed[Any] | None
) -> dict[str, Any]:
    """Estimates of error are scaled to meet the one that was measured."""
    plan = found.plan if found else {}
    expected = error_of(plan)
    scale = error / expected if expected and error else 1
    budgets = (max_error * _REACH ** (i / _STEPS) for i in range(-_STEPS, _STEPS + 1))
    plans = (search.frontier.within(budget / scale) for budget in budgets)
    points = {error_of(p) * scale: search.seconds - saving_of(p) for p in plans if p}
    places = [
        {
            "layer": search.places.layer_of(w),
            "weights": "x".join(map(str, w.shape)),
            "format": form.format.name if form else "f32",
            "rules": [rule.name for rule in form.rules] if form else [],
            "saving": form.saving if form else 0.0,
            "share": form.effect / expected**2 if form and expected else 0.0,
        }
        for w in search.places.terms
        for form in [plan.get(w)]
    ]
    return {
        "max_error": max_error,
        "error": error if math.isfinite(error) else None,
        "choosing": len(search.choosing),
        "checking": len(search.checking),
        "cost_wide": search.seconds,
        "cost": search.seconds - saving_of(plan),
        "curve": [{"error": e, "cost": cost} for e, cost in sorted(points.items())],
        "places": places,
    }


def _summary(data: dict[str, Any]) -> str:
    formats = Counter(place["format"] for place in data["places"])
    rules = Counter(name for place in data["places"] for name in place["rules"])
    listed = (
        ", ".join(f"{k} x{n}" for k, n in c.most_common()) for c in (formats, rules)
    )
    return (
        f"error: {data['error'] or 0:.3g} of the {data['max_error']:g} allowed, measured on"
        f" {data['checking']} samples that chose nothing\n"
        f"formats: {', after '.join(filter(None, listed)) or 'there is no product'}"
    )
