"""Every command and flag. This imports nothing heavy, so that `--help` is instant."""

from __future__ import annotations

import argparse
from typing import Any

import eqsat

_EXAMPLES = """examples:
  eqsat compile model.mlir -o model.vmfb
  eqsat opt model.onnx -o fast.onnx
  eqsat opt model.mlir --target iree -o fast.mlir --report why.html
  eqsat opt model.mlir --target numpy | eqsat lower - -o model.py
  eqsat opt conv.mlir --apply winograd-f4x3
  eqsat rules new rules.py && eqsat rules check rules.py"""
_MODULE = "MLIR text or bytecode, or FILE.onnx"


def _command(
    group: Any, name: str, function: str, summary: str, example: str
) -> argparse.ArgumentParser:
    made: argparse.ArgumentParser = group.add_parser(
        name,
        help=summary,
        description=summary,
        epilog=f"example:\n  eqsat {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    made.set_defaults(command=function)
    made.add_argument(
        "-q", "--quiet", action="store_true", help="show no progress or summary"
    )
    return made


def _load_rules(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--load-rules",
        action="append",
        default=[],
        metavar="FILE.py",
        help="add your own rules, ops and targets",
    )


def _numerics(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--numerics",
        default="relaxed",
        metavar="MODE",
        help="relaxed (the default), or exact to keep every float bit",
    )
    add(
        "--tolerance",
        type=float,
        help="the largest error over the largest value; by default, by float type",
    )


def _search(
    command: argparse.ArgumentParser,
    targets: str = "portable (the default), linalg, numpy, iree or onnxruntime",
) -> None:
    add = command.add_argument
    add(
        "--target",
        help=f"{targets}; for an ONNX model, the default is onnxruntime",
    )
    command.set_defaults(usual_target=targets.split()[0])
    _numerics(command)
    add("--rules", metavar="A,B", help="only these rules or families")
    add(
        "--disable",
        action="append",
        default=[],
        metavar="A,B",
        help="leave these rules or families out",
    )
    _load_rules(command)
    add(
        "--profile",
        metavar="NAME",
        help="the costs of this CPU family or file, not the host's",
    )
    add("--tune", action="store_true", help="measure candidates on this machine")
    add("--node-limit", type=int, metavar="N", help="the most e-nodes for one block")
    add(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="stop searching after this long",
    )


def _report(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--report",
        action="append",
        default=[],
        metavar="FILE",
        help="explain each choice, in FILE.html or FILE.json",
    )


def _compile(commands: Any) -> None:
    command = _command(
        commands,
        "compile",
        "compiling.compile_",
        "Optimize and compile a module, then check and time it on the back end.",
        "compile model.mlir -o model.vmfb",
    )
    add = command.add_argument
    add("input", metavar="IN", help=_MODULE)
    add(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="FILE.vmfb for IREE, FILE.py for NumPy, FILE.onnx for ONNX Runtime",
    )
    _search(command, "iree (the default), numpy or onnxruntime")
    add(
        "--inputs",
        metavar="X.npz",
        help="example arrays, named input0, input1, ...; by default, random ones",
    )
    add("--function", metavar="NAME", help="needed where there are several")
    add(
        "--threads",
        type=int,
        metavar="N",
        help="by default, one for each core that may be used",
    )
    add(
        "--no-measure",
        action="store_true",
        help="do not time it beside the plain program",
    )
    add(
        "--no-validate",
        action="store_true",
        help="check it on the back end alone, and not in NumPy first",
    )
    _report(command)


def _programs(commands: Any) -> None:
    opt = _command(
        commands,
        "opt",
        "programs.opt",
        "Optimize a module.",
        "opt model.mlir --target iree -o fast.mlir",
    )
    add = opt.add_argument
    add(
        "input",
        nargs="?",
        default="-",
        metavar="IN",
        help=f"{_MODULE}; by default, standard input",
    )
    add(
        "-o", "--output", default="-", metavar="OUT", help="by default, standard output"
    )
    _search(opt)
    add(
        "--apply",
        metavar="A,B",
        help="force these rules wherever they match, and change nothing else",
    )
    add(
        "--max-growth",
        type=float,
        metavar="FACTOR",
        help="an ONNX model may become at most this many times as large",
    )
    add(
        "--no-validate",
        action="store_true",
        help="do not compare the result with the input",
    )
    add(
        "--inputs",
        metavar="X.npz",
        help="validate on these arrays, named input0, input1, ...",
    )
    add("--function", metavar="NAME", help="the function that --inputs are for")
    _report(opt)
    add(
        "--egraph",
        metavar="FILE",
        help="write the e-graph: FILE.json for egraph-serialize, or FILE.dot",
    )
    add(
        "--split-input-file",
        action="store_true",
        help="optimize the parts between `// -----` lines apart",
    )
    add("--mlir-print-op-generic", action="store_true", help="print the generic form")
    add("--mlir-print-debuginfo", action="store_true", help="print locations")
    add("--emit-bytecode", action="store_true", help="write bytecode")

    terms = _command(
        commands,
        "terms",
        "seeing.terms",
        "Print a program as the neutral terms that patterns match.",
        "terms model.mlir",
    )
    terms.add_argument("input", metavar="IN", help=_MODULE)
    terms.add_argument("--function", metavar="NAME", help="by default, all of them")
    _load_rules(terms)

    run = _command(
        commands,
        "run",
        "programs.run",
        "Evaluate a function in NumPy.",
        "run model.mlir --inputs x.npz -o y.npz",
    )
    run.add_argument("input", metavar="IN", help=_MODULE)
    run.add_argument(
        "--inputs", metavar="X.npz", help="arrays named input0, input1, ..."
    )
    run.add_argument(
        "-o",
        "--output",
        metavar="Y.npz",
        help="gets output0, ...; - is standard output; by default they are printed",
    )
    run.add_argument(
        "--function", metavar="NAME", help="needed where there are several"
    )
    _load_rules(run)

    lower = _command(
        commands,
        "lower",
        "programs.lower",
        "Write NumPy source, with its weights beside it.",
        "lower fast.mlir -o model.py",
    )
    lower.add_argument("input", metavar="IN", help=_MODULE)
    lower.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE.py",
        help="the weights go to FILE.weights.npz; - is standard output, with the weights inside",
    )
    _load_rules(lower)

    calibrate = _command(
        commands,
        "calibrate",
        "programs.calibrate",
        "Fit the costs of a target to this machine.",
        "calibrate --target iree",
    )
    calibrate.add_argument(
        "--target", action="append", help="numpy or iree; by default, each that can run"
    )
    calibrate.add_argument(
        "-o",
        "--output",
        metavar="FILE.json",
        help="by default, where `opt` will find it",
    )
    calibrate.add_argument(
        "--layers",
        type=int,
        default=48,
        metavar="N",
        help="how many layer shapes to measure; by default, %(default)s",
    )


