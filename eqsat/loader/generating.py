"""A language model: one program that reads any number of new tokens against a cache.

A model with an encoder has two more, `encode` and `cross`, which gives what the decoder
reads of the encoder's result.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from eqsat.errors import Error
from eqsat.loader.caches import Cache
from eqsat.loader.choosing import OPTIONS, Chooser
from eqsat.loader.programs import Json, Model, Program, Results, array_for
from eqsat.loader.running import Array, aligned

#: A prompt is read this many tokens at a time, which bounds the memory, and spares
#: attention most of the keys that lie ahead.
_CHUNK = 256
_I64 = np.dtype(np.int64)


def _matrix(given: Any, name: str) -> Array:
    x = array_for(given, name, _I64)
    if x.ndim != 2 or not x.size:
        raise Error(
            f"{name} must have a row of one token or more for each text, but has"
            f" shape {list(x.shape)}"
        )
    return x


def counted(mask: Array) -> Array:
    """Positions that leave out the padding."""
    return np.where(mask != 0, np.cumsum(mask != 0, -1) - 1, 0)


class LanguageModel(Model):
    def __init__(self, manifest: Json, programs: Mapping[str, Program]) -> None:
        super().__init__(manifest, programs)
        self.facts: Json = manifest["generation"]
        self._step, self._encode = programs["step"], programs.get("encode")
        #: How the names of the decoder's inputs begin.
        self.prefix = "decoder_" if self._encode else ""
        ports = self._step.inputs
        self.shapes = [ports[n]["shape"] for n in ports if n.startswith("past")]

    @property
    def inputs(self) -> list[str]:
        own = ["input_ids", "attention_mask"]
        own += ["position_ids"] if self.facts["positions"] else []
        first = self._encode.inputs if self._encode else ()
        return [*first, *(self.prefix + name for name in own)]

    def new_cache(self) -> Cache:
        """Pass it to each `generate` of a chat, which then reads only what is new."""
        return Cache()

    def encoded(self, /, *args: Any, **inputs: Any) -> Array:
        assert self._encode
        return self._encode(*args, **inputs)[0]

    def attend_to(self, states: Any, mask: Any, cache: Cache) -> None:
        """Put into a cache what the decoder reads of the encoder's states."""
        states = np.asarray(states)
        if "encoder_mask" in self._step.inputs:
            given = np.ones(states.shape[:2], _I64) if mask is None else mask
            cache.encoder_mask = aligned(_matrix(given, "attention_mask"))
        # A beam search repeats each row.
        is_new = np.r_[True, (states[1:] != states[:-1]).any((1, 2))]
        if (rows := cache.encoder_mask) is not None and len(rows) == len(states):
            is_new[1:] |= (rows[1:] != rows[:-1]).any(-1)
        cache.sources = np.cumsum(is_new) - 1
        stacks = self.programs["cross"](states=states[is_new])
        cache.encoded = [
            aligned(x if is_new.all() else x[:, cache.sources]) for x in stacks
        ]

    def _checked(
        self, ids: Any, mask: Any, positions: Any, before: int
    ) -> tuple[Array, Array, Array]:
        prefix, facts = self.prefix, self.facts
        ids = _matrix(ids, f"{prefix}input_ids")
        (batch, count), size = ids.shape, facts["vocabulary"]
        if ids.min() < 0 or ids.max() >= size:
            bad = ids[(ids < 0) | (ids >= size)][0]
            raise Error(
                f"{prefix}input_ids holds the token {bad}, but the model's are from 0"
                f" to {size - 1}"
            )
        shape = batch, before + count
        mask = np.ones(shape, _I64) if mask is None else mask
        if (mask := array_for(mask, f"{prefix}attention_mask", _I64)).shape != shape:
            raise Error(
                f"{prefix}attention_mask has shape {list(mask.shape)}, but needs"
                f" {list(shape)} for {count} new tokens after {before} in the cache"
            )
        if positions is None or not facts["positions"]:
            is_counted = facts["positions"] == "counted"
            positions = (counted(mask) if is_counted else np.arange(shape[1])[None])[
                :, before:
            ]
        positions = _matrix(positions, f"{prefix}position_ids")
        if positions.shape not in ((batch, count), (1, count)):
            raise Error(
                f"{prefix}position_ids must have the shape of {prefix}input_ids"
            )
        if (most := facts["context"]) and (length := positions.max() + 1) > most:
            raise Error(
                f"the text has {length} tokens, but the model's context is {most}"
            )
        return ids, mask, np.broadcast_to(positions, ids.shape)

    def step(
        self,
        ids: Any,
        cache: Cache,
        mask: Any = None,
        positions: Any = None,
        last: int = 0,
    ) -> Array:
        """Add tokens to a cache, and give the logits after the `last` of them, or after all.

        If it fails, the cache is as it was.
        """
        before = cache.length
        ids, mask, positions = self._checked(ids, mask, positions, before)
        batch, count = ids.shape
        if self._encode and len(cache.sources) != batch:
            raise Error(
                f"the encoder's input has {len(cache.sources)} rows, but the decoder's"
                f" has {batch}"
            )
        cache.reserve(self.shapes, batch, before + count)
        first, found = count - min(last or count, count), []
        others = [] if cache.encoder_mask is None else [cache.encoder_mask]
        others += [*cache.stacks, *cache.encoded]
        try:
            for start in range(0, count, _CHUNK):
                end = min(start + _CHUNK, count)
                kept = np.arange(min(max(first, start), end - 1), end) - start
                own = [
                    ids[:, start:end],
                    mask[:, : before + end],
                    positions[:, start:end],
                ]
                logits, *added = self._step.run([*own, kept, *others])
                cache.append(added)
                found += [logits] if end > first else []
        except BaseException:
            cache.length = before
            raise
        return found[0] if len(found) == 1 else np.concatenate(found, 1)

    def _named(self, args: Any, kwargs: Mapping[str, Any], cache: Cache) -> list[Any]:
        """The decoder's tokens, mask and positions. The encoder runs on the other inputs."""
        names = self.inputs
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or given.keys() & kwargs.keys():
            raise Error(f"give each of {', '.join(names)} once at most")
        given |= kwargs
        own = "input_ids", "attention_mask", "position_ids"
        found = [given.pop(self.prefix + name, None) for name in own]
        if self._encode:
            self.attend_to(self.encoded(**given), given.get("attention_mask"), cache)
        elif given:
            listed = ", ".join(names)
            raise Error(f"there is no input {min(given)!r}; the model has {listed}")
        return found

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        ids, mask, positions = self._named(args, kwargs, cache := Cache())
        if ids is None:
            raise Error(f"the input {self.prefix}input_ids is missing")
        return Results(logits=self.step(ids, cache, mask, positions))

    def generate(self, /, *args: Any, **kwargs: Any) -> Array:
        """Each row's prompt and new tokens. See `stream` for the arguments."""
        return collections.deque(self._generating(args, kwargs), 1)[0]

    def stream(self, /, *args: Any, **kwargs: Any) -> Iterator[Array]:
        """The next token of each row, as soon as it is chosen.

        It takes the model's inputs, any of `OPTIONS`, and a `cache` that holds the start
        of the prompt.
        """
        steps = self._generating(args, kwargs)
        next(steps)
        return (tokens[:, -1] for tokens in steps)

    def _generating(self, args: Any, kwargs: dict[str, Any]) -> Iterator[Array]:
        """The rows so far: first the prompt, and then each time with one more token."""
        given = {name: kwargs.pop(name) for name in OPTIONS if name in kwargs}
        choose = Chooser(self.facts["options"] | given, self.facts["vocabulary"])
        if not isinstance(cache := kwargs.pop("cache", None) or Cache(), Cache):
            raise Error("the cache must be one that `new_cache` gave")
        ids, mask, positions = self._named(args, kwargs, cache)
        if positions is not None:
            raise Error("generate works out the positions itself")
        forced = list(self.facts["start"]) if ids is None else []
        if ids is None and not (forced and self._encode):
            raise Error(f"the input {self.prefix}input_ids is missing")
        ids = np.full((len(cache.sources), 1), forced.pop(0)) if forced else ids
        ids = _matrix(ids, f"{self.prefix}input_ids")
        mask = np.ones_like(ids) if mask is None else mask
        mask = _matrix(mask, f"{self.prefix}attention_mask")
        self._checked(ids, mask, counted(mask), 0)
        if cache.length >= ids.shape[1]:
            raise Error(
                "the prompt must begin with all that the cache holds, and go on"
            )
        yield ids
        is_open, made = np.ones(len(ids), bool), 0
        while made < choose.options["max_new_tokens"] and is_open.any():
            new = slice(cache.length, None)
            logits = self.step(ids[:, new], cache, mask, counted(mask)[:, new], 1)[:, 0]
            if forced:
                token = forced.pop(0)
                chosen = (
                    logits.argmax(-1) if token is None else np.full(len(ids), token)
                )
            else:
                chosen = np.where(is_open, choose(logits, ids, made), choose.pad)
                is_open, made = is_open & ~np.isin(chosen, choose.ends), made + 1
            ids = np.concatenate([ids, chosen[:, None]], 1)
            mask = np.concatenate([mask, np.ones_like(mask[:, :1])], 1)
            yield ids
