"""A decoder's step, traced against a cache that has room to spare.

The model's own code does the attention, so windows, caps and shared heads come with it.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from transformers import cache_utils as hf
from transformers.modeling_outputs import BaseModelOutput

from eqsat.errors import Error
from eqsat.extract.work import Stepped
from eqsat.formats.torch.appending import appended
from eqsat.loader.generating import counted
from eqsat.pytorch.traced import Traced
from eqsat.whole.building import Tensors, differ, traced
from eqsat.whole.encoders import (
    context_of,
    padded,
    parameters_of,
    tokens,
    vocabulary_of,
)

#: The rows, the new tokens, the earlier ones and the logits kept: of the example, and then
#: of the other steps that are checked.
_STEPS = (3, 7, 13, 5), (1, 1, 0, 1), (1, 1, 18, 1), (1, 19, 0, 19), (2, 1, 9, 1), (2, 30, 3, 2)  # fmt: skip
#: The prompt that costs are for. Tokens are then written one at a time.
_USUAL = 1, 64, 128, 1
#: For each layer: the stack and the slot of its keys, and of its values. None if it has none.
Slots = list[list[list[int]] | None]


def cache_name(names: Sequence[str]) -> str:
    """It differs between releases of `transformers`."""
    return "cache" if "cache" in names else "past_key_values"


@dataclasses.dataclass
class Layout:
    """Where a cache's tensors lie in stacks, each for one number of heads and one width."""

    slots: Slots
    shapes: list[list[int]]  #: of each stack: its tensors, their heads and their width

    @staticmethod
    def of(cache: Any) -> Layout:
        found = Layout([], [])
        for layer in cache.layers:
            held = getattr(layer, "keys", None), getattr(layer, "values", None)
            is_used = held[0] is not None and held[0].dim() == 4
            found.slots.append([*map(found._slot, held)] if is_used else None)
        return found

    def _slot(self, x: Any) -> list[int]:
        kinds = [shape[1:] for shape in self.shapes]
        if (kind := [x.shape[1], x.shape[3]]) not in kinds:
            kinds.append(kind)
            self.shapes.append([0, *kind])
        self.shapes[stack := kinds.index(kind)][0] += 1
        return [stack, self.shapes[stack][0] - 1]

    def stacked(self, pairs: Sequence[Sequence[Any]]) -> list[torch.Tensor]:
        stacks: list[list[torch.Tensor]] = [[] for _ in self.shapes]
        for slots, pair in zip(self.slots, pairs, strict=True):
            for (stack, _), x in zip(slots or (), pair, strict=False):
                stacks[stack].append(x)
        return [*map(torch.stack, stacks)]

    def drawn(self, name: str, rows: int, length: int) -> Tensors:
        random = torch.Generator().manual_seed(length)
        return {
            f"{name}{i}": torch.randn(n, rows, heads, length, width, generator=random)
            / 2
            for i, (n, heads, width) in enumerate(self.shapes)
        }


class _Appending(hf.DynamicLayer):
    """A layer of the cache during one step. It keeps only what the step adds."""

    def __init__(
        self, places: Sequence[tuple[Any, int]], before: Any, after: Any
    ) -> None:
        super().__init__()
        self._places, self._length, self._after = places, before, after
        self.is_initialized, self.added = True, tuple[Any, ...]()

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        self.added, self._length = (keys, values), self._after
        self.keys, self.values = (
            appended(*place, new, self._after)
            for place, new in zip(self._places, self.added, strict=True)
        )
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._length


class _Encoded(hf.DynamicLayer):
    """A layer of what the decoder reads of the encoder."""

    def __init__(self, keys: Any = None, values: Any = None) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, keys is not None

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        self.keys, self.values = keys, values
        return keys, values

    def get_seq_length(self) -> Any:
        return self.keys.shape[-2] if self.is_initialized else 0


def _cache_of(layers: Sequence[Any]) -> Any:
    cache = hf.DynamicCache()
    cache.layers, cache.layer_class_to_replicate = [*layers], None
    return cache


