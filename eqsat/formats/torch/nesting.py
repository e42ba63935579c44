"""The tensors in whatever a model returns, and the same structure around others."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import torch

#: What a traced model computes. All else in its result is the same at every call.
_COMPUTED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


def _parts(item: Any) -> list[Any]:
    if isinstance(item, Mapping):
        return list(item.values())
    if isinstance(item, list | tuple):
        return list(item)
    if isinstance(item, type | ModuleType) or callable(item):
        return []
    names = [*getattr(item, "__dict__", ()), *getattr(item, "__slots__", ())]
    return [getattr(item, name, None) for name in names]


class Nesting:
    """A traced result: tuples, dicts, dataclasses or any objects, nested at will."""

    def __init__(self, result: Any) -> None:
        self.result = result
        #: The computed values, each once.
        self.leaves: list[Any] = []
        self._paths: list[tuple[int, ...]] = []
        self._visit(result, (), {})

    def _visit(self, item: Any, path: tuple[int, ...], seen: dict[int, Any]) -> None:
        if id(item) in seen:
            return
        seen[id(item)] = item
        if isinstance(item, _COMPUTED):
            self.leaves.append(item)
            self._paths.append(path)
        else:
            for position, part in enumerate(_parts(item)):
                self._visit(part, (*path, position), seen)

    def leaves_of(self, result: Any) -> list[Any]:
        """What another result of the same model has in place of `leaves`."""
        found = []
        for path in self._paths:
            item = result
            for position in path:
                item = _parts(item)[position]
            found.append(item)
        return found

    def around(self, values: Sequence[Any]) -> Any:
        """A new result, with these in place of `leaves`."""
        copied = {id(leaf): x for leaf, x in zip(self.leaves, values, strict=True)}
        return copy.deepcopy(self.result, copied)
