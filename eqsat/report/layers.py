"""The rows of the page's table: a row for each layer, and one for all that are alike."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

#: A place as the JSON report has it. An earlier release's has no `layer` or `layers`.
PlaceData = dict[str, Any]
#: Longer runs of digits are no index of a block, and may be more than `int` takes.
_NUMBER = re.compile(r"(?<!\d)(\d{1,9})(?!\d)", re.ASCII)
_MOST_RANGES = 3


@dataclass
class Row:
    #: The places of each layer, in the program's order. The layers differ only in name.
    layers: list[list[PlaceData]]

    @property
    def places(self) -> list[PlaceData]:
        """Those of the first layer, which stands for all, dearest first."""
        return sorted(self.layers[0], key=_weight, reverse=True)

    @property
    def names(self) -> list[str]:
        """Each layer's name, or its location where it has none."""
        return [_name(places[0]) or places[0]["location"] for places in self.layers]

    @property
    def title(self) -> str:
        """All the names as one; "" where the layers have none."""
        return _name(self.layers[0][0]) and folded(self.names)

    @property
    def absorbed(self) -> list[str]:
        """The other layers whose ops were replaced together with the first one's."""
        names = (name for place in self.layers[0] for name in place.get("layers", ()))
        return [name for name in dict.fromkeys(names) if name != self.names[0]]

    @property
    def rules(self) -> list[str]:
        """The first is the one that gave the dearest rewritten place its form."""
        return list(dict.fromkeys(r for p in self.places for r in p["rules"][::-1]))

    def seconds(self, key: str) -> float:
        return math.fsum(place[key] or 0 for places in self.layers for place in places)

    @property
    def weight(self) -> float:
        return max(self.seconds("cost_before"), self.seconds("cost_after"))


def _name(place: PlaceData) -> str:
    return str(place.get("layer", ""))


def _weight(place: PlaceData) -> float:
    return float(max(place["cost_before"] or 0, place["cost_after"] or 0))


def _likeness(places: Sequence[PlaceData]) -> Hashable:
    """What layers share that do the same work and were rewritten in the same way."""
    words = _NUMBER.split(_name(places[0]))[::2]
    each = (
        (
            p["op"],
            p["type"],
            f"{p['cost_before']} {p['cost_after']}",
            *sorted(p["rules"]),
        )
        for p in places
    )
    return tuple(words), tuple(each)


def rows_of(places: Sequence[PlaceData]) -> list[Row]:
    """The dearest row comes first. A place with no name is a layer of its own."""
    layers, alike = defaultdict(list), defaultdict(list)
    for position, place in enumerate(places):
        layers[_name(place) or position].append(place)
    for layer in layers.values():
        alike[_likeness(layer)].append(layer)
    return sorted(map(Row, alike.values()), key=lambda row: -row.weight)


def folded(names: Sequence[str]) -> str:
    """Names that differ only in numbers, as in `blocks.{0-11}.fc{1,2}`.

    Braces list exactly the names given. Where they cannot, or not briefly, `*` stands in.
    """
    columns = [set(c) for c in zip(*map(_NUMBER.split, names), strict=True)]
    is_exact = math.prod(map(len, columns)) == len(set(names))

    def shown(column: set[str]) -> str:
        if len(column) == 1:
            return min(column)
        ranges = _ranges(map(int, column))
        listed = is_exact and len(ranges) <= _MOST_RANGES
        return f"{{{','.join(ranges)}}}" if listed else "*"

    return "".join(map(shown, columns))


def all_folded(names: Sequence[str]) -> list[str]:
    """Any names, with those that differ only in numbers as one."""
    alike = defaultdict(list)
    for name in names:
        alike[(*_NUMBER.split(name)[::2],)].append(name)
    return [*map(folded, alike.values())]


def _ranges(numbers: Iterable[int]) -> list[str]:
    found = []
    for _, pairs in itertools.groupby(
        enumerate(sorted(numbers)), lambda p: p[1] - p[0]
    ):
        run = [str(number) for _, number in pairs]
        found.append(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(run))
    return found
