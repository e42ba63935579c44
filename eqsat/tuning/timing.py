"""Timing calls against each other."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Callable, Sequence


def in_turn(
    calls: Sequence[Callable[[], object]],
    seconds: float,
    rounds: int = 5,
    summary: Callable[[list[float]], float] = statistics.median,
) -> list[float]:
    """The median time of each call. They take turns, so that noise meets all alike."""
    times: list[list[float]] = [[] for _ in calls]
    turns, rng = list(zip(calls, times, strict=True)), random.Random(0)
    for call in calls:
        call()
    end = time.perf_counter() + seconds
    while calls and (len(times[0]) < rounds or time.perf_counter() < end):
        rng.shuffle(turns)  # a call is slower after one that empties the caches
        for call, taken in turns:
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [summary(taken) for taken in times]
