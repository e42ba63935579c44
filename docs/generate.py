"""Write the pages that come from the code: the rules, the ops and the command line."""

import argparse
import importlib
import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

from eqsat import rules
from eqsat.cli.arguments import parser
from eqsat.formats.mlir.lift import LIFTS
from eqsat.formats.mlir.memrefs import RESHAPES
from eqsat.rulecheck import describe
from eqsat.targets.numpy.lowering.control import TERMINATORS
from eqsat.targets.numpy.lowering.lines import STATEMENTS

NOTE = "<!-- `make docs` writes this page. -->"
DIALECTS = "tosa linalg tensor arith math complex func cf scf memref bufferization"
proofs = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("proofs.py"))))


def _rule(name, forms):
    doc = next((rule.doc for rule in forms if rule.doc), "").partition("\n\n")[0]
    guards = dict.fromkeys(g for rule in forms for g in describe.guards(rule))
    numerics = "; ".join(dict.fromkeys(map(describe.numerics, forms)))
    yield from (f"### {name}", "", doc, "", "```text")
    yield from dict.fromkeys(map(describe.equation, forms))
    yield from ("```", "", f"Numerics: {numerics}.")
    yield proofs.sentence(name, forms)
    if guards:
        yield f"It declines where: {'; '.join(guards)}."
    yield ""


def rule_catalogue():
    yield from ("# Rule catalogue", "", NOTE, "")
    yield "`--rules`, `--disable` and `--apply` take the name of a rule or of a family."
    yield "Errors are in epsilons of the float type: see [numerics](numerics.md)."
    yield f"All are tested, and {proofs.tally()} are [proved](writing-rules.md#proofs)."
    yield ""
    for family, members in itertools.groupby(rules.built_in(), lambda r: r.family):
        found = list(members)
        summary = importlib.import_module(found[0].function.__module__).__doc__
        yield from (f"## {family}", "", summary.partition("\n\n")[0], "")
        if owner := rules.owners()[found[0]]:
            yield from (f"By default, these are on only for the `{owner}` target.", "")
        for name in dict.fromkeys(rule.name for rule in found):
            yield from _rule(name, [rule for rule in found if rule.name == name])


def _ops_of(dialect):
    module = importlib.import_module(f"torch_mlir.dialects._{dialect}_ops_gen")
    classes = [c for c in vars(module).values() if hasattr(c, "OPERATION_NAME")]
    return {c.OPERATION_NAME: c for c in classes}


def _treatment(name, op):
    structured = name.startswith("linalg.") and any(
        hasattr(op, operand) for operand in ("outputs", "inits", "init")
    )
    if name in LIFTS or structured or name in RESHAPES:
        return "rewritten"
    if name in STATEMENTS or name in TERMINATORS or name == "func.func":
        return "evaluated"
    return "passed through"


def op_table():
    yield from ("# Ops", "", NOTE, "")
    yield "- A **rewritten** op has a meaning in the e-graph, and is evaluated too."
    yield "- An **evaluated** op stays as it is, but `run`, `lower` and validation know it."
    yield "- Any other op, of any dialect, is **passed through**. Rules work around it."
    yield ""
    yield "An op is passed through where its types are not numbers, or where a shape that it"
    yield "needs is computed at run time. On memrefs, a structured op is replaced only in place."
    yield from ("", "| Dialect | Treatment | Ops |", "|---|---|---|")
    for dialect in DIALECTS.split():
        found = {n: _treatment(n, op) for n, op in sorted(_ops_of(dialect).items())}
        for treatment in ("rewritten", "evaluated", "passed through"):
            names = [n.partition(".")[2] for n in found if found[n] == treatment]
            if names:
                listed = ", ".join(f"`{name}`" for name in names)
                yield f"| `{dialect}` | {treatment} | {listed} |"


def commands(command):
    """Each parser that has no commands under it."""
    groups = [a for a in command._actions if isinstance(a, argparse._SubParsersAction)]
    if not groups:
        yield command
    for group in groups:
        for each in group.choices.values():
            yield from commands(each)


def command_line():
    yield from ("# Command line", "", NOTE, "")
    yield "Every command takes `--help` and `--quiet`, and `eqsat --version` gives the version."
    yield "`-` is standard input. Summaries and progress go to standard error. The exit status"
    yield "is 1 for bad input or a failed check, and 2 for a bad flag."
    for command in commands(parser()):
        yield from ("", f"## {command.prog}", "", command.description, "", "```text")
        yield from (command.epilog.splitlines()[-1].strip(), "```", "")
        yield from ("| Argument | Meaning |", "|---|---|")
        for action in command._actions:
            if action.dest not in ("help", "quiet"):
                value = action.metavar or action.dest.upper() * (action.nargs != 0)
                usage = f"{', '.join(action.option_strings)} {value}".strip()
                yield f"| `{usage}` | {action.help % vars(action)} |"


PAGES = {
    "rules.md": rule_catalogue,
    "ops.md": op_table,
    "command-line.md": command_line,
}


def text_of(name):
    return "\n".join(PAGES[name]()).strip() + "\n"


if __name__ == "__main__":
    for page in PAGES:
        Path(__file__).with_name(page).write_text(text_of(page), encoding="utf-8")
