"""An op for a cache with room to spare, which tracing takes with no guard on its sizes."""

from __future__ import annotations

import torch


@torch.library.custom_op("eqsat::appended", mutates_args=())
def appended(
    stack: torch.Tensor, slot: int, new: torch.Tensor, length: int
) -> torch.Tensor:
    """So many rows of each matrix of `stack[slot]`, of which the last are the new ones."""
    return torch.cat([stack[slot, ..., : length - new.shape[-2], :], new], -2)


@appended.register_fake
def _(stack: torch.Tensor, slot: int, new: torch.Tensor, length: int) -> torch.Tensor:
    return new.new_empty((*new.shape[:-2], length, new.shape[-1]))
