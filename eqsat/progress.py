"""Progress on standard error: one line that changes on a terminal, and else a line now and then.

Each long stage logs what it is doing, under the logger `eqsat`.
"""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator

#: The seconds between lines in a log. A shorter run prints none.
INTERVAL = 20.0
_ERASE = "\r\x1b[K"
_log = logging.getLogger("eqsat")


def _printable(record: logging.LogRecord) -> str:
    """A symbol's name may hold control characters."""
    return "".join(filter(str.isprintable, record.getMessage()))


class _StatusLine(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        width = shutil.get_terminal_size().columns - 1
        text = _printable(record)[:width]
        print(f"{_ERASE}{text}\r", end="", file=sys.stderr, flush=True)


class _Pulse(logging.Handler):
    """Names the latest stage from a thread of its own, since one stage may take minutes."""

    def __init__(self) -> None:
        super().__init__()
        self._stage, self._done = "starting", threading.Event()
        self._asked = _log.getEffectiveLevel() if _log.propagate else sys.maxsize
        self._thread = threading.Thread(target=self._beat, name=__name__, daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        self._stage = _printable(record)[:200]
        if record.levelno >= self._asked:  # the user's own log gets what it would have
            logging.root.callHandlers(record)

    def _beat(self) -> None:
        start = time.monotonic()
        while not self._done.wait(INTERVAL):
            with contextlib.suppress(OSError, ValueError):  # nobody reads it any more
                sys.stderr.write(
                    f"eqsat: {time.monotonic() - start:.0f} s, {self._stage}\n"
                )
                sys.stderr.flush()

    def close(self) -> None:
        if self._thread.is_alive():  # it is not, in a forked child
            self._done.set()
            self._thread.join()
        super().close()


def clear() -> None:
    """Take the line of progress away, before other output."""
    if any(isinstance(handler, _StatusLine) for handler in _log.handlers):
        print(_ERASE, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _handled(enabled: bool) -> Iterator[None]:
    level, propagates = _log.level, _log.propagate
    if not (enabled and sys.stderr) or level > logging.INFO:
        yield
        return
    handler = _StatusLine() if sys.stderr.isatty() else _Pulse()
    _log.addHandler(handler)
    _log.setLevel(min(_log.getEffectiveLevel(), logging.INFO))
    _log.propagate = False
    try:
        yield
    finally:
        clear()
        _log.removeHandler(handler)
        _log.setLevel(level)
        _log.propagate = propagates
        handler.close()


_lock, _display, _uses = threading.Lock(), contextlib.ExitStack(), list[object]()


def _forget() -> None:
    """A forked child is not at its parent's work."""
    global _lock
    _lock = threading.Lock()
    _uses.clear()
    _display.close()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_forget)


@contextlib.contextmanager
def shown(enabled: bool = True) -> Iterator[None]:
    """Show progress meanwhile. Where uses overlap, the first decides until all have ended."""
    with _lock:
        if not _uses:
            _display.enter_context(_handled(enabled))
        _uses.append(use := object())
    try:
        yield
    finally:
        with _lock:
            _uses[:] = [other for other in _uses if other is not use]
            if not _uses:
                _display.close()
