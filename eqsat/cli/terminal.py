"""A line of progress on standard error, where that is a terminal."""

from __future__ import annotations

import contextlib
import logging
import shutil
import sys
from collections.abc import Iterator

_ERASE = "\r\x1b[K"


class _StatusLine(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A symbol's name may hold control characters.
        text = "".join(filter(str.isprintable, record.getMessage()))
        width = shutil.get_terminal_size().columns - 1
        print(f"{_ERASE}{text[:width]}\r", end="", file=sys.stderr, flush=True)


def clear() -> None:
    """Take the line of progress away, before other output."""
    if any(isinstance(h, _StatusLine) for h in logging.getLogger("eqsat").handlers):
        print(_ERASE, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(enabled: bool) -> Iterator[None]:
    log, handler = logging.getLogger("eqsat"), _StatusLine()
    if enabled and sys.stderr.isatty():
        log.addHandler(handler)
        log.setLevel(logging.INFO)
    try:
        yield
    finally:
        clear()
        log.removeHandler(handler)


def say(text: object) -> None:
    clear()
    print(text, flush=True)
