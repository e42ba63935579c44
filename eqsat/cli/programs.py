"""`opt`, `run`, `lower` and `calibrate`."""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import BinaryIO

from eqsat import files
from eqsat.cli import options, terminal
from eqsat.errors import Error
from eqsat.module import parse, parts
from eqsat.optimizing import optimize
from eqsat.validation import outputs_of


def _check(path: str | None) -> None:
    if path not in (None, "-"):
        files.check_writable(path)


@contextlib.contextmanager
def _output(path: str) -> Iterator[BinaryIO]:
    """The file that -o names; "-" is standard output."""
    terminal.clear()
    with files.standard_output() if path == "-" else files.replacing(path) as file:
        yield file


def opt(args: Namespace) -> None:
    _check(args.output)
    if args.report:
        from eqsat import report

        for path in args.report:
            report.check_name(path)
            files.check_writable(path)
    if args.split_input_file and args.emit_bytecode:
        raise Error("bytecode cannot hold the parts of a split file")
    settings = options.search_options(args)
    if args.inputs:
        inputs = files.read_arrays(args.inputs, "input")
        settings["inputs"] = {args.function: inputs} if args.function else inputs
    data, name = options.read(args.input)
    modules = parts(data, name) if args.split_input_file else [parse(data, name)]
    del data
    results = [
        optimize(module, apply=args.apply, validate=not args.no_validate, **settings)
        for module in modules
    ]
    flags = args.mlir_print_op_generic, args.mlir_print_debuginfo, args.emit_bytecode
    try:
        with _output(args.output) as file:
            for i, result in enumerate(results):
                file.write(b"\n// -----\n" * bool(i))
                file.writelines(result.module._document.written(*flags))
    finally:  # whichever cannot be written, the other is not lost
        for path in args.report:
            report.save(report.joined([r.report() for r in results]), path)
    if not args.quiet:
        print(*results, sep="\n", file=sys.stderr)


def run(args: Namespace) -> None:
    _check(args.output)
    options.definitions(args)
    program = options.module_at(args.input)._program
    inputs = files.read_arrays(args.inputs, "input") if args.inputs else []
    outputs = outputs_of(
        program, program.name_of(args.function), inputs, max_steps=None
    )
    if args.output:
        with _output(args.output) as file:
            files.put_arrays(file, output=outputs)
    else:
        terminal.say(
            "\n".join(f"output{i} = {array!r}" for i, array in enumerate(outputs))
        )


def lower(args: Namespace) -> None:
    _check(args.output)
    options.definitions(args)
    module = options.module_at(args.input)
    if args.output == "-":
        source = module._program.source()
        with _output("-") as file:
            file.write(source.encode())
    else:
        module.lower(args.output)


def calibrate(args: Namespace) -> None:
    from eqsat.tuning.calibrate import calibrate

    _check(args.output)
    terminal.say(calibrate(args.target, args.output, args.layers))
