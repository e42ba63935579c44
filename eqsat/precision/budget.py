"""The error that a user allows, and the samples that it is measured on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from eqsat.errors import Error

#: Half of them choose, and half check. Any beyond the most are not read.
FEWEST_SAMPLES, MOST_SAMPLES = 4, 256


class Sample(NamedTuple):
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


class Budget(NamedTuple):
    max_error: float
    samples: list[Sample]
    metric: Callable[[Any, Any], float] | None = None


def _sample(item: Any) -> Sample:
    if isinstance(item, Mapping):
        return Sample((), dict(item))
    return Sample(tuple(item) if isinstance(item, tuple | list) else (item,), {})


def require_enough(count: int, kind: str = "samples") -> None:
    if count < FEWEST_SAMPLES:
        raise Error(
            f"max_error needs at least {FEWEST_SAMPLES} {kind}, but has {count}:"
            " half choose the formats, and half check them. 32 are a good number"
        )


def budget_of(max_error: Any, samples: Any, metric: Any) -> Budget | None:
    """The user's keywords, checked."""
    if max_error is None:
        if samples is not None or metric is not None:
            given = "samples are" if samples is not None else "a metric is"
            raise Error(f"{given} of no use without max_error")
        return None
    is_number = hasattr(max_error, "__float__") and not isinstance(max_error, bool)
    if not (is_number and 0 <= max_error < math.inf):
        raise Error(f"max_error must be a number such as 0.03, but is {max_error!r}")
    if samples is None:
        raise Error("max_error needs samples: real inputs, to measure the error on")
    if isinstance(samples, str | Mapping) or not (
        isinstance(samples, Iterable) or hasattr(samples, "__getitem__")
    ):
        raise Error(
            "samples must be an iterable with the inputs of a call in each item,"
            f" not {type(samples).__name__}"
        )
    if not (metric is None or callable(metric)):
        raise Error(f"the metric must be a function of (got, want), but is {metric!r}")
    items = [*map(_sample, itertools.islice(samples, MOST_SAMPLES))]
    require_enough(len(items))
    return Budget(float(max_error), items, metric)
