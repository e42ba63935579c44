"""Recurrent layers on sequences whose lengths are open, which `torch.export` cannot trace.

It unrolls a layer over a fixed length. While a model is traced, the others become ops of
their own, which PyTorch runs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_KINDS = {
    getattr(torch, name): name for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
}


@torch.library.custom_op("eqsat::recurrent", mutates_args=())
def _recurrent(
    kind: str,
    x: Tensor,
    batch_sizes: Tensor | None,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    both_ways: bool,
    batch_first: bool,
) -> list[Tensor]:
    rest = states if kind == "lstm" else states[0], weights, has_biases, layers
    flags = (*rest, 0.0, False, both_ways)
    args = (x, *flags, batch_first) if batch_sizes is None else (x, batch_sizes, *flags)
    return [y.contiguous() for y in getattr(torch, kind)(*args)]


@_recurrent.register_fake
def _(
    kind: str, x: Tensor, _: Any, states: Sequence[Tensor], *rest: Any
) -> list[Tensor]:
    width = states[0].shape[-1] * (2 if rest[3] else 1)
    return [
        x.new_empty(shape)
        for shape in ((*x.shape[:-1], width), *(s.shape for s in states))
    ]


@torch.library.custom_op("eqsat::pad_packed", mutates_args=())
def _pad_packed(
    rows: Tensor, batch_sizes: Tensor, first: bool, fill: float, length: int, batch: int
) -> list[Tensor]:
    found = torch._pad_packed_sequence(rows, batch_sizes, first, fill, length)
    return [y.contiguous() for y in found]


@_pad_packed.register_fake
def _(rows: Tensor, sizes: Tensor, first: bool, _: Any, *outer: int) -> list[Tensor]:
    shape = *(outer[::-1] if first else outer), *rows.shape[1:]
    return [rows.new_empty(shape), sizes.new_empty(outer[1], dtype=torch.int64)]


class _Mode(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        #: For the `batch_sizes` of each packed sequence, the first and largest of them.
        self._batches: dict[Tensor, int] = {}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__getitem__ and type(args[1]) is int and args[1] == 0:
            return (
                self._batches[args[0]] if args[0] in self._batches else function(*args)
            )
        if function is torch._pad_packed_sequence and args[1] in self._batches:
            return tuple(_pad_packed(*args, self._batches[args[1]]))
        if function in _KINDS and (found := self._layer(_KINDS[function], *args)):
            return found
        found = function(*args, **kwargs or {})
        if function is torch._pack_padded_sequence:
            batch, length = args[0].shape[:2][:: 1 if args[2] else -1]
            torch._check(found[1].size(0) <= length)  # type: ignore[no-untyped-call]
            self._batches[found[1]] = batch
        return found

    def _layer(self, kind: str, x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        sizes, first = None, rest[-1]
        if isinstance(rest[0], Tensor) and rest[0] in self._batches:
            sizes, rest, first = rest[0], rest[1:], False
        elif isinstance(x.shape[int(first)], int):
            return ()
        states, weights, has_biases, layers, dropout, training, both_ways = rest[:7]
        if dropout and training:
            return ()
        states = [*states] if kind == "lstm" else [states]
        fixed = has_biases, layers, both_ways, first
        return tuple(_recurrent(kind, x, sizes, states, weights, *fixed))


@contextlib.contextmanager
def whole_layers(model: torch.nn.Module) -> Iterator[None]:
    """Use it within the model's traced call."""
    has_any = any(isinstance(layer, torch.nn.RNNBase) for layer in model.modules())
    with _Mode() if has_any else contextlib.nullcontext():
        yield
