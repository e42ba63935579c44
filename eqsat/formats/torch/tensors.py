"""Between tensors and arrays, without a copy.

These run in each call of a compiled model, with caches that the model has just emptied. So
each line of Python that they reach counts.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from eqsat.errors import Error
from eqsat.ir.types import Array, ml_dtypes

_INTEGERS = {1: torch.int8, 2: torch.int16}
#: What `dtype.isbuiltin` is for a type that ml_dtypes adds.
_REGISTERED = 2


@functools.cache
def _stand_in(dtype: torch.dtype) -> Any:
    """The type of ml_dtypes for one that NumPy lacks."""
    name = str(dtype).removeprefix("torch.")
    if hasattr(np, name):
        return None
    if dtype.itemsize not in _INTEGERS or not hasattr(ml_dtypes, name):
        raise Error(f"eqsat takes and gives no tensors of {dtype}")
    return getattr(ml_dtypes, name)


def require_dense(x: torch.Tensor, name: str) -> torch.Tensor:
    if not x.is_cpu or x.layout is not torch.strided:
        raise Error(f"{name} must be a dense tensor on the CPU, not on {x.device}")
    return x


def as_array(x: torch.Tensor) -> Array:
    if (dtype := _stand_in(x.dtype)) is None:
        return x.numpy(force=x.requires_grad or x.is_conj() or x.is_neg())
    bits = x.detach().resolve_neg().view(_INTEGERS[x.itemsize]).numpy()
    return np.asarray(bits.view(dtype))


def as_tensor(x: Array) -> torch.Tensor:
    if not (x.flags.c_contiguous and x.flags.writeable):
        x = x.copy()
    if x.dtype.isbuiltin != _REGISTERED:
        return torch.from_numpy(x)
    return torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, x.dtype.name))
