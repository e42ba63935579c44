"""Copies of a model: one to trace, and one without weights to stand in for it."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from eqsat.errors import Error

M = TypeVar("M", bound=torch.nn.Module)


def _with(model: M, change: Callable[[torch.Tensor], Any]) -> M:
    tensors = itertools.chain(model.parameters(), model.buffers())
    return copy.deepcopy(model, {id(x): change(x) for x in tensors}).eval()


def in_f32(model: M) -> M:
    """For inference. It shares the weights that are in f32 already."""

    def wide(x: torch.Tensor) -> torch.Tensor:
        if not x.is_cpu:
            name = type(model).__name__
            raise Error(f"{name} must be on the CPU, but has weights on {x.device}")
        data = x.detach().float() if x.is_floating_point() else x.detach()
        return (
            torch.nn.Parameter(data, False)
            if isinstance(x, torch.nn.Parameter)
            else data
        )

    return _with(model, wide)


def hollow(model: M) -> M:
    """Its layers keep their settings, which a library may read, and cannot be run."""
    found = _with(model, lambda _: None)
    for module in found.modules():
        module._parameters.clear()
        module._buffers.clear()
    return found


def recast(model: Any, mixin: type, **members: Any) -> None:
    """Put a class before the model's own, whose name it keeps: libraries go by that."""
    own = type(model)
    model.__class__ = type(
        own.__name__, (mixin, own), {"__module__": own.__module__, **members}
    )
