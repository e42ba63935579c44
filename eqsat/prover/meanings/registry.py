"""Each meaning, by the op or the function that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat.ir.registry import Registry
from eqsat.prover.tensors import Tensor

MEANINGS: Registry[Any, Callable[..., Tensor]] = Registry()
means = MEANINGS.of
