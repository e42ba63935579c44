"""Each meaning, by the op or the function that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat.checking.proving.tensors import Tensor
from eqsat.ir.registry import Registry

MEANINGS: Registry[Any, Callable[..., Tensor]] = Registry()
means = MEANINGS.of
