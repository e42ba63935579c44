"""Lets a compiled program go on working in a forked child, where no other thread lives on.

A fork waits for the calls under way, so that the child finds no lock held and no work half
done. What had threads of its own is made again there.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class _Turn:
    """A lock for one thread's calls, which ends with the thread."""

    def __init__(self) -> None:
        self.lock = threading.RLock()


_local = threading.local()
_turns: weakref.WeakSet[_Turn] = weakref.WeakSet()
#: Held during a fork. A thread that calls without a pause would never let it have its turn.
_gate = threading.RLock()
_taken: list[_Turn] = []
_made: weakref.WeakSet[PerProcess[Any]] = weakref.WeakSet()


def postponed() -> contextlib.AbstractContextManager[Any]:
    """Other threads' forks wait for the end of this block. Such blocks must not nest."""
    with _gate:
        if not hasattr(_local, "turn"):
            _local.turn = _Turn()
            _turns.add(_local.turn)
        turn: _Turn = _local.turn
        return turn.lock


class PerProcess(Generic[T]):
    """What `make` gives, made once in each process. Use it while forks are `postponed`."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._value: T | None = None
        _made.add(self)

    def get(self) -> T:
        with self._lock:
            if self._value is None:
                self._value = self._make()
            return self._value

    def _abandon(self) -> None:
        """Its destructor would wait for ever for its threads, so it must never run."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._value))
        self._value = None


def _end_openmp_threads() -> None:
    """PyTorch has run the model for the check. GNU's OpenMP would hang in the child."""
    if "torch" in sys.modules:
        with contextlib.suppress(AttributeError):  # it has another pool of threads
            ctypes.CDLL(None).omp_pause_resource_all(1)


def _before() -> None:
    _gate.acquire()
    for turn in list(_turns):
        turn.lock.acquire()
        _taken.append(turn)
    if _turns:
        _end_openmp_threads()


def _after() -> None:
    while _taken:
        _taken.pop().lock.release()
    _gate.release()


def _in_child() -> None:
    for each in list(_made):
        each._abandon()
    _after()


if hasattr(os, "fork"):
    os.register_at_fork(
        before=_before, after_in_parent=_after, after_in_child=_in_child
    )
