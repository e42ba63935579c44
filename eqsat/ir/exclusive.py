"""Threads take turns at building terms.

Equal terms are one object in the whole process, and the order in which they were built
decides the order of the output. So two searches at once would change each other's result.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

_lock = threading.RLock()


def _renew() -> None:
    """The thread that holds the lock does not live on in a forked child."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_renew)


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """Use as `with exclusive():` or as the decorator `@exclusive()`."""
    with _lock:
        yield
