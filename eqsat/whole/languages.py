"""A model that generates, as its programs: a step, and an encoder's two if it has one."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from eqsat.errors import Error
from eqsat.loader.caches import Cache
from eqsat.loader.choosing import OPTIONS
from eqsat.loader.generating import LanguageModel, counted
from eqsat.loader.programs import Json, Model, Results
from eqsat.precision.budget import Budget
from eqsat.whole import encoders
from eqsat.whole.building import (
    DIFFERENT,
    Build,
    Tensors,
    differ,
    joined,
    trying,
    with_samples,
)
from eqsat.whole.decoders import Decoder
from eqsat.whole.samples import samples_of
from eqsat.whole.standins import origin_of

#: The tokens of the text that the whole is checked on, and where that is cut into steps.
_LENGTH, _CUTS = 12, (5, 6, 7, 11)
#: With narrow formats no budget holds for a single logit, but this error is a wrong program's.
_OUTRIGHT = 0.5
#: A sample that has no text for the decoder gets so many of the model's own tokens.
_ANSWER = 24
#: The shares of a budget that the encoder tries in turn. How far its error travels is not known.
_ENCODER_SHARES = 0.7, 0.25, 0
_log = logging.getLogger(__name__)


def _facts(model: Any, decoder: Decoder) -> Json:
    """What the loader's own `generate` goes by."""
    settings = model.generation_config
    options = {n: x for n in OPTIONS if (x := getattr(settings, n, None)) is not None}
    start = []
    if decoder.prefix:
        first = settings.decoder_start_token_id
        forced = getattr(settings, "forced_decoder_ids", None) or ()
        start = [settings.bos_token_id if first is None else first]
        start += [token for _, token in sorted(forced, key=lambda pair: pair[0])]
        for name in ("forced_bos_token_id", "no_timestamps_token_id"):
            token = getattr(settings, name, None)
            start += [] if token is None or token in start[1:] else [token]
    return {
        "vocabulary": decoder.vocabulary,
        "context": decoder.context,
        "positions": decoder.positions,
        "start": [] if start == [None] else start,
        "options": options,
    }


