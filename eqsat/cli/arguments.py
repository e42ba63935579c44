"""Every command and flag. This imports nothing heavy, so that `--help` is instant."""

from __future__ import annotations

import argparse
from typing import Any

import eqsat

_EXAMPLES = """examples:
  eqsat compile model.mlir -o model.vmfb
  eqsat compile HuggingFaceTB/SmolLM2-135M-Instruct -o chat
  eqsat opt model.onnx --max-error 0.03 --samples s.npz -o small.onnx
  eqsat opt model.mlir --target iree -o fast.mlir --report why.html
  eqsat opt model.mlir --target numpy | eqsat lower - -o model.py
  eqsat opt conv.mlir --apply winograd-f4x3
  eqsat rules new rules.py && eqsat rules check rules.py"""
_MODULE = "MLIR text or bytecode, or FILE.onnx"
_WHICH = "needed where there are several"


class _Command:
    """A command's parser. Calling it adds an argument."""

    def __init__(self, group: Any, function: str, summary: str, example: str) -> None:
        """`function` is in this package, and the command takes its name."""
        self.parser: argparse.ArgumentParser = group.add_parser(
            function.partition(".")[2].rstrip("_"),
            help=summary,
            description=summary,
            epilog=f"example:\n  eqsat {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.parser.set_defaults(command=function)
        self("-q --quiet", "show no progress or summary")

    def __call__(self, usage: str, help_: str, **settings: Any) -> None:
        """`usage` is the argument's names, then its value's. A flag has no value."""
        *names, last = usage.split()
        if last.startswith("-"):
            self.parser.add_argument(*names, last, action="store_true", help=help_)
        else:
            self.parser.add_argument(*names, metavar=last, help=help_, **settings)

    def repeated(self, usage: str, help_: str) -> None:
        self(usage, help_, action="append", default=[])


def _load_rules(add: _Command) -> None:
    add.repeated("--load-rules FILE.py", "add your own rules, ops and targets")


def _report(add: _Command) -> None:
    add.repeated("--report FILE", "explain each choice, in FILE.html or FILE.json")


def _numerics(add: _Command) -> None:
    add(
        "--numerics MODE",
        "relaxed (the default), or exact to keep every float bit",
        default="relaxed",
    )
    add(
        "--tolerance TOLERANCE",
        "the largest error over the largest value; by default, by float type",
        type=float,
    )


def _search(
    add: _Command,
    targets: str = "portable (the default), linalg, numpy, iree or onnxruntime",
) -> None:
    add("--target TARGET", f"{targets}; for an ONNX model, the default is onnxruntime")
    add.parser.set_defaults(usual_target=targets.split()[0])
    _numerics(add)
    add("--rules A,B", "only these rules or families")
    add.repeated("--disable A,B", "leave these rules or families out")
    _load_rules(add)
    add("--profile NAME", "the costs of this CPU family or file, not the host's")
    add("--tune", "measure candidates on this machine")
    add("--node-limit N", "the most e-nodes for one block", type=int)
    add("--time-limit SECONDS", "stop searching after this long", type=float)
    add(
        "--max-growth FACTOR",
        "the model may become this many times as large, and no more",
        type=float,
    )


def _budget(add: _Command) -> None:
    add("--max-error E", "use fewer bits, within this error, such as 0.03", type=float)
    add(
        "--samples FILE",
        "real inputs to measure that on: FILE.npz, or text with a sample a line",
    )


def _compile(commands: Any) -> None:
    add = _Command(
        commands,
        "compiling.compile_",
        "Optimize and compile a model, then check and time it on the back end.",
        "compile model.mlir -o model.vmfb",
    )
    add("input IN", f"{_MODULE}, or a Hugging Face model's name or folder")
    add(
        "-o --output OUT",
        "a FOLDER to ship, FILE.vmfb for IREE, FILE.py for NumPy, FILE.onnx for ONNX Runtime",
        required=True,
    )
    _search(add, "iree (the default), numpy or onnxruntime")
    _budget(add)
    add("--cpu NAME", "the least CPU that it must run on, such as x86-64-v3")
    add(
        "--inputs X.npz",
        "example arrays, named input0, input1, ...; by default, random ones",
    )
    add("--function NAME", _WHICH)
    add("--threads N", "by default, one for each core that may be used", type=int)
    add("--no-measure", "do not time it beside the plain program")
    add("--no-validate", "check it on the back end alone, and not in NumPy first")
    _report(add)


def _opt(commands: Any) -> None:
    add = _Command(
        commands,
        "programs.opt",
        "Optimize a module.",
        "opt model.mlir --target iree -o fast.mlir",
    )
    add("input IN", f"{_MODULE}; by default, standard input", nargs="?", default="-")
    add("-o --output OUT", "by default, standard output", default="-")
    _search(add)
    _budget(add)
    add("--apply A,B", "force these rules wherever they match, and change nothing else")
    add("--no-validate", "do not compare the result with the input")
    add("--inputs X.npz", "validate on these arrays, named input0, input1, ...")
    add("--function NAME", "the function that --inputs are for")
    _report(add)
    add(
        "--egraph FILE",
        "write the e-graph: FILE.json for egraph-serialize, or FILE.dot",
    )
    add("--split-input-file", "optimize the parts between `// -----` lines apart")
    add("--mlir-print-op-generic", "print the generic form")
    add("--mlir-print-debuginfo", "print locations")
    add("--emit-bytecode", "write bytecode")


def _programs(commands: Any) -> None:
    add = _Command(
        commands,
        "seeing.terms",
        "Print a program as the neutral terms that patterns match.",
        "terms model.mlir",
    )
    add("input IN", _MODULE)
    add("--function NAME", "by default, all of them")
    _load_rules(add)

    add = _Command(
        commands,
        "programs.run",
        "Evaluate a function in NumPy.",
        "run model.mlir --inputs x.npz -o y.npz",
    )
    add("input IN", _MODULE)
    add("--inputs X.npz", "arrays named input0, input1, ...")
    add(
        "-o --output Y.npz",
        "gets output0, ...; - is standard output; by default they are printed",
    )
    add("--function NAME", _WHICH)
    _load_rules(add)

    add = _Command(
        commands,
        "programs.lower",
        "Write NumPy source, with its weights beside it.",
        "lower fast.mlir -o model.py",
    )
    add("input IN", _MODULE)
    add(
        "-o --output FILE.py",
        "the weights go to FILE.weights.npz; - is standard output, with the weights inside",
        required=True,
    )
    _load_rules(add)

    add = _Command(
        commands,
        "programs.calibrate",
        "Fit the costs of a target to this machine.",
        "calibrate --target iree",
    )
    add.repeated(
        "--target TARGET", "numpy, iree or onnxruntime; by default, each that can run"
    )
    add("-o --output FILE.json", "by default, where `opt` will find it")
    add(
        "--layers N",
        "how many layer shapes to measure; by default, %(default)s",
        type=int,
        default=48,
    )


def _checks(commands: Any) -> None:
    add = _Command(
        commands,
        "checks.equiv",
        "Say whether two modules compute the same.",
        "equiv before.mlir after.mlir",
    )
    add("first A", _MODULE)
    add("second B", _MODULE)
    add("--chain", "list the rules that lead from A to B, if any do")
    _numerics(add)
    add("-o --output X.npz", "gets the inputs of a counterexample")
    _load_rules(add)

    add = _Command(
        commands,
        "checks.test",
        "Optimize .mlir files, and check values and CHECK lines.",
        "test cases/",
    )
    add("paths DIR", "folders or files", nargs="+")
    _search(add)


def _rules(commands: Any) -> None:
    rules = commands.add_parser("rules", help="List, write, check and debug rules.")
    group = rules.add_subparsers(required=True, metavar="COMMAND")

    add = _Command(
        group,
        "rules.list_",
        "Show each rule's equation, guards and numerics.",
        "rules list winograd",
    )
    add("names RULE", "rules, families or files; by default, all", nargs="*")
    _load_rules(add)

    add = _Command(
        group, "rules.new", "Write a working rule with its test.", "rules new rules.py"
    )
    add("file FILE.py", "it must not exist yet")

    add = _Command(
        group,
        "rule_checks.check",
        "Test rules on generated programs, and prove what Z3 can.",
        "rules check rules.py",
    )
    add("names FILE.py", "files, rules or families; by default, all", nargs="*")
    add(
        "--examples N",
        "plain matches to test for each rule, before the rare ones; by default, %(default)s",
        type=int,
        default=60,
    )
    add.repeated("--on IN", "also test each rule where it matches in this model")
    add(
        "--time-limit SECONDS",
        "of CPU time, for each rule; by default 60, and 300 for a built-in one",
        type=float,
    )
    add("--seed N", "for other examples", type=int, default=0)
    add("-o --output DIR", "where counterexamples go", default=".")

    add = _Command(
        group,
        "discovering.discover",
        "Find, check and write rules that the loaded ones cannot derive.",
        "rules discover --ops matmul,add,transpose --size 3 -o found.py",
    )
    add("input MODEL", "search around its costly terms, and not over --ops", nargs="?")
    add("--ops A,B", "neutral ops, or your own from --load-rules")
    add(
        "--size N",
        "the most ops on a side; by default, %(default)s",
        type=int,
        default=3,
    )
    add("--rules A,B", 'those that are known already; "" starts from nothing')
    _load_rules(add)
    add("--target TARGET", "whose costs count, for a model", default="cpu")
    add(
        "--time-limit SECONDS",
        "it then writes what it has; by default, %(default)s",
        type=float,
        default=300,
    )
    add("-o --output FILE.py", "the file of rules", required=True)

    add = _Command(
        group,
        "rules.why",
        "Say where a rule matched, declined, lost or won.",
        "rules why winograd-f4x3 model.mlir",
    )
    add("rule RULE", "a rule or a family")
    add("input IN", _MODULE)
    add("--chain", "where it was chosen, list the rules from the input to the output")
    _search(add)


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
    for add in (_compile, _opt, _programs, _checks, _rules):
        add(commands)
    return made
