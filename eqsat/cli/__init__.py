"""The `eqsat` command. Each command's module is imported only once it is chosen."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from eqsat.cli.arguments import parser
from eqsat.cli.terminal import progress
from eqsat.errors import Error


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        error.filename = "standard output"
        raise


def _run(argv: Sequence[str] | None) -> int | None:
    try:
        args = parser().parse_args(argv)
        module, _, name = args.command.partition(".")
        command = getattr(importlib.import_module(f"eqsat.cli.{module}"), name)
        with progress(enabled=not args.quiet):
            status: int | None = command(args)
        return status
    finally:
        _flush()


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours, and most of what it makes lives to the end
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)  # skips the last collection
    try:
        return _run(argv) or 0
    except Error as error:
        print(f"eqsat: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("eqsat: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("eqsat: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 141
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"eqsat: {place}{error.strerror or error}", file=sys.stderr)
        return 1
