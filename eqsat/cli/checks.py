"""`equiv` and `test`."""

from __future__ import annotations

import logging
from argparse import Namespace
from pathlib import Path

from eqsat import files
from eqsat.cli import options
from eqsat.cli.terminal import say
from eqsat.egraph.rule import Rule
from eqsat.errors import Error
from eqsat.rulecheck.equivalence import chain_between, equivalent
from eqsat.search.settings import numerics_of
from eqsat.testing.harness import outcome_of

_log = logging.getLogger(__name__)


def equiv(args: Namespace) -> int:
    if args.output:
        files.check_writable(args.output)
    own = [r for r in options.definitions(args) if isinstance(r, Rule)]
    modules = options.module_at(args.first), options.module_at(args.second)
    verdict = equivalent(*modules, numerics=args.numerics, tolerance=args.tolerance)
    say(verdict)
    if args.chain and verdict:
        numerics = numerics_of(args.numerics, args.tolerance)
        say("\n".join(chain_between(*modules, own, numerics)))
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
    failed = expected = 0
    for case in cases:
        _log.info("testing %s", case)
        problems, notes, excuse = outcome_of(case, settings)
        failed, expected = failed + bool(problems), expected + bool(excuse)
        word = "FAILED" if problems else "xfailed" if excuse else "passed"
        if problems or not args.quiet:
            say(
                "\n  ".join(
                    [f"{word}  {case}", *problems, *filter(None, [excuse]), *notes]
                )
            )
    more = f", {expected} failed as expected" * bool(expected)
    say(f"{len(cases) - failed - expected} passed, {failed} failed{more}")
    return int(bool(failed))
