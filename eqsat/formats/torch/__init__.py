"""Modules from PyTorch, through torch-mlir."""

from __future__ import annotations

import importlib.util
from typing import Any

from eqsat.errors import Error, unknown

_OUTPUT_TYPES = {"linalg": "linalg-on-tensors", "tosa": "tosa"}


def exported(model: Any, examples: tuple[Any, ...], dialect: str) -> str:
    """Export a `torch.nn.Module`, traced on example inputs, as "linalg" or "tosa"."""
    if dialect not in _OUTPUT_TYPES:
        raise unknown("dialect", dialect, _OUTPUT_TYPES)
    if not importlib.util.find_spec("torch"):
        raise Error("from_torch needs the `torch` extra: pip install 'eqsat[torch]'")
    from torch_mlir import fx

    try:
        module = fx.export_and_import(
            model, *examples, output_type=_OUTPUT_TYPES[dialect]
        )
    except Exception as error:
        cause = str(error).strip()[:500]
        raise Error(
            f"torch-mlir cannot export {type(model).__name__}: {cause}"
        ) from error
    return str(module)
