"""The fastest CPU program for a model within an error that you name."""

from __future__ import annotations

import importlib
import threading
from typing import TYPE_CHECKING, Any

from eqsat.errors import Error, require

if TYPE_CHECKING:
    from eqsat.builder import Builder
    from eqsat.compiling import compile
    from eqsat.compiling.loading import load_compiled
    from eqsat.egraph.rule import Rule, rule, variables
    from eqsat.egraph.views import viewed
    from eqsat.extending import custom_op, custom_target
    from eqsat.ir.types import Type
    from eqsat.ir.value import Value
    from eqsat.module import Module, load, parse
    from eqsat.optimizing import optimize
    from eqsat.pytorch import from_torch
    from eqsat.result import Result
    from eqsat.rulecheck.equivalence import equivalent

__version__ = "0.1.0"
__all__ = [
    "Builder",
    "Error",
    "Module",
    "Result",
    "Rule",
    "Type",
    "Value",
    "compile",
    "custom_op",
    "custom_target",
    "equivalent",
    "from_torch",
    "load",
    "load_compiled",
    "optimize",
    "parse",
    "require",
    "rule",
    "variables",
    "viewed",
]

# MLIR and egglog take a second to import, so each name is fetched when first used.
_HOMES = {
    "builder": ["Builder"],
    "rulecheck.equivalence": ["equivalent"],
    "compiling": ["compile"],
    "compiling.loading": ["load_compiled"],
    "egraph.rule": ["Rule", "rule", "variables"],
    "egraph.views": ["viewed"],
    "extending": ["custom_op", "custom_target"],
    "ir.types": ["Type"],
    "ir.value": ["Value"],
    "module": ["Module", "load", "parse"],
    "optimizing": ["optimize"],
    "pytorch": ["from_torch"],
    "result": ["Result"],
}
# Two threads that enter the same packages from different ends would find them half made.
_importing = threading.RLock()


def __getattr__(name: str) -> Any:
    with _importing:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"eqsat.{home}"), name)
        if name in ("ops", "testing"):
            return importlib.import_module(f"eqsat.{name}")
    raise AttributeError(f"module 'eqsat' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
