"""The plans that no other beats in both time and error.

Effects add as squares, so each such plan has the least `time + λ · error²` for some λ.
As λ falls, the places step one by one to their next forms.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from eqsat.ir.value import Value
from eqsat.precision.places import Form, Plan


class _Step(NamedTuple):
    price: float  #: the effect that it adds, for each second that it saves
    place: Value
    form: Form


def _steps(place: Value, forms: Sequence[Form]) -> Iterator[_Step]:
    """Along the lower hull of a place's forms."""
    saving = effect = 0.0
    while faster := [form for form in forms if form.saving > saving]:
        prices = [(x.effect - effect) / (x.saving - saving) for x in faster]
        form = faster[prices.index(min(prices))]
        yield _Step(min(prices), place, form)
        saving, effect = form.saving, form.effect


def error_of(plan: Plan) -> float:
    return math.sqrt(math.fsum(form.effect for form in plan.values()))


def saving_of(plan: Plan) -> float:
    return math.fsum(form.saving for form in plan.values())


class Frontier:
    def __init__(self, forms: Mapping[Value, Sequence[Form]]) -> None:
        steps = (step for each in forms.items() for step in _steps(*each))
        self._steps = sorted(steps, key=lambda step: step.price)

    def within(self, error: float) -> Plan:
        """The fastest plan that is expected to keep this error."""
        plan, room = dict[Value, Form](), error**2
        for _, place, form in self._steps:
            more = form.effect - (plan[place].effect if place in plan else 0)
            if more <= room:
                plan[place], room = form, room - more
        return plan
