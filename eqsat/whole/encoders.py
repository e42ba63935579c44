"""A `transformers` model that takes one text, image or sound for each row, as a program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from eqsat.errors import Error
from eqsat.loader.programs import Model
from eqsat.precision.budget import Budget
from eqsat.whole.building import Build, Tensors, differ, traced, trying, with_samples
from eqsat.whole.samples import samples_of

#: The rows and the tokens of the example, and then of the other inputs that are checked.
_TEXTS = (3, 21), (1, 1), (1, 7), (2, 1), (4, 47)
#: What a text's other inputs hold where they are not given.
_DEFAULTS = {"attention_mask": 1, "token_type_ids": 0}
_SAMPLES_A_TOKEN, _PIXELS = 640, 224


def parameters_of(model: Any) -> list[str]:
    found = inspect.signature(model.forward).parameters.values()
    return [p.name for p in found if p.kind is p.POSITIONAL_OR_KEYWORD]


def context_of(config: Any) -> int | None:
    """The most tokens that a decoder or a text's encoder was made for."""
    names = "max_target_positions", "max_position_embeddings"
    found = (getattr(config, name, None) for name in names)
    return next((n for n in found if isinstance(n, int) and n > 0), None)


def vocabulary_of(model: Any) -> int:
    return int(model.get_input_embeddings().weight.shape[0])


def tokens(model: Any, rows: int, count: int) -> torch.Tensor:
    """Any but the special ones, by which some models find their way."""
    config, size = model.config.get_text_config(), vocabulary_of(model)
    named = (getattr(config, f"{kind}_token_id", None) for kind in ("pad", "eos"))
    special = [
        n for x in named for n in (x if isinstance(x, list) else [x]) if n is not None
    ]
    usual = torch.arange(size)[~torch.isin(torch.arange(size), torch.tensor(special))]
    random = torch.Generator().manual_seed(rows * count)
    return usual[torch.randint(len(usual), (rows, count), generator=random)]


def padded(rows: int, count: int) -> torch.Tensor:
    """A mask in which each row is shorter than the last."""
    lengths = (count - torch.arange(rows) * (count // 5 + 1)).clamp(1)
    return (torch.arange(count) < lengths[:, None]).long()


def texts(model: Any, names: Sequence[str]) -> list[Tensors]:
    """Token ids, with those of a mask and of token types that are among the names."""
    most, found = context_of(model.config) or 1 << 20, []
    for rows, count in _TEXTS:
        count = min(count, max(most - 4, 1))
        own = {
            "input_ids": tokens(model, rows, count),
            "attention_mask": padded(rows, count),
        }
        kinds = min(getattr(model.config, "type_vocab_size", 1) or 1, 2)
        own["token_type_ids"] = own["input_ids"] % kinds
        found.append({name: x for name, x in own.items() if name in names})
    return found


def _pair(size: Any) -> Sequence[int]:
    return (size, size) if isinstance(size, int) else size


def _signals(model: Any, name: str) -> tuple[list[Tensors], list[int]]:
    """Images or sounds, and the axes whose sizes are open."""
    config, sizes = model.config, [(3, 0), (1, 0), (2, 1)]

    def shape(more: int) -> Sequence[int]:
        if name == "pixel_values":
            size = getattr(config, "image_size", None) if is_fixed else None
            return (
                config.num_channels,
                *_pair(size or (_PIXELS + 32 * more, _PIXELS + 32)),
            )
        if name == "input_features":  # two convolutions halve the frames
            return config.num_mel_bins, 2 * config.max_source_positions
        return (_SAMPLES_A_TOKEN * (12 + 5 * more),)

    if name not in ("pixel_values", "input_features", "input_values"):
        raise Error(
            f"compile cannot make up {name} for {type(model).__name__}; pass an example"
        )
    is_fixed = name == "input_features" or bool(getattr(config, "image_size", None))
    random = torch.Generator().manual_seed(0)
    found = [
        {name: torch.randn(n, *shape(more), generator=random)} for n, more in sizes
    ]
    rank = found[0][name].dim()
    return found, [0] if is_fixed else [0, *range(2 if rank > 2 else 1, rank)]


def inputs_for(model: Any) -> tuple[list[Tensors], list[int], list[str]]:
    """Trials, the open axes of each input, and the names of the inputs that have no effect."""
    names, main = parameters_of(model), model.main_input_name
    if main != "input_ids":
        trials, axes = _signals(model, main)
        return trials, axes, _ignored(model, trials[1], main, names)
    trials = texts(model, names)
    if "token_type_ids" in names:  # to some models, no types are not types of 0
        ids = trials[0]["input_ids"]
        zeros = model(input_ids=ids, token_type_ids=torch.zeros_like(ids))[0]
        if differ(zeros, model(input_ids=ids)[0], 0):
            trials = texts(model, [name for name in names if name != "token_type_ids"])
    return trials, [0, 1], []


def _ignored(model: Any, inputs: Tensors, main: str, names: Sequence[str]) -> list[str]:
    if "attention_mask" not in names:
        return []
    mask = torch.arange(count := inputs[main].shape[-1])[None] < count // 2
    found = model(**inputs, attention_mask=mask.long())[0]
    return [] if differ(found, model(**inputs)[0], 0) else ["attention_mask"]


def program(
    model: Any,
    build: Build,
    budget: Budget | None,
    results: Callable[[Any], Any] = lambda output: output,
) -> Model:
    with trying(model):
        trials, axes, ignored = inputs_for(model)
    names = parameters_of(model)
    flags = {"return_dict": True} | (
        {"use_cache": False} if "use_cache" in names else {}
    )

    def call(inputs: Tensors) -> Any:
        return results(model(**inputs, **flags))

    if budget:
        context = context_of(model.config)
        given = samples_of(model, budget.samples, [*trials[0]], context)
        budget = with_samples(budget, given)
    found = build(traced(model, call, trials, dict.fromkeys(trials[0], axes)), budget)
    complete(found, names, ignored)
    return found


def complete(model: Model, order: Sequence[str], ignored: Sequence[str] = ()) -> None:
    """Let a program be called as its model is."""
    signature = model.programs["main"].signature
    signature |= {"positional": [*order], "ignored": [*ignored]}
    for port in signature["inputs"][1:]:
        if port["name"] in _DEFAULTS:
            port["default"] = _DEFAULTS[port["name"]]