class Decoder:
    """`states` are an encoder's, for a model that has one."""

    def __init__(
        self, model: Any, states: torch.Tensor | None, is_masked: bool
    ) -> None:
        self.model, self._states, self._is_masked = model, states, is_masked
        self.prefix = "" if states is None else "decoder_"
        self._names = parameters_of(model)
        self._cache = cache_name(self._names)
        self._own = model if states is None else model.get_decoder()
        self.vocabulary = vocabulary_of(self._own)
        self.context = context_of(model.config.get_text_config(decoder=True))
        cache = self.own(self.tokens(2, 3), use_cache=True).get(self._cache)
        own = getattr(cache, "self_attention_cache", cache)
        plain = hf.DynamicLayer, hf.DynamicSlidingWindowLayer
        if not (
            isinstance(own, hf.Cache) and all(type(x) in plain for x in own.layers)
        ):
            raise Error(
                f"{type(model).__name__} keeps a state that is no cache of keys and values,"
                " so compile can take it only with an example, for one call"
            )
        self.layout = Layout.of(own)
        self.encoded = (
            Layout([], []) if own is cache else Layout.of(cache.cross_attention_cache)
        )
        self.positions = self._usual_positions()

    def tokens(self, rows: int, count: int) -> torch.Tensor:
        return tokens(self._own, rows, count)

    def states(self, rows: int, more: int = 0) -> torch.Tensor:
        """Made-up ones. Only a text's may be of any length."""
        assert self._states is not None
        _, length, width = self._states.shape
        random = torch.Generator().manual_seed(rows)
        length = 11 + more if self._is_masked else length
        return torch.randn(rows, length, width, generator=random) * self._states.std()

    def own(
        self, ids: Any, mask: Any = None, positions: Any = None, **others: Any
    ) -> Any:
        """The model's own result. An encoder's states are made up unless they are given."""
        given = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        named = {self.prefix + key: x for key, x in given.items() if x is not None}
        if self.prefix:
            states = (
                others.pop("states") if "states" in others else self.states(len(ids))
            )
            named["encoder_outputs"] = BaseModelOutput(last_hidden_state=states)
        return self.model(**named, **others, return_dict=True)

    def _usual_positions(self) -> str | None:
        """Those that the model takes where it is given none."""
        if f"{self.prefix}position_ids" not in self._names:
            return None
        ids, mask = self.tokens(2, 6), torch.tensor([[1] * 6, [0, 1, 0, 0, 1, 1]])
        wanted = self.own(ids, mask).logits[mask == 1]
        ways = {
            "plain": np.tile(np.arange(6), (2, 1)),
            "counted": counted(mask.numpy()),
        }
        for name, positions in ways.items():
            found = self.own(ids, mask, torch.from_numpy(positions)).logits[mask == 1]
            if not differ(found, wanted, 0):
                return name
        raise Error(
            f"{type(self.model).__name__} does not count its positions from 0, so compile"
            " can take it only with an example, for one call"
        )

    def _step(self, inputs: Tensors) -> list[torch.Tensor]:
        ids, mask, positions, kept, *_ = inputs.values()
        (rows, count), length = ids.shape, mask.shape[1]
        past, encoded = (
            [x for n, x in inputs.items() if n.startswith(name)]
            for name in ("past", "encoded")
        )
        encoder_mask, others = inputs.get("encoder_mask"), dict[str, Any]()
        _same(
            rows,
            mask.shape[0],
            positions.shape[0],
            *(x.shape[1] for x in (*past, *encoded)),
        )
        _same(count, positions.shape[1])
        layers = [
            _Appending([(past[i], n) for i, n in slots or ()], length - count, length)
            for slots in self.layout.slots
        ]
        cache = _cache_of(layers)
        if self._states is not None:
            pairs = ([encoded[i][n] for i, n in x or ()] for x in self.encoded.slots)
            cache = hf.EncoderDecoderCache(
                cache, _cache_of([_Encoded(*x) for x in pairs])
            )
            _same(*(x.shape[3] for x in encoded))
            others["states"] = torch.zeros(
                rows, encoded[0].shape[3], self._states.shape[2]
            )
        if encoder_mask is not None:
            _same(rows, encoder_mask.shape[0])
            _same(encoded[0].shape[3], encoder_mask.shape[1])
            others["attention_mask"] = encoder_mask
        others |= {self._cache: cache, "use_cache": True}
        own = positions if self.positions else None
        logits = self._at(kept, lambda: self.own(ids, mask, own, **others).logits)
        return [logits, *self.layout.stacked([layer.added for layer in layers])]

    def _at(self, kept: torch.Tensor, logits: Callable[[], Any]) -> Any:
        """The last layer is the largest, and so gets only the positions that are wanted."""
        if (head := self.model.get_output_embeddings()) is None:
            return logits().index_select(1, kept)
        with head.register_forward_pre_hook(lambda _, x: x[0].index_select(1, kept)):
            return logits()

    def _trial(self, rows: int, count: int, before: int, kept: int) -> Tensors:
        most = self.context or sys.maxsize
        before, count = min(before, most // 2), min(count, most // 2)
        length, kept = before + count, min(kept, count)
        mask = padded(rows, length).flip(1)
        found = {
            "input_ids": self.tokens(rows, count),
            "attention_mask": mask,
            "position_ids": torch.from_numpy(counted(mask.numpy())[:, before:].copy()),
            "kept": torch.arange(count - kept, count),
        }
        size = self.states(1, before).shape[1] if self.prefix else 0
        if self._is_masked:
            found["encoder_mask"] = padded(rows, size)
        found |= self.layout.drawn("past", rows, length + 9)
        return found | self.encoded.drawn("encoded", rows, size)

    def step(self) -> Traced:
        trials = [self._trial(*sizes) for sizes in _STEPS]
        axes = {
            n: [1, 3] if x.dim() == 5 else range(x.dim()) for n, x in trials[0].items()
        }
        usual = {name: [*x.shape] for name, x in self._trial(*_USUAL).items()}
        for name in ("input_ids", "position_ids", "kept"):
            usual[name][-1] = Stepped(usual[name][-1])
        return traced(self.model, self._step, trials, axes, 1, [*usual.values()])

    def _cross(self, inputs: Tensors) -> list[torch.Tensor]:
        """Of a whole step, only what leads to these results stays in the program."""
        [states], layers = inputs.values(), [_Encoded() for _ in self.encoded.slots]
        own = _cache_of([_Encoded() for _ in self.layout.slots])
        cache = {self._cache: hf.EncoderDecoderCache(own, _cache_of(layers))}
        ids = torch.zeros(states.shape[0], 1, dtype=torch.long)
        self.own(ids, states=states, use_cache=True, **cache)
        return self.encoded.stacked([(x.keys, x.values) for x in layers])

    def cross(self) -> Traced:
        trials = [
            {"states": self.states(*sizes)} for sizes in ((3, 2), (1, -10), (2, 20))
        ]
        return traced(self.model, self._cross, trials, {"states": [0, 1]})

    def sample(
        self, ids: Any, mask: Any, states: Any = None, encoder_mask: Any = None
    ) -> Tensors:
        """The step that reads these tokens from an empty cache."""
        (rows, count), positions = ids.shape, counted(mask.numpy())
        found = {
            "input_ids": ids,
            "attention_mask": mask,
            "position_ids": torch.from_numpy(positions),
            "kept": torch.nonzero(mask.all(0))[:, 0]
            if mask.all(0).any()
            else torch.arange(count),
        }
        if self._is_masked:
            found["encoder_mask"] = encoder_mask
        found |= {n: x * 0 for n, x in self.layout.drawn("past", rows, count).items()}
        stacks = self._cross({"states": states}) if self.prefix else []
        return found | {f"encoded{i}": x for i, x in enumerate(stacks)}


def _same(first: Any, *others: Any) -> None:
    for size in others:
        torch._check(size == first)  # type: ignore[no-untyped-call]
