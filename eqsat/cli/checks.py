"""`equiv` and `test`."""

from __future__ import annotations

import logging
from argparse import Namespace
from pathlib import Path

from eqsat import files
from eqsat.checking.equivalence import equivalent
from eqsat.cli import options
from eqsat.cli.terminal import say
from eqsat.errors import Error
from eqsat.testing.harness import faults

_log = logging.getLogger(__name__)


def equiv(args: Namespace) -> int:
    if args.output:
        files.check_writable(args.output)
    options.definitions(args)
    modules = options.module_at(args.first), options.module_at(args.second)
    verdict = equivalent(*modules, numerics=args.numerics, tolerance=args.tolerance)
    say(verdict)
    if args.output and verdict.inputs:
        files.write_arrays(args.output, input=verdict.inputs)
    return int(not verdict)


def test(args: Namespace) -> int:
    settings, cases = options.search_options(args), list[Path]()
    for path in map(Path, args.paths):
        found = (
            sorted(path.rglob("*.mlir")) if path.is_dir() else [path] * path.exists()
        )
        if not found:
            raise Error(f"{path}: there is no .mlir file here")
        cases += found
    failed = 0
    for case in cases:
        _log.info("testing %s", case)
        problems, notes = faults(case, settings)
        failed += bool(problems)
        if problems or not args.quiet:
            say(
                "\n  ".join(
                    [f"{'FAILED' if problems else 'passed'}  {case}", *problems, *notes]
                )
            )
    say(f"{len(cases) - failed} passed, {failed} failed")
    return int(bool(failed))
