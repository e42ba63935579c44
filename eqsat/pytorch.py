"""Modules from PyTorch, through torch-mlir."""

from __future__ import annotations

import importlib.util
from typing import Any

from eqsat.errors import Error, unknown
from eqsat.module import Module, parse

_OUTPUT_TYPES = {"linalg": "linalg-on-tensors", "tosa": "tosa"}


def from_torch(model: Any, *examples: Any, dialect: str = "linalg") -> Module:
    """Export a `torch.nn.Module`, traced on example inputs, as "linalg" or "tosa"."""
    if dialect not in _OUTPUT_TYPES:
        raise unknown("dialect", dialect, _OUTPUT_TYPES)
    if not importlib.util.find_spec("torch"):
        raise Error("from_torch needs the `torch` extra: pip install 'eqsat[torch]'")
    from torch_mlir import fx

    try:
        exported = fx.export_and_import(
            model, *examples, output_type=_OUTPUT_TYPES[dialect]
        )
    except Exception as error:
        cause = str(error).strip()[:500]
        raise Error(
            f"torch-mlir cannot export {type(model).__name__}: {cause}"
        ) from error
    return parse(str(exported), f"<{type(model).__name__}>")
