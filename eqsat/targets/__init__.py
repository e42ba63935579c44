"""The built-in targets, by name.

A back end has a folder, whose `target.py` defines `TARGET` and whose `rules/`, if it
has one, holds the rules that only it gains by.
"""

from __future__ import annotations

import functools
import importlib
from dataclasses import replace

from eqsat.errors import unknown
from eqsat.files import PathLike
from eqsat.formats import USUAL
from eqsat.targets.generic import LINALG, PORTABLE
from eqsat.targets.profile import Rates, rates_for
from eqsat.targets.target import Target

_FOLDERS = ("numpy", "iree", "onnxruntime", "cpu")

TARGETS: dict[str, Target] = {"portable": PORTABLE, "linalg": LINALG} | {
    name: importlib.import_module(f"{__name__}.{name}.target").TARGET
    for name in _FOLDERS
}
# Kernels are for this CPU, and plain Linalg is for any. So only `compile` writes them.
TARGETS["iree"] = replace(
    TARGETS["iree"], compiled=replace(TARGETS["cpu"], name="iree")
)
#: The targets whose costs `calibrate` can fit.
MODELS = {name: t.model for name, t in TARGETS.items() if t.model}


class Default(str):
    """The name of a target that nobody chose, and so gives way to a format's own."""


def target_for(target: str | Target, format_: str | None) -> str | Target:
    """The target to use, for a program in this format."""
    if not isinstance(target, Default):
        return target
    own = (name for name, each in TARGETS.items() if each.format == format_ != USUAL)
    return next(own, str(target))


def find_target(name: str, profile: PathLike | None = None) -> Target:
    """The target of this name, with the costs of a CPU's profile."""
    if not isinstance(name, str) or name not in TARGETS:
        raise unknown("target", name, TARGETS)

    def priced(target: Target) -> Target:
        if not (model := target.model):
            return target
        # Only a target that prices something may need to measure the CPU.
        listed = _listed(target, profile)
        cost = functools.cache(lambda: model.priced(target.completed(listed, profile)))
        return replace(target, cost=lambda term: cost()(term))

    return TARGETS[name].mapped(priced)


def _listed(target: Target, profile: PathLike | None) -> Rates:
    found: Rates = {}
    for key in target.rates:
        found |= rates_for(key, profile)
    return found


def rates_of(target: Target, profile: PathLike | None) -> Rates:
    return target.completed(_listed(target, profile), profile)
