"""An op of a traced graph that PyTorch itself runs, between compiled parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np
import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from eqsat.errors import Error
from eqsat.formats.torch.elements import STORED
from eqsat.formats.torch.scalars import SYMBOLIC
from eqsat.formats.torch.tensors import as_array, as_tensor

NUMBERS = (*SYMBOLIC, int, float, bool)


def is_array(traced: Any) -> TypeGuard[torch.Tensor]:
    """Whether a value passes between parts as an array. Any other passes as it is."""
    is_dense = isinstance(traced, torch.Tensor) and traced.layout is torch.strided
    return is_dense and traced.dtype in STORED


def is_arithmetic(node: Node) -> bool:
    """Whether a node is Python's own arithmetic on numbers."""
    values = (x.meta.get("val") for x in (node, *node.all_input_nodes))
    return node.op == "call_function" and all(isinstance(x, NUMBERS) for x in values)


def _received(value: Any, dtype: Any) -> Any:
    if dtype is None or not isinstance(value, np.ndarray):
        return value
    tensor = as_tensor(value)
    if dtype is int:
        return tensor.item()
    return tensor if dtype.is_signed else tensor.view(dtype)


def _given(value: Any, dense: bool) -> Any:
    if isinstance(value, torch.Tensor) and dense:
        array = as_array(value.contiguous())
        return array.view(f"i{array.itemsize}") if array.dtype.kind == "u" else array
    return np.asarray(value) if isinstance(value, int | float) else value


class InPyTorch:
    """Holds the op and its fixed arguments, and nothing else of the trace."""

    def __init__(self, node: Node, where: str, attribute: Callable[[str], Any]) -> None:
        #: The nodes whose values a call takes, in order.
        operands: dict[Node, int] = {}

        def staged(x: Node) -> Callable[[Sequence[Any]], Any]:
            if x.op == "get_attr":
                fixed = attribute(str(x.target))
                return lambda _: fixed
            if x is not node and not is_arithmetic(x):
                position = operands.setdefault(x, len(operands))
                return lambda values: values[position]
            target: Any = x.target
            parts, spec = pytree.tree_flatten((x.args, x.kwargs))
            stages = [
                (staged(p), None) if isinstance(p, Node) else (None, p) for p in parts
            ]

            def call(values: Sequence[Any]) -> Any:
                found = [stage(values) if stage else fixed for stage, fixed in stages]
                args, kwargs = pytree.tree_unflatten(found, spec)
                return target(*args, **kwargs)

            return call

        self._call, self._where = staged(node), where
        self._dtypes = [
            x.dtype if is_array(x) else int if isinstance(x, NUMBERS) else None
            for x in (operand.meta.get("val") for operand in operands)
        ]
        self._dense = [*map(is_array, results_of(node))]
        self.operands = [*operands]

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        try:
            with torch.no_grad():
                found = self._call([*map(_received, values, self._dtypes)])
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:300]
            raise Error(f"{self._where}: {cause or type(error).__name__}") from None
        return [*map(_given, _listed(found), self._dense)]


def _listed(result: Any) -> list[Any]:
    if result is None:
        return []
    return [*result] if isinstance(result, list | tuple) else [result]


def results_of(node: Node) -> list[Any]:
    """What tracing saw a node give."""
    return _listed(node.meta.get("val"))
