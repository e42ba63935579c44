"""Timing calls against each other."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence

import numpy as np

from eqsat.ir.types import Array


def steady_medians(times: Array) -> Array:
    """The median of each row, with each round scaled to the machine's usual pace.

    A shared machine flips between a fast and a slow pace. The plain medians of two equal
    calls can then fall on different sides.
    """
    pace = np.exp(np.log(times).mean(axis=0))
    return np.asarray(np.median(times / pace, axis=1) * np.median(pace))


def in_turn(
    calls: Sequence[Callable[[], object]],
    seconds: float,
    rounds: int = 5,
    summary: Callable[[Array], Array] = steady_medians,
) -> list[float]:
    """The time of each call. They take turns, so that noise meets all alike.

    `summary` gets a row for each call, with a column for each round.
    """
    if not calls:
        return []
    times: list[list[float]] = [[] for _ in calls]
    turns, rng = list(zip(calls, times, strict=True)), random.Random(0)
    for call in calls:
        call()
    end = time.perf_counter() + seconds
    while len(times[0]) < rounds or time.perf_counter() < end:
        rng.shuffle(turns)  # a call is slower after one that empties the caches
        for call, taken in turns:
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [float(each) for each in summary(np.array(times))]
