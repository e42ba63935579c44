"""The keys and values that a language model keeps from one call to the next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.errors import Error
from eqsat.loader.running import ALIGNMENT, Array, aligned

_LEAST_ROOM = 64


def _zeros(shape: Sequence[int]) -> Array:
    """Its pages take memory only once they are written."""
    count = math.prod(shape)
    memory = np.zeros(count + ALIGNMENT, np.float32)
    return memory[-memory.ctypes.data % ALIGNMENT // 4 :][:count].reshape(shape)


class Cache:
    """That of one generation. The program reads it in place, and gives what is to be added.

    Tensors of one shape are stacked, as (tensor, row of the batch, head, token, width).
    """

    def __init__(self) -> None:
        self.length = 0  #: the tokens so far
        self.stacks: list[Array] = []  #: with room for more tokens
        #: What the decoder reads of the encoder: such stacks, and perhaps a mask.
        self.encoded: list[Array] = []
        self.encoder_mask: Array | None = None
        #: For each row, a number that rows with the same encoded input share.
        self.sources: Array = np.zeros(0, np.int64)

    def reserve(self, shapes: Sequence[Sequence[Any]], batch: int, total: int) -> None:
        """Make room for so many tokens, in stacks of these shapes."""
        wanted = [(count, batch, heads, width) for count, _, heads, _, width in shapes]
        held = [(*x.shape[:3], x.shape[4]) for x in self.stacks]
        if held == wanted and all(x.shape[3] >= total for x in self.stacks):
            return
        if self.length and held != wanted:
            raise Error(
                f"the cache has {held[0][1]} rows, but the batch has {batch}"
                if held[0][1] != batch
                else "the cache is that of another model"
            )
        size = max(total + total // 2, _LEAST_ROOM)
        grown = [_zeros((*shape[:3], size, shape[3])) for shape in wanted]
        self._move_to(grown, slice(None))

    def _move_to(self, stacks: list[Array], rows: Any) -> None:
        for new, old in zip(stacks, self.stacks if self.length else (), strict=False):
            new[:, :, :, : self.length] = old[:, rows, :, : self.length]
        self.stacks = stacks

    def append(self, added: Sequence[Array]) -> None:
        end = self.length + added[0].shape[3]
        for stack, new in zip(self.stacks, added, strict=True):
            stack[:, :, :, self.length : end] = new
        self.length = end

    def select(self, rows: Array) -> None:
        """Keep these rows of the batch, in this order, as a beam search does."""
        if self.stacks and len(rows) == self.stacks[0].shape[1]:
            moved = np.flatnonzero(rows != np.arange(len(rows)))
            for x in self.stacks:
                x[:, moved, :, : self.length] = x[:, rows[moved], :, : self.length]
        else:
            shapes = ((len(x), len(rows), *x.shape[2:]) for x in self.stacks)
            self._move_to([*map(_zeros, shapes)], rows)
        if self.encoded and not np.array_equal(self.sources[rows], self.sources):
            self.encoded = [aligned(x[:, rows]) for x in self.encoded]
            self.sources = self.sources[rows]
            if self.encoder_mask is not None:
                self.encoder_mask = self.encoder_mask[rows]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"stacks": [x[:, :, :, : self.length] for x in self.stacks]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy's stacks must be aligned too, or each call would copy them."""
        vars(self).update(state)
        self.stacks = [*map(aligned, self.stacks)]
        self.encoded = [*map(aligned, self.encoded)]
