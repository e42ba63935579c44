"""Notices that weights have changed, in far less time than reading them takes."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from eqsat.formats.torch.tensors import as_array

#: A weight with at most this many elements is compared whole.
WHOLE = 1 << 16


def _probe(x: torch.Tensor) -> Any:
    """An index for a diagonal that wraps until it has met every row and every column."""
    if x.numel() <= WHOLE:
        return ...
    steps = np.arange(max(x.shape))
    return tuple(steps % n for n in x.shape)


class Watch:
    """PyTorch counts the writes to a tensor, but for those through `.data` or NumPy.

    So some of the elements are compared as well.
    """

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._weights = [weakref.ref(x) for x in weights]
        self._probes = [_probe(x) for x in weights]
        self._views = [as_array(x.cpu()) for x in weights]
        self._first = self._state()

    def _state(self) -> list[Any]:
        return [
            x is not None
            and (x.is_inference() or x._version, x.data_ptr(), view[probe].tobytes())
            for weight, view, probe in zip(
                self._weights, self._views, self._probes, strict=True
            )
            for x in [weight()]
        ]

    def is_alive(self) -> bool:
        return all(weight() is not None for weight in self._weights)

    def has_changed(self) -> bool:
        return self._state() != self._first
