"""`opt`, `run`, `lower` and `calibrate`."""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from eqsat import files, formats
from eqsat.cli import options, seeing, terminal
from eqsat.cli.samples import budget_options
from eqsat.compare.functions import outputs_of
from eqsat.errors import Error
from eqsat.module import Module, check_name, parse, parts
from eqsat.optimizing import optimize
from eqsat.targets import TARGETS
from eqsat.targets.target import Target


def _check(path: str | None) -> None:
    if path not in (None, "-"):
        files.check_writable(path)


@contextlib.contextmanager
def _output(path: str) -> Iterator[BinaryIO]:
    """The file that -o names; "-" is standard output."""
    terminal.clear()
    with files.standard_output() if path == "-" else files.replacing(path) as file:
        yield file


def _check_formats(args: Namespace, target: str | Target, prints: bool) -> None:
    source = formats.named_by(args.input) or formats.USUAL
    chosen = target if isinstance(target, Target) else TARGETS.get(target)
    written = (chosen and chosen.format) or source
    if source != "mlir" and (args.split_input_file or (prints and written != "mlir")):
        raise Error(
            f"{args.input}: it is {source.upper()}, and one of the options is for MLIR"
        )
    if chosen:
        check_name(args.output, written)


def _write(modules: Sequence[Module], path: str, flags: Sequence[bool]) -> None:
    first = modules[0]._document
    if first.is_binary and path != "-":  # its weights may go to a second file
        first.save(path)
        return
    with _output(path) as file:
        if first.is_binary and file.isatty():
            raise Error(f"{first.format.upper()} is no text; name a file with -o")
        for i, module in enumerate(modules):
            file.write(b"\n// -----\n" * bool(i))
            file.writelines(module._document.written(*flags))


def opt(args: Namespace) -> None:
    _check(args.output)
    if args.report:
        from eqsat import report

        for path in args.report:
            report.check_name(path)
            files.check_writable(path)
    if args.egraph:
        seeing.check_egraph(args)
    if args.split_input_file and args.emit_bytecode:
        raise Error("bytecode cannot hold the parts of a split file")
    settings = options.search_options(args)
    if args.inputs:
        inputs = files.read_arrays(args.inputs, "input")
        settings["inputs"] = {args.function: inputs} if args.function else inputs
    flags = args.mlir_print_op_generic, args.mlir_print_debuginfo, args.emit_bytecode
    _check_formats(args, settings["target"], any(flags))
    data, name = options.read(args.input)
    modules = parts(data, name) if args.split_input_file else [parse(data, name)]
    del data
    settings |= {"apply": args.apply, "validate": not args.no_validate}
    results = [optimize(x, **settings, **budget_options(args, x)) for x in modules]
    try:
        _write([result.module for result in results], args.output, flags)
    finally:  # whichever cannot be written, the other is not lost
        for path in args.report:
            report.save(report.joined([r.report() for r in results]), path)
        if args.egraph:
            seeing.save_egraph(results, args.egraph)
    if not args.quiet:
        print(*results, sep="\n", file=sys.stderr)


def run(args: Namespace) -> None:
    _check(args.output)
    options.definitions(args)
    module = options.module_at(args.input)
    inputs = files.read_arrays(args.inputs, "input") if args.inputs else []
    name = module._name_of(args.function)
    if module._document.runtime:
        outputs = module.run(*inputs)
    else:
        outputs = outputs_of(module._program, name, inputs)
    if args.output and not all(
        isinstance(x, np.ndarray) and x.dtype != object for x in outputs
    ):
        raise Error(f"{args.output}: an .npz file holds only tensors of numbers")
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
