"""`opt`, `run`, `lower` and `calibrate`."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from collections.abc import Iterator

from eqsat import files
from eqsat.cli import options, terminal
from eqsat.errors import Error
from eqsat.mlir.document import Document
from eqsat.module import Module
from eqsat.pipeline import optimize
from eqsat.validation import outputs_of

_MARKER = re.compile(rb"^[ \t]*// -----[ \t\r]*$", re.MULTILINE)


def _parts(data: bytes, name: str, split: bool) -> Iterator[Module]:
    line = 1
    for part in _MARKER.split(data) if split else [data]:
        yield Module(Document.parse(part, name, line))
        line += part.count(b"\n") if split else 0


def opt(args: Namespace) -> None:
    if args.report:
        from eqsat import report

        for path in args.report:
            report.check_name(path)
    if args.split_input_file and args.emit_bytecode:
        raise Error("bytecode cannot hold the parts of a split file")
    settings = options.search_options(args)
    if args.inputs:
        inputs = files.read_arrays(args.inputs, "input")
        settings["inputs"] = {args.function: inputs} if args.function else inputs
    results = [
        optimize(module, apply=args.apply, validate=not args.no_validate, **settings)
        for module in _parts(*options.read(args.input), args.split_input_file)
    ]
    for path in args.report:
        report.save(report.collect(results), path)

    def chunks() -> Iterator[bytes | memoryview]:
        flags = args.mlir_print_op_generic, args.mlir_print_debuginfo, args.emit_bytecode
        for i, result in enumerate(results):
            yield b"\n// -----\n" * bool(i)
            yield from result.module._document.written(*flags)

    terminal.clear()
    if args.output == "-":
        sys.stdout.buffer.writelines(chunks())
        sys.stdout.buffer.flush()
    else:
        with files.replacing(args.output) as file:
            file.writelines(chunks())
    if not args.quiet:
        print(*results, sep="\n", file=sys.stderr)


def run(args: Namespace) -> None:
    options.definitions(args)
    program = options.module_at(args.input)._program
    inputs = files.read_arrays(args.inputs, "input") if args.inputs else []
    outputs = outputs_of(program, program.name_of(args.function), inputs, max_steps=None)
    if args.output:
        files.write_arrays(args.output, output=outputs)
    else:
        terminal.say("\n".join(f"output{i} = {array!r}" for i, array in enumerate(outputs)))


def lower(args: Namespace) -> None:
    options.definitions(args)
    options.module_at(args.input).lower(args.output)


def calibrate(args: Namespace) -> None:
    from eqsat.tuning.calibrate import calibrate

    terminal.say(calibrate(args.target, args.output, args.layers))
