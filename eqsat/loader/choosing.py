"""The next token of each row, from its logits."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from eqsat.errors import Error
from eqsat.loader.programs import Json
from eqsat.loader.running import Array

#: The options of `generate`, which mean what they do in `transformers`.
OPTIONS: Json = {
    "max_new_tokens": 20,
    "min_new_tokens": 0,
    "do_sample": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "eos_token_id": None,
    "pad_token_id": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "seed": None,
}
_COUNTS = "max_new_tokens", "min_new_tokens", "top_k", "no_repeat_ngram_size"
_FACTORS = "temperature", "top_p", "repetition_penalty"


class Chooser:
    def __init__(self, options: Json, vocabulary: int) -> None:
        self.options = options = OPTIONS | options
        for name in _COUNTS:
            if not (isinstance(n := options[name], numbers.Integral) and int(n) >= 0):
                raise Error(f"{name} must be a whole number from 0 up, but is {n!r}")
        for name in _FACTORS:
            if not (isinstance(n := options[name], numbers.Real) and float(n) > 0):
                raise Error(f"{name} must be a number above 0, but is {n!r}")
        self._vocabulary = vocabulary
        self.ends = self._tokens("eos_token_id")
        self.pad = [*self._tokens("pad_token_id"), *self.ends, 0][0]
        self._never = self._tokens("suppress_tokens")
        self._not_first = self._tokens("begin_suppress_tokens")
        try:
            self._random = np.random.default_rng(options["seed"])
        except (TypeError, ValueError):
            raise Error(f"{options['seed']!r} is no seed") from None

    def _tokens(self, name: str) -> list[int]:
        """One that the model can never give does no harm."""
        given = self.options[name]
        found: list[Any] = np.ravel([] if given is None else given).tolist()
        if not all(type(token) is int for token in found):
            raise Error(f"{name} must be a token id or a list of them, not {given!r}")
        return [token for token in found if 0 <= token < self._vocabulary]

    def __call__(self, logits: Array, tokens: Array, made: int) -> Array:
        """`tokens` has each row so far, of which the model has chosen `made`."""
        options = self.options
        for row, before in zip(logits, tokens, strict=True):
            if (penalty := options["repetition_penalty"]) != 1:
                seen = row[before]
                row[before] = np.where(seen < 0, seen * penalty, seen / penalty)
            if 0 < (size := options["no_repeat_ngram_size"]) <= len(before):
                grams = np.lib.stride_tricks.sliding_window_view(before, size)
                again = (grams[:, :-1] == before[len(before) - size + 1 :]).all(-1)
                row[grams[again, -1]] = -np.inf
        early = self.ends if made < options["min_new_tokens"] else []
        if banned := [*self._never, *([] if made else self._not_first), *early]:
            logits[:, banned] = -np.inf
        if options["do_sample"]:
            return np.array([*map(self._drawn, logits)], np.int64)
        return np.asarray(logits.argmax(-1), np.int64)

    def _drawn(self, logits: Array) -> int:
        count, share = self.options["top_k"], self.options["top_p"]
        least = (
            np.partition(logits, -count)[-count] if 0 < count < len(logits) else None
        )
        best = np.flatnonzero(logits > -np.inf if least is None else logits >= least)
        if share < 1:
            best = best[np.argsort(-logits[best], kind="stable")]
        if not (best.size and np.isfinite(top := logits[best].max())):
            raise Error("no token can be drawn, since the logits are not finite")
        scaled = (logits[best].astype(np.float64) - top) / self.options["temperature"]
        sums = np.cumsum(np.exp(scaled))
        sums = sums[: np.searchsorted(sums, share * sums[-1]) + 1]
        return int(best[np.searchsorted(sums, self._random.random() * sums[-1])])
