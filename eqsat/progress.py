"""A line of progress on standard error, where that is a terminal.

Each long stage logs what it is doing, under the logger `eqsat`.
"""

from __future__ import annotations

import contextlib
import logging
import shutil
import sys
from collections.abc import Iterator

_ERASE = "\r\x1b[K"
_log = logging.getLogger("eqsat")


class _StatusLine(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A symbol's name may hold control characters.
        text = "".join(filter(str.isprintable, record.getMessage()))
        width = shutil.get_terminal_size().columns - 1
        print(f"{_ERASE}{text[:width]}\r", end="", file=sys.stderr, flush=True)


def clear() -> None:
    """Take the line of progress away, before other output."""
    if any(isinstance(handler, _StatusLine) for handler in _log.handlers):
        print(_ERASE, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def shown(enabled: bool = True) -> Iterator[None]:
    """Show progress meanwhile. Where uses are nested, the outermost decides."""
    if any(handler.name == __name__ for handler in _log.handlers):
        yield
        return
    level, visible = _log.level, enabled and sys.stderr and sys.stderr.isatty()
    handler = _StatusLine() if visible else logging.NullHandler()
    handler.name = __name__
    _log.addHandler(handler)
    propagates = _log.propagate
    if visible:  # the line is no business of the user's own log
        _log.setLevel(logging.INFO)
        _log.propagate = False
    try:
        yield
    finally:
        clear()
        _log.removeHandler(handler)
        _log.setLevel(level)
        _log.propagate = propagates
