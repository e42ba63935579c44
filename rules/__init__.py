"""The built-in rules, a file for each family, and the choice among all rules.

A format or a target adds families in a `rules/` of its own folder, which is found as a
plug-in is. Unless they are named, a target's rules are on for that target alone.
"""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import importlib.resources
import os
import pkgutil
import runpy
import traceback
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

from eqsat import files
from eqsat.egraph.rule import Rule
from eqsat.errors import Error, unknown

__all__ = ["Rule", "select"]

Item = str | Rule | ModuleType | os.PathLike[str]
Selection = Item | Iterable[Item]
#: The entry point group under which a package names a module of rules.
ENTRY_POINTS = "eqsat.rules"
#: The name that selects every approximate rule.
APPROXIMATE = "approximate"


def _with_variants(rules: Iterable[Rule]) -> list[Rule]:
    return [each for rule in rules for each in (rule, *rule.variants)]


def _rules_in(namespace: Mapping[str, Any]) -> list[Rule]:
    return _with_variants(v for v in namespace.values() if isinstance(v, Rule))


def _families(package: str) -> list[Rule]:
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    modules = (importlib.import_module(f"{package}.{m.name}") for m in found)
    # Rules that a function makes in numbers are listed in a module's `MADE`.
    lists = ([*_rules_in(vars(m)), *getattr(m, "MADE", ())] for m in modules)
    return [rule for rules in lists for rule in rules]


@functools.cache
def owners() -> dict[Rule, str | None]:
    """Each built-in rule, and the target whose folder holds it, if one does."""
    found: dict[Rule, str | None] = dict.fromkeys(_families(__name__))
    root = importlib.resources.files("eqsat")
    for kind in ("formats", "targets"):
        folders = (f.name for f in (root / kind).iterdir() if (f / "rules").is_dir())
        for name in sorted(folders):
            for rule in _families(f"eqsat.{kind}.{name}.rules"):
                found.setdefault(rule, name if kind == "targets" else None)
    return found


def built_in() -> tuple[Rule, ...]:
    return tuple(owners())


def owned_by(target: str | None) -> list[Rule]:
    """A target's own rules, and those of the target that its `rules/` names as `BASE`."""
    own = [rule for rule, owner in owners().items() if owner and owner == target]
    package = own and importlib.import_module(f"eqsat.targets.{target}.rules")
    return [*owned_by(base), *own] if (base := getattr(package, "BASE", "")) else own


def is_built_in(rule: Rule) -> bool:
    return rule in owners()


@functools.cache
def installed() -> tuple[Rule, ...]:
    """The built-in rules of all targets, and those of installed packages."""
    found = list(built_in())
    for entry in sorted(importlib.metadata.entry_points(group=ENTRY_POINTS)):
        try:
            loaded = entry.load()
        except Exception as error:
            raise Error(f"cannot load the rules of {entry.value}: {error}") from error
        found += _rules_in({"": loaded} if isinstance(loaded, Rule) else vars(loaded))
    return tuple(found)


def run_file(path: files.PathLike) -> dict[str, Any]:
    """The names that a user's Python file defines."""
    files.read(path)
    try:
        return runpy.run_path(os.fspath(path), run_name="eqsat_user_rules")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f.lineno for f in frames if f.filename == os.fspath(path)]
        line = error.lineno if isinstance(error, SyntaxError) else (lines or [1])[-1]
        cause = (
            str(error)
            if isinstance(error, Error)
            else f"{type(error).__name__}: {error}"
        )
        raise Error(
            cause if cause.startswith(f"{path}:") else f"{path}:{line}: {cause}"
        ) from error


def load_file(path: files.PathLike) -> list[Rule]:
    """A file that is meant to have no rule says so by an empty `__all__`."""
    names = run_file(path)
    found = [rule for rule in _rules_in(names) if not is_built_in(rule)]
    if not found and names.get("__all__") != []:
        raise Error(f"{path}: it defines no rule")
    return found


def _named(name: str, known: Sequence[Rule]) -> list[Rule]:
    # A family does not bring its approximate rules with it.
    found = [r for r in known if r.name == name] or [
        r for r in known if (APPROXIMATE if r.approximate else r.family) == name
    ]
    if not found:
        raise unknown(
            "rule", name, sorted({n for r in known for n in (r.name, r.family)})
        )
    return found


def names_in(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _items(selection: Selection) -> list[Item]:
    if isinstance(selection, str) and not selection.endswith(".py"):
        return [*names_in(selection)]
    return (
        list(selection)
        if isinstance(selection, Iterable) and not isinstance(selection, str)
        else [selection]
    )


def _given(item: Item) -> list[Rule] | None:
    """The rules that an item holds; None for a name."""
    if isinstance(item, Rule):
        return _with_variants([item])
    if isinstance(item, ModuleType):
        return _rules_in(vars(item))
    if isinstance(item, str) and not item.endswith(".py"):
        return None
    if not isinstance(item, str | os.PathLike):
        raise Error(f"{item!r} is not a rule, a name, a module or a file of rules")
    return load_file(item)


def select(
    selection: Selection | None, also: Sequence[Rule] = (), target: str | None = None
) -> list[Rule]:
    """Rules from names of rules or of families, `Rule`s, modules and Python files.

    "default" names all that are on by default, and "-name" leaves some out. A
    selection that only leaves rules out starts from the default. The own rules of the
    built-in `target` give its spellings, so they join any selection that is not empty.
    """
    items = ["default"] if selection is None else _items(selection)
    given = [_given(item) for item in items]
    known = [*installed(), *_with_variants(also)]
    known += (rule for rules in given for rule in rules or ())
    off = [i[1:] for i in items if isinstance(i, str) and i.startswith("-")]
    default = [r for r in installed() if not (owners().get(r) or r.approximate)]

    def named(name: str) -> list[Rule]:
        return default if name == "default" else _named(name, known)

    chosen = list(default) if off and len(off) == len(items) else []
    for item, rules in zip(items, given, strict=True):
        if rules is not None or not str(item).startswith("-"):
            chosen += named(str(item)) if rules is None else rules
    chosen += owned_by(target) if chosen else []
    unwanted = {rule for name in off for rule in named(name)}
    return [rule for rule in dict.fromkeys(chosen) if rule not in unwanted]
