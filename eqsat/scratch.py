"""Temporary folders, and the tools that work in them. Neither outlives the process.

SIGTERM and SIGHUP end Python without unwinding it. So while a folder exists, a handler stands
in for their default action: it clears away, and then lets the signal end the process. A
program's own handlers stay as they are.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_SIGNALS = (signal.SIGTERM, signal.SIGHUP) if os.name == "posix" else ()
#: Waits for its input to close, as it does however this process ends. The tools are in its group.
_JANITOR = 'trap "" TERM HUP INT; read _; kill 0; rm -rf "$0" || rm -rf "$0"; kill -9 0'


class _Folder:
    def __init__(self, parent: Path | str, prefix: str) -> None:
        self.path = Path(parent, prefix + secrets.token_hex(6)).absolute()
        self.janitor: subprocess.Popen[bytes] | None = None
        self.tools: list[subprocess.Popen[str]] = []

    def watch(self) -> None:
        if os.name == "posix":
            with contextlib.suppress(OSError):  # some containers have no shell
                self.janitor = subprocess.Popen(
                    ["/bin/sh", "-c", _JANITOR, self.path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    process_group=0,
                )

    def clear(self) -> None:
        for tool in self.tools:
            tool.kill()
        for _ in range(2):  # another thread may have been adding a file
            shutil.rmtree(self.path, ignore_errors=True)
        if self.janitor:
            with contextlib.suppress(OSError):
                os.killpg(self.janitor.pid, signal.SIGKILL)


_live: list[_Folder] = []
_local = threading.local()


def _forget() -> None:
    """A forked child owns none of them, and must not keep a janitor waiting."""
    for each in _live:
        if each.janitor and each.janitor.stdin:
            each.janitor.stdin.close()
    _live.clear()
    vars(_local).clear()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_forget)


def _terminate(number: int, _: Any) -> None:
    for each in list(_live):
        each.clear()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@contextlib.contextmanager
def _handling_signals() -> Iterator[None]:
    # By default, a container's first process does not end on a signal.
    may = threading.current_thread() is threading.main_thread() and os.getpid() != 1
    ours = [n for n in _SIGNALS if may and signal.getsignal(n) is signal.SIG_DFL]
    for number in ours:
        signal.signal(number, _terminate)
    try:
        yield
    finally:
        for number in ours:
            if signal.getsignal(number) is _terminate:
                signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def _made(new: _Folder, watched: bool = False) -> Iterator[Path]:
    with _handling_signals():
        _live.append(new)
        try:
            if watched:
                new.watch()
            new.path.mkdir(0o700)
            yield new.path
        finally:
            if new in _live:
                new.clear()
                _live.remove(new)
                if new.janitor:
                    new.janitor.communicate()


def folder(
    parent: Path | None = None, prefix: str = "eqsat-", watched: bool = False
) -> contextlib.AbstractContextManager[Path]:
    """By default it lies in this thread's `workspace`, or else where TMPDIR says.

    If `watched`, it is cleared away as a workspace is.
    """
    usual = getattr(_local, "workspace", None) or tempfile.gettempdir()
    return _made(_Folder(parent or usual, prefix), watched)


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """A folder for long work. A small process clears it away where no handler can.

    That is after SIGKILL or a crash, and for work on another thread than the main one.
    """
    outer = getattr(_local, "workspace", None)
    with _made(_Folder(outer or tempfile.gettempdir(), "eqsat-"), not outer) as path:
        _local.workspace = outer or path
        try:
            yield path
        finally:
            _local.workspace = outer


def run(command: Sequence[Any], place: Path) -> tuple[int, str]:
    """The status and the errors of a tool that runs in a folder, and ends with it."""
    place = place.absolute()
    holders = [each for each in list(_live) if place.is_relative_to(each.path)]
    janitor = next((each.janitor for each in holders if each.janitor), None)
    with subprocess.Popen(
        command,
        cwd=place,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env=os.environ | {"TMPDIR": str(holders[-1].path)} if holders else None,
        process_group=janitor.pid if janitor else None,
    ) as tool:
        try:
            for each in holders:
                each.tools.append(tool)
            errors = tool.communicate()[1]
        finally:
            tool.kill()
    return tool.returncode, errors
