"""Between tensors and arrays, without a copy."""

from __future__ import annotations

import numpy as np
import torch

from eqsat.ir.types import Array, ml_dtypes

_INTEGERS = {1: torch.int8, 2: torch.int16}


def as_array(x: torch.Tensor) -> Array:
    x, name = (
        x.detach().resolve_conj().resolve_neg(),
        str(x.dtype).removeprefix("torch."),
    )
    if hasattr(np, name):
        return x.numpy()
    bits = x.view(_INTEGERS[x.itemsize]).numpy()
    return np.asarray(bits.view(getattr(ml_dtypes, name)))


def as_tensor(x: Array) -> torch.Tensor:
    x = np.require(x, requirements=["C", "W"])
    if hasattr(np, x.dtype.name):
        return torch.from_numpy(x)
    return torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, x.dtype.name))
