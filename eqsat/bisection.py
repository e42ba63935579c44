"""Finding which of several suspects makes something fail, and going on without it."""

from __future__ import annotations

import bisect
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
_log = logging.getLogger(__name__)


def culprit(suspects: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> T | None:
    """A suspect that fails together with those before it, which pass without it.

    All of them together are known to fail. Where a fault needs several, the last is
    named, so put the most suspect last. None means that it fails with no suspect at all.
    """
    count = bisect.bisect_left(
        range(len(suspects)), True, key=lambda n: fails(suspects[:n])
    )
    return suspects[count - 1] if count else None


def retreat(
    first: T,
    fault: Callable[[T], str],
    suspects: Callable[[T], Sequence[str]],
    without: Callable[[Sequence[str]], T],
    trial: Callable[[Sequence[str]], T] | None = None,
) -> tuple[T, dict[str, str]]:
    """Leave out one culprit after another, until an attempt has no fault or no culprit.

    It gives that attempt, and the fault for which each name was left out. `without` makes
    an attempt that lacks some names, and `trial` a cheaper one that only has to show the fault.
    """
    attempt, left_out = first, dict[str, str]()
    while reason := fault(attempt):
        names = [name for name in suspects(attempt) if name not in left_out]

        def fails(some: Sequence[str], names: list[str] = names) -> bool:
            _log.info("trying %d of %d suspects", len(some), len(names))
            return bool(fault((trial or without)([*left_out, *names[len(some) :]])))

        if (name := culprit(names, fails)) is None:
            break
        left_out[name] = reason
        attempt = without([*left_out])
    return attempt, left_out