def _checks(commands: Any) -> None:
    equiv = _command(
        commands,
        "equiv",
        "checks.equiv",
        "Say whether two modules compute the same.",
        "equiv before.mlir after.mlir",
    )
    equiv.add_argument("first", metavar="A", help=_MODULE)
    equiv.add_argument("second", metavar="B", help=_MODULE)
    _numerics(equiv)
    equiv.add_argument(
        "-o", "--output", metavar="X.npz", help="gets the inputs of a counterexample"
    )
    _load_rules(equiv)

    test = _command(
        commands,
        "test",
        "checks.test",
        "Optimize .mlir files, and check values and CHECK lines.",
        "test cases/",
    )
    test.add_argument("paths", nargs="+", metavar="DIR", help="folders or files")
    _search(test)


def _rules(commands: Any) -> None:
    rules = commands.add_parser("rules", help="List, write, check and debug rules.")
    group = rules.add_subparsers(required=True, metavar="COMMAND")
    listing = _command(
        group,
        "list",
        "rules.list_",
        "Show each rule's equation, guards and numerics.",
        "rules list winograd",
    )
    listing.add_argument(
        "names",
        nargs="*",
        metavar="RULE",
        help="rules, families or files; by default, all",
    )
    _load_rules(listing)

    new = _command(
        group,
        "new",
        "rules.new",
        "Write a working rule with its test.",
        "rules new rules.py",
    )
    new.add_argument("file", metavar="FILE.py", help="it must not exist yet")

    check = _command(
        group,
        "check",
        "rule_checks.check",
        "Test rules on generated programs, and prove what Z3 can.",
        "rules check rules.py",
    )
    check.add_argument(
        "names",
        nargs="*",
        metavar="FILE.py",
        help="files, rules or families; by default, all",
    )
    check.add_argument(
        "--examples",
        type=int,
        default=60,
        metavar="N",
        help="plain matches to test for each rule, before the rare ones; by default, %(default)s",
    )
    check.add_argument(
        "--on",
        action="append",
        default=[],
        metavar="IN",
        help="also test each rule where it matches in this model",
    )
    check.add_argument(
        "--time-limit",
        type=float,
        default=60,
        metavar="SECONDS",
        help="for each rule; by default, %(default)s",
    )
    check.add_argument(
        "--seed", type=int, default=0, metavar="N", help="for other examples"
    )
    check.add_argument(
        "-o", "--output", default=".", metavar="DIR", help="where counterexamples go"
    )

    why = _command(
        group,
        "why",
        "rules.why",
        "Say where a rule matched, declined, lost or won.",
        "rules why winograd-f4x3 model.mlir",
    )
    why.add_argument("rule", metavar="RULE", help="a rule or a family")
    why.add_argument("input", metavar="IN", help=_MODULE)
    _search(why)


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        "eqsat",
        description=eqsat.__doc__,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    made.add_argument(
        "--version", action="version", version=f"eqsat {eqsat.__version__}"
    )
    commands = made.add_subparsers(required=True, metavar="COMMAND")
    for add in (_compile, _programs, _checks, _rules):
        add(commands)
    return made
