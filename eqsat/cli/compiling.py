"""`compile`."""

from __future__ import annotations

import warnings
from argparse import Namespace

from eqsat import files, report
from eqsat.cli import options, terminal
from eqsat.compiling import backend_of, compile
from eqsat.compiling.compiled import check_name
from eqsat.targets import find_target


def compile_(args: Namespace) -> None:
    settings = options.search_options(args)
    target = settings["target"]
    check_name(
        args.output,
        backend_of(find_target(target) if isinstance(target, str) else target),
    )
    for path in (args.output, *args.report):
        files.check_writable(path)
    for path in args.report:
        report.check_name(path)
    examples = files.read_arrays(args.inputs, "input") if args.inputs else []
    with warnings.catch_warnings(action="ignore"):  # the summary has them
        compiled = compile(
            options.module_at(args.input),
            *examples,
            function=args.function,
            threads=args.threads,
            measure=not args.no_measure,
            validate=not args.no_validate,
            **settings,
        )
    compiled.save(args.output)
    for path in args.report:
        compiled.result.report(path)
    if not args.quiet:
        terminal.say(compiled)
