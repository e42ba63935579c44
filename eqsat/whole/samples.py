"""The user's samples for a whole model, as named tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from eqsat.errors import Error
from eqsat.precision.budget import Sample
from eqsat.whole.building import Tensors

#: A longer text is cut, since each sample runs many times.
_MOST_TOKENS = 512


def _tokenizer(model: Any, context: int | None) -> Callable[[Any], Any]:
    name, config = type(model).__name__, model.config
    try:
        if not config.name_or_path:
            raise OSError
        tokenizer = transformers.AutoTokenizer.from_pretrained(config.name_or_path)
    except (OSError, ValueError):
        raise Error(
            f"no tokenizer was found for {name}, so give samples as token ids"
        ) from None
    most = min(context or _MOST_TOKENS, _MOST_TOKENS, tokenizer.model_max_length)
    return lambda text: tokenizer(
        text, truncation=True, max_length=most, return_tensors="pt"
    )


def _named(
    sample: Sample, names: Sequence[str], tokenize: Callable[[str], Any]
) -> Tensors:
    """With a batch, a mask, and token types where those are among the names."""
    args, given = [*sample.args], sample.kwargs
    if len(args) == 1 and isinstance(args[0], str):
        args, given = [], tokenize(args[0])
    elif args and all(isinstance(x, int) for x in args):  # a list of token ids
        args = [args]
    given = dict(zip(names, args, strict=False)) | dict(given)
    found = {n: torch.as_tensor(given[n]) for n in names if n in given}
    if names[0] not in found:
        raise ValueError(f"it has no {names[0]}")
    found = {
        n: x.float() if x.is_floating_point() else x.long() for n, x in found.items()
    }
    found = {n: x[None] if x.dim() == 1 else x for n, x in found.items()}
    for name, value in (("attention_mask", 1), ("token_type_ids", 0)):
        if name in names:
            found.setdefault(name, torch.full_like(found[names[0]], value))
    if not found[names[0]].numel():
        raise ValueError("it is empty")
    return found


def samples_of(
    model: Any,
    samples: Sequence[Sample],
    names: Sequence[str],
    context: int | None,
    tokenize: Callable[[str], Any] | None = None,
) -> list[Tensors]:
    found, own = [], functools.cache(lambda: tokenize or _tokenizer(model, context))
    for number, sample in enumerate(samples):
        try:
            found.append(_named(sample, names, lambda text: own()(text)))
        except (ValueError, TypeError, RuntimeError) as error:
            raise Error(f"samples[{number}] does not fit: {str(error)[:200]}") from None
    return found
