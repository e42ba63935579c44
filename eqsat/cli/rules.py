"""`eqsat rules list`, `new` and `why`."""

from __future__ import annotations

import importlib.resources
import logging
import re
from argparse import Namespace
from pathlib import Path

from eqsat import files
from eqsat import rules as catalogue
from eqsat.cli import options
from eqsat.cli.terminal import say
from eqsat.egraph.rule import Rule
from eqsat.errors import Error
from eqsat.optimizing import optimize
from eqsat.rulecheck import describe
from eqsat.rulecheck.why import why as explain

_log = logging.getLogger(__name__)


def _by_name(rules: list[Rule]) -> dict[str, list[Rule]]:
    return {rule.name: [r for r in rules if r.name == rule.name] for rule in rules}


def list_(args: Namespace) -> None:
    own = [r for r in options.definitions(args) if isinstance(r, Rule)]
    for name, forms in _by_name(
        catalogue.select(args.names or [*catalogue.installed(), *own], own)
    ).items():
        doc = next((rule.doc for rule in forms if rule.doc), "").partition("\n")[0]
        owner = catalogue.owners().get(forms[0])
        only = f", on for --target {owner}" if owner else ""
        lines = [f"{name} ({forms[0].family}{only}): {doc}"]
        for rule in forms:
            lines += [
                f"  {describe.equation(rule)}",
                f"    numerics: {describe.numerics(rule)}",
            ]
            lines += [
                f"    declines where {reason}" for reason in describe.guards(rule)
            ]
        say("\n".join(lines))


def new(args: Namespace) -> None:
    path = Path(args.file)
    if path.exists() or path.suffix != ".py":
        raise Error(
            f"{path}: {'it exists already' if path.exists() else 'the name must end in .py'}"
        )
    template = importlib.resources.files("eqsat.cli").joinpath("rule_template.txt")
    name = path.name if re.fullmatch(r"[\w.-]+", path.name) else "FILE.py"
    files.write_text(path, template.read_text(encoding="utf-8").replace("FILE", name))
    if not args.quiet:
        say(f"wrote {path}; next: eqsat rules check {path}")


def why(args: Namespace) -> None:
    settings = options.search_options(args)
    on = [rule for rule in settings["rules"] if isinstance(rule, Rule)]
    rules = catalogue.select(args.rule, also=on)
    if not any(rule in on for rule in rules):
        raise Error(f"{args.rule} is not among the rules that are on")
    result = optimize(options.module_at(args.input), validate=False, **settings)
    say("\n".join(explain(result, rules, args.chain)))
