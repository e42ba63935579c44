"""Random decisions that are written down, so that a case can be varied and shrunk.

Hypothesis draws and shrinks too, but most attempts here end at a rule's guard, and it
spends about 6 ms on each. With the same samplers, and the progress of an attempt as its
target, Hypothesis 6.179 took 2.3 s for 60 matches of `fold-pad`, where this takes 0.3 s.
In 13 s it found no match of `merge-siblings`, where this finds 60 in 11 s.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator, Mapping

Record = Mapping[tuple[str, int], int]


class Choices:
    """Replays a record where it has an entry.

    Entries are keyed by `topic`, so that changing one leaves other topics as they were.
    """

    def __init__(self, rng: random.Random, record: Record | None = None) -> None:
        self._rng, self._given = rng, record or {}
        self._counts: Counter[str] = Counter()
        self.record: dict[tuple[str, int], int] = {}
        self.topic = ""

    def __call__(self, count: int) -> int:
        key = self.topic, self._counts[self.topic]
        self._counts[self.topic] += 1
        given = self._given.get(key)
        self.record[key] = (
            self._rng.randrange(count) if given is None else given % count
        )
        return self.record[key]


def varied(record: Record, rng: random.Random) -> Record:
    """A record with a few of its entries left open."""
    dropped = rng.sample(
        list(record), min(len(record), rng.choice([1, 1, 2, 3, 6, 12]))
    )
    return {key: value for key, value in record.items() if key not in dropped}


def neighbours(record: Record) -> Iterator[Record]:
    """The record with each entry in turn left open."""
    for dropped in record:
        yield {key: value for key, value in record.items() if key != dropped}


def simpler(record: Record) -> Iterator[Record]:
    for key, value in record.items():
        for smaller in sorted({0, value // 2, value - 1} if value else ()):
            yield {**record, key: smaller}
