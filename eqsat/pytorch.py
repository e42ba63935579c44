"""Modules from PyTorch."""

from __future__ import annotations

from typing import Any

from eqsat.formats.torch import exported
from eqsat.module import Module, parse


def from_torch(model: Any, *examples: Any, dialect: str = "linalg") -> Module:
    """Export a `torch.nn.Module`, traced on example inputs, as "linalg" or "tosa"."""
    return parse(exported(model, examples, dialect), f"<{type(model).__name__}>")
