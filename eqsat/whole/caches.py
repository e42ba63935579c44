"""The loader's cache, inside one of `transformers`. `generate` and its users hold that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import cache_utils as hf

from eqsat.errors import Error
from eqsat.loader.caches import Cache
from eqsat.loader.generating import LanguageModel


class _View(hf.DynamicLayer):
    """One layer of the stacks. The first does for all what `transformers` asks of each."""

    def __init__(self, state: Cache, slots: Any, is_encoded: bool, leads: bool) -> None:
        self.state, self._slots = state, slots
        self._is_encoded, self._leads = is_encoded, leads

    def _tensor(self, which: int) -> torch.Tensor | None:
        if not (self._slots and (length := self.get_seq_length())):
            return None
        stack, slot = self._slots[which]
        stacks = self.state.encoded if self._is_encoded else self.state.stacks
        return torch.from_numpy(stacks[stack][slot, :, :, :length])

    keys = property(lambda self: self._tensor(0))
    values = property(lambda self: self._tensor(1))
    is_initialized = property(lambda self: self.get_seq_length() > 0)

    def get_seq_length(self) -> int:
        if self._is_encoded:
            return self.state.encoded[0].shape[3] if self.state.encoded else 0
        return self.state.length

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> Any:
        """A model that is not compiled goes on from here, in a layer of the usual kind."""
        held = self.keys, self.values
        self.__dict__.clear()
        self.__class__ = hf.DynamicLayer
        hf.DynamicLayer.__init__(self)
        if held[0] is not None:
            self.update(*held)
        return self.update(keys, values)

    def reset(self) -> None:
        if self._leads:
            Cache.__init__(self.state)

    def crop(self, count: int) -> None:
        """A negative count is that of the tokens to remove, and a positive one to keep."""
        if self._leads and count:
            length = self.state.length
            self.state.length = (
                min(count, length) if count > 0 else max(length + count, 0)
            )

    def batch_select_indices(self, indices: Any) -> None:
        if self._leads and self.state.stacks:
            rows = np.arange(self.state.stacks[0].shape[1])
            self.state.select(rows[np.asarray(indices)])

    reorder_cache = batch_select_indices

    def batch_repeat_interleave(self, repeats: int) -> None:
        if self._leads and self.state.stacks:
            rows = np.arange(self.state.stacks[0].shape[1])
            self.state.select(rows.repeat(repeats))


def new_cache(model: LanguageModel) -> Any:
    own = hf.DynamicCache()
    return hf.EncoderDecoderCache(own, hf.DynamicCache()) if model.prefix else own


def _copy(layers: Sequence[Any], model: LanguageModel, state: Cache) -> None:
    """A layer with a window has dropped the tokens that no mask will show again."""
    slots = model.manifest["origin"]["slots"]
    length, batch = int(layers[0].get_seq_length()), layers[0].keys.shape[0]
    state.reserve(model.shapes, batch, length)
    try:
        for layer, places in zip(layers, slots, strict=True):
            for (stack, slot), x in zip(
                places or (), (layer.keys, layer.values), strict=False
            ):
                held = x[:, :, :length].detach().float().numpy()
                state.stacks[stack][slot, :, :, length - held.shape[2] : length] = held
    except (ValueError, TypeError, AttributeError):
        raise Error("the cache is that of another model") from None
    state.length = length


def adopted(cache: Any, model: LanguageModel) -> Cache:
    """The state within a cache. One of the usual kind has its layers replaced, once."""
    own = getattr(cache, "self_attention_cache", cache)
    if not isinstance(own, hf.Cache) or (own is cache) == bool(model.prefix):
        kind = type(new_cache(model)).__name__
        raise Error(f"the cache must be a {kind}, and not a {type(cache).__name__}")
    if own.layers and type(own.layers[0]) is _View:
        return own.layers[0].state
    state, origin = Cache(), model.manifest["origin"]
    if own.get_seq_length():
        _copy(own.layers, model, state)
    own.layers = [_View(state, x, False, not i) for i, x in enumerate(origin["slots"])]
    own.layer_class_to_replicate, own.offloading = None, False
    if own is not cache:
        views = [_View(state, x, True, False) for x in origin["encoded slots"]]
        cache.cross_attention_cache.layers = views
        cache.is_updated = dict.fromkeys(range(len(views)), True)
    return state
