"""Compiled PyTorch models are modules too, so that one can take its place in another."""

from __future__ import annotations

from typing import Any

import torch

from eqsat.compiling.compiled import Compiled
from eqsat.loader.programs import Model
from eqsat.pytorch.structures import called
from eqsat.shipping import Shipped


class CompiledModule(Compiled, torch.nn.Module):
    """It has no weights of its own, and reads settings such as `config` from its model."""

    def __init__(self, *args: Any) -> None:
        torch.nn.Module.__init__(self)
        Compiled.__init__(self, *args)
        self.training = False

    forward = Compiled.__call__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._forward_hooks or self._forward_pre_hooks:
            return torch.nn.Module.__call__(self, *args, **kwargs)
        return self._subject.call(self._run, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or hasattr(type(self), name):
                raise
            found = getattr(self._subject.model.trace.model, name)  # type: ignore[attr-defined]
            if callable(found):  # it would run without the compiled program, unnoticed
                raise
            return found


class LoadedModule(Shipped, torch.nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._compiled, self.training = model, False

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return called(self._compiled.programs["main"], args, kwargs)
