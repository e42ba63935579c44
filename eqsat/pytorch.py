"""Modules from PyTorch."""

from __future__ import annotations

from typing import Any

from eqsat.errors import Error, unknown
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

    from eqsat.formats.torch.mlir import PIPELINES, mlir_of
    from eqsat.formats.torch.tracing import Trace

    if dialect not in PIPELINES:
        raise unknown("dialect", dialect, PIPELINES)
    if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        raise Error(f"from_torch takes a torch.nn.Module, not {type(model).__name__}")
    trace = Trace(model, examples, {}, dynamic_shapes)
    return Module(mlir_of(trace, dialect))
