"""`compile`."""

from __future__ import annotations

import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

from eqsat import files, report, shipping
from eqsat.cli import options, terminal
from eqsat.cli.samples import budget_options
from eqsat.compiling import backend_of, compile
from eqsat.compiling.compiled import check_name
from eqsat.errors import Error
from eqsat.module import Module
from eqsat.targets import find_target

_ENDINGS = ".mlir", ".mlirbc", ".onnx"


def _model(args: Namespace) -> Any:
    """A file is a module. A folder, or a name that no file could have, is Hugging Face's."""
    path = Path(args.input)
    if (
        args.input == "-"
        or path.is_file()
        or (path.suffix in _ENDINGS and not path.is_dir())
    ):
        return options.module_at(args.input)
    if not shipping.is_folder_name(args.output):
        raise Error(
            f"{args.input} is no file, and so is taken for a whole model: -o must be a folder"
        )
    from eqsat.whole.hub import pretrained

    return pretrained(args.input)


def compile_(args: Namespace) -> None:
    settings = options.search_options(args)
    target = settings["target"]
    check_name(
        args.output,
        backend_of(find_target(target) if isinstance(target, str) else target),
    )
    for path in args.report:
        files.check_writable(path)
        report.check_name(path)
    examples = files.read_arrays(args.inputs, "input") if args.inputs else []
    named, model = dict[str, Any](), _model(args)
    settings |= budget_options(args, model)
    if isinstance(model, Module) and settings["samples"] and not examples:
        first = settings["samples"][0]
        examples, named = ([], first) if isinstance(first, dict) else ([*first], {})
    with warnings.catch_warnings(action="ignore"):  # the summary has them
        compiled = compile(
            model,
            *examples,
            function=args.function,
            threads=args.threads,
            measure=False if args.no_measure else None,
            cpu=args.cpu,
            validate=not args.no_validate,
            **settings | named,
        )
    compiled.save(args.output)
    for path in args.report:
        compiled.result.report(path)
    if not args.quiet:
        terminal.say(compiled)
