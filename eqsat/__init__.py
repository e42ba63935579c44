"""An equality-saturation optimizer for MLIR's Linalg and TOSA."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from eqsat.errors import Error

if TYPE_CHECKING:
    from eqsat.module import Module, load, parse
    from eqsat.pipeline import optimize
    from eqsat.result import Result

__version__ = "0.1.0"
__all__ = ["Error", "Module", "Result", "load", "optimize", "parse"]

# MLIR and egglog take a second to import, so each name is fetched when first used.
_HOMES = {
    "Module": "module",
    "Result": "result",
    "load": "module",
    "optimize": "pipeline",
    "parse": "module",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'eqsat' has no attribute {name!r}")
    return getattr(importlib.import_module(f"eqsat.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
