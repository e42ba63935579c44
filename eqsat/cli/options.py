"""From flags to the arguments of the Python API."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

from eqsat import files, formats
from eqsat import rules as catalogue
from eqsat.errors import Error
from eqsat.module import Module, parse
from eqsat.targets import Default, target_for
from eqsat.targets.target import Target


def read(path: str) -> tuple[bytes, str]:
    """A file's bytes and its name in messages; "-" is standard input."""
    return (
        (sys.stdin.buffer.read(), "<stdin>")
        if path == "-"
        else (files.read(path), path)
    )


def module_at(path: str) -> Module:
    return parse(*read(path))


def definitions(args: Namespace) -> list[Any]:
    """The rules and targets of the files in --load-rules, which also declare their ops."""
    found = []
    for path in args.load_rules:
        values = catalogue.run_file(path).values()
        own = [v for v in values if isinstance(v, Target | catalogue.Rule)]
        if not own:
            raise Error(f"{path}: it defines no rule and no target")
        found += own
    return found


def search_options(args: Namespace) -> dict[str, Any]:
    own = definitions(args)
    targets: dict[Any, Target] = {t.name: t for t in own if isinstance(t, Target)}
    loaded = [r for r in own if isinstance(r, catalogue.Rule)]
    named = (
        ["default", *loaded] if args.rules is None else catalogue.names_in(args.rules)
    )
    off = [f"-{name}" for names in args.disable for name in catalogue.names_in(names)]
    format_ = formats.named_by(getattr(args, "input", ""))
    name = args.target or target_for(Default(args.usual_target), format_)
    target = targets.get(name, name)
    base = target.base if isinstance(target, Target) else target
    rules = catalogue.select([*named, *off] if named else [], loaded, base)
    # The target's own rules would join again, were they only missing from the list.
    still_off = [
        f"-{r.name}" for r in catalogue.owned_by(base) if rules and r not in rules
    ]
    return {
        "target": target,
        "numerics": args.numerics,
        "tolerance": args.tolerance,
        "rules": [*rules, *still_off, *(off if rules else ())],
        "profile": args.profile,
        "tune": args.tune,
        "node_limit": args.node_limit,
        "time_limit": args.time_limit,
        "max_growth": args.max_growth,
    }