class _Whole:
    def __init__(self, model: Any, build: Build) -> None:
        self._model, self._build = model, build
        self._encoder = model.get_encoder() if model.config.is_encoder_decoder else None
        self._example: Tensors = {}
        with trying(model):
            if self._encoder:
                self._example = encoders.inputs_for(self._encoder)[0][-1]
            states = self._states(self._example)
            self._decoder = Decoder(model, states, "attention_mask" in self._example)
        self._parts: dict[str, Model] = {}

    def _states(self, inputs: Mapping[str, Any]) -> Any:
        own = {name: x for name, x in inputs.items() if name in self._example}
        return self._encoder(**own, return_dict=True)[0] if self._encoder else None

    def _joined(self) -> LanguageModel:
        model, decoder = self._model, self._decoder
        slots = {"slots": decoder.layout.slots, "encoded slots": decoder.encoded.slots}
        order = [n for n in ("encode", "cross", "step") if n in self._parts]
        parts: dict[str, Model] = {name: self._parts[name] for name in order}
        found = joined(
            model,
            parts,
            generation=_facts(model, decoder),
            origin=origin_of(model) | slots,
        )
        assert isinstance(found, LanguageModel)
        return found

    def compiled(self, budget: Budget | None) -> LanguageModel:
        decoder = self._decoder
        if budget:
            budget = with_samples(budget, self._samples(budget))
        self._parts["step"] = self._build(
            decoder.step(), budget and self._for_step(budget)
        )
        names = ["logits", *(f"added{i}" for i in range(len(decoder.layout.shapes)))]
        results = self._parts["step"].programs["main"].signature["results"]
        for port, name in zip(results, names, strict=True):
            port["name"] = name
        if self._encoder:
            self._parts["cross"] = self._build(decoder.cross(), None)
            found = self._within(budget) if budget else self._with_encoder(None)
        else:
            found = self._joined()
        self._check(found, budget.samples[1].kwargs if budget else None)
        return found

    def _with_encoder(self, budget: Budget | None) -> LanguageModel:
        part = encoders.program(self._encoder, self._build, budget, lambda x: x[0])
        self._parts["encode"] = part
        return self._joined()

    def _within(self, budget: Budget) -> LanguageModel:
        """With an encoder that leaves the whole within the budget."""
        for share in _ENCODER_SHARES[-1:] if budget.metric else _ENCODER_SHARES:
            part = (
                budget._replace(max_error=share * budget.max_error) if share else None
            )
            found = self._with_encoder(part)
            if (error := self._error(found, budget)) <= budget.max_error or not share:
                break
        found.manifest["compiled"]["error"] = error
        return found

    def _samples(self, budget: Budget) -> list[Tensors]:
        prefix = self._decoder.prefix
        names = [*self._example, f"{prefix}input_ids", f"{prefix}attention_mask"]
        found = samples_of(self._model, budget.samples, names, self._decoder.context)
        with trying(self._model):
            for each in found:
                if (ids := f"{prefix}input_ids") not in each:
                    each[ids] = self._answer(each)
                each.setdefault(f"{prefix}attention_mask", torch.ones_like(each[ids]))
        return found

    def _answer(self, inputs: Tensors) -> torch.Tensor:
        states, mask = self._states(inputs), inputs.get("attention_mask")
        start = _facts(self._model, self._decoder)["start"] or [0]
        ids = torch.full((len(states), 1), start[0])
        for i in range(1, min(_ANSWER, self._decoder.context or _ANSWER)):
            logits = self._decoder.own(ids, states=states, attention_mask=mask).logits
            token = logits[:, -1:].argmax(-1)
            is_forced = i < len(start) and start[i] is not None
            ids = torch.cat([ids, token.fill_(start[i]) if is_forced else token], 1)
        return ids

    def _for_step(self, budget: Budget) -> Budget:
        prefix, metric = self._decoder.prefix, budget.metric
        with trying(self._model):
            samples = [
                self._decoder.sample(
                    x[f"{prefix}input_ids"],
                    x[f"{prefix}attention_mask"],
                    self._states(x),
                    x.get("attention_mask"),
                )
                for _, x in budget.samples
            ]

        def on_logits(got: Any, want: Any) -> float:
            assert metric
            return metric(Results(logits=got[0]), Results(logits=want[0]))

        share = _ENCODER_SHARES[0] if self._encoder and not metric else 1
        return with_samples(
            Budget(budget.max_error * share, [], metric and on_logits), samples
        )

    def _error(self, found: LanguageModel, budget: Budget) -> float:
        """Of the whole, on the samples that chose nothing."""
        with trying(self._model):
            pairs = [
                (torch.from_numpy(found(**x).logits), self._model(**x).logits)
                for _, x in budget.samples[1::2]
            ]
        if metric := budget.metric:
            return float(
                np.mean([metric(*(Results(logits=x) for x in pair)) for pair in pairs])
            )
        got, want = (
            torch.cat([(x - x.mean(-1, keepdim=True)).flatten() for x in side])
            for side in zip(*pairs, strict=True)
        )
        return math.sqrt((got - want).square().mean()) / float(want.std())

    def _check(self, found: LanguageModel, sample: Mapping[str, Any] | None) -> None:
        """Step by step, it must give what the model does for the whole text at once.

        The text is made up, or for narrow formats the start of a sample.
        """
        _log.info("checking the steps against the whole model")
        decoder, cache, example = self._decoder, Cache(), self._example
        rows = len(next(iter(example.values()))) if example else 2
        length = min(_LENGTH, decoder.context or _LENGTH)
        ids, mask = decoder.tokens(rows, length), encoders.padded(rows, length).flip(1)
        positions = torch.from_numpy(counted(mask.numpy()))
        if sample:
            text = sample[f"{decoder.prefix}input_ids"][0]
            text = text[sample[f"{decoder.prefix}attention_mask"][0] == 1]
            ids = text[positions % len(text)]
            example = {n: sample[n][[0] * rows] for n in example if n in sample}
        given = {"input_ids": ids, "attention_mask": mask}
        given |= {"position_ids": positions} if decoder.positions else {}
        named = {decoder.prefix + name: x for name, x in given.items()}
        with trying(self._model):
            wanted = self._model(**example, **named, return_dict=True).logits
        if example:
            found.attend_to(
                found.encoded(**example), example.get("attention_mask"), cache
            )
        cuts = [0, *(cut for cut in _CUTS if cut < length), length]
        steps = [
            found.step(ids[:, a:b], cache, mask[:, :b], positions[:, a:b])
            for a, b in itertools.pairwise(cuts)
        ]
        logits = torch.from_numpy(np.concatenate(steps, 1))
        limit = _OUTRIGHT if sample else DIFFERENT
        if differ(logits[mask == 1], wanted[mask == 1], limit):
            raise Error(
                f"{type(self._model).__name__} gives other results step by step than for a"
                " whole text, so compile can take it only with an example, for one call"
            )


def programs(model: Any, build: Build, budget: Budget | None) -> LanguageModel:
    return _Whole(model, build).compiled(budget)
