"""Finding which of several suspects makes something fail."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def culprit(suspects: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> T | None:
    """A suspect that fails together with those before it, which pass without it.

    All of them together are known to fail. Where a fault needs several, the last is
    named, so put the most suspect last. None means that it fails with no suspect at all.
    """
    count = bisect.bisect_left(
        range(len(suspects)), True, key=lambda n: fails(suspects[:n])
    )
    return suspects[count - 1] if count else None
