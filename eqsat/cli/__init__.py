"""The `eqsat` command. Each command's module is imported only once it is chosen."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence

from eqsat.cli.arguments import parser
from eqsat.cli.terminal import progress
from eqsat.errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = parser().parse_args(argv)
        module, _, name = args.command.partition(".")
        with progress(enabled=not args.quiet):
            status: int | None = getattr(
                importlib.import_module(f"eqsat.cli.{module}"), name
            )(args)
        sys.stdout.flush()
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
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status or 0
