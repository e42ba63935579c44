"""Modules from PyTorch."""

from __future__ import annotations

from typing import Any

from eqsat.errors import Error, unknown
from eqsat.formats.mlir.write import DIALECTS
from eqsat.formats.torch import require_torch
from eqsat.module import Module


def from_torch(
    model: Any, *examples: Any, dialect: str = "linalg", dynamic_shapes: Any = None
) -> Module:
    """Export a PyTorch model, traced on example inputs, as "linalg" or "tosa".

    `dynamic_shapes` is as in `torch.export`.
    """
    require_torch("from_torch")
    import torch

    from eqsat.pytorch.exporting import exported
    from eqsat.pytorch.traced import Traced

    if dialect not in DIALECTS:
        raise unknown("dialect", dialect, DIALECTS)
    if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        raise Error(f"from_torch takes a torch.nn.Module, not {type(model).__name__}")
    return exported(Traced(model, examples, {}, dynamic_shapes), dialect)
