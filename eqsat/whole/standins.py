"""What takes the place of a `transformers` model: its class and settings, without weights."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers import modeling_outputs as outputs

from eqsat import files, shipping
from eqsat.errors import Error
from eqsat.formats.torch.tensors import as_array, as_tensor, require_dense
from eqsat.loader.caches import Cache
from eqsat.loader.generating import LanguageModel
from eqsat.loader.programs import Json, Model, Program
from eqsat.pytorch.structures import called, class_named
from eqsat.whole.caches import adopted, new_cache
from eqsat.whole.copies import hollow, recast
from eqsat.whole.decoders import cache_name

#: Keywords that change nothing where they are off, and those that never do.
_FLAGS = "output_attentions", "output_hidden_states", "output_router_logits", "interpolate_pos_encoding"  # fmt: skip
_IDLE = "cache_position", "num_items_in_batch"


class OnCpu(shipping.Shipped):
    """A module whose weights are within its programs."""

    device = torch.device("cpu")
    dtype = torch.float32

    def _apply(self, change: Callable[[Any], Any], recurse: bool = True) -> Any:
        """`to`, `half` and the like end here."""
        found = change(torch.zeros(1))
        if not found.is_cpu or found.dtype is not torch.float32:
            raise Error(
                "a compiled model takes and gives f32 on the CPU, and cannot become"
                f" {found.dtype} on {found.device}"
            )
        return self


def _arrays(named: dict[str, Any]) -> dict[str, Any]:
    return {
        name: as_array(require_dense(x, name)) if torch.is_tensor(x) else x
        for name, x in named.items()
    }


def _inputs(named: dict[str, Any], program: Program | None = None) -> dict[str, Any]:
    """Less the keywords that ask for nothing."""
    for name in _FLAGS:
        if named.pop(name, None):
            raise Error(
                f"a compiled model cannot do {name}; use the model itself for that"
            )
    mask = named.get("attention_mask")
    if program and mask is not None and "attention_mask" not in program.inputs:
        named["attention_mask"] = None if np.all(np.asarray(mask)) else mask
    return {name: x for name, x in named.items() if x is not None and name not in _IDLE}


class StandIn(OnCpu):
    """For a model that is one program."""

    config: Any
    _order: list[str]  #: the names of the parameters of the model's own `forward`

    def _named(self, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) > len(self._order) or kwargs.keys() & self._order[: len(args)]:
            raise Error(
                f"{type(self).__name__} is given an argument too many, or twice"
            )
        return dict(zip(self._order, args, strict=False)) | kwargs

    def _given(self, output: Any, as_dict: bool | None) -> Any:
        as_dict = (
            getattr(self.config, "return_dict", True) if as_dict is None else as_dict
        )
        return output if as_dict else tuple(output.values())

    def _forward(self, named: dict[str, Any]) -> Any:
        as_dict, main = named.pop("return_dict", None), self._compiled.programs["main"]
        named.pop("use_cache", None)
        return self._given(called(main, (), _inputs(named, main)), as_dict)

    def save(self, path: files.PathLike) -> None:
        shipping.save(self._compiled, path, self._save_settings)

    def _save_settings(self, folder: Path) -> None:
        self.config.save_pretrained(folder)
        if settings := getattr(self, "generation_config", None):
            settings.to_json_file(folder / "generation_config.json")

    def save_pretrained(self, *_: Any, **__: Any) -> None:
        raise Error(
            "a compiled model has no weights of PyTorch's; `save` writes its folder"
        )


class _Encoder(torch.nn.Module):
    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self._model, self.main_input_name = model, model.inputs[0]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("return_dict", None)
        given = _arrays(_inputs(kwargs, self._model.programs["encode"]))
        states = self._model.encoded(*args, **given)
        return outputs.BaseModelOutput(last_hidden_state=as_tensor(states))


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """PyTorch's idle threads would spin on the cores that the program needs."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)


class Generating(StandIn):
    """`generate` is that of `transformers`, and so has its every way of decoding."""

    _compiled: LanguageModel

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        kwargs["cache_implementation"] = None  # the program has its own
        for name in ("cache", "past_key_values"):
            if kwargs.get(name) is not None:
                adopted(kwargs[name], self._compiled)
        with one_thread():
            return super().generate(*args, **kwargs)  # type: ignore[misc]

    def get_encoder(self, *_: Any, **__: Any) -> Any:
        return _Encoder(self._compiled) if self._compiled.prefix else self

    def _states(self, named: dict[str, Any], state: Cache) -> Any:
        """The encoder's, which are put into a cache that lacks them. It takes the inputs."""
        model, found = self._compiled, named.pop("encoder_outputs", None)
        own = {
            n: named.pop(n) for n in (model.inputs[0], "attention_mask") if n in named
        }
        states = (self.get_encoder()(**own) if found is None else found)[0]
        if not (state.encoded and state.length):
            mask = _arrays(own).get("attention_mask")
            model.attend_to(as_array(states.float()), mask, state)
        return states

    def _forward(self, named: dict[str, Any]) -> Any:
        model, name = self._compiled, cache_name(self._order)
        named, prefix = _inputs(named), model.prefix
        caches = [named.pop(n) for n in ("cache", "past_key_values") if n in named]
        as_dict, labels = named.pop("return_dict", None), named.pop("labels", None)
        keeps = named.pop("use_cache", getattr(self.config, "use_cache", True))
        cache = caches[0] if caches else new_cache(model) if keeps else None
        state = Cache() if cache is None else adopted(cache, model)
        kept, results = named.pop("logits_to_keep", 0), {name: cache}
        own = "input_ids", "attention_mask", "position_ids"
        ids, mask, positions = _arrays(
            {n: named.pop(prefix + n, None) for n in own}
        ).values()
        if prefix:
            results["encoder_last_hidden_state"] = self._states(named, state)
            ids = self._shifted(labels) if ids is None and labels is not None else ids
        if named or ids is None:
            what = (
                f"there is no input {min(named)!r}"
                if named
                else f"{prefix}input_ids is missing"
            )
            raise Error(f"{what}; the compiled model has {', '.join(model.inputs)}")
        last = kept if isinstance(kept, int) else 0
        logits = torch.from_numpy(model.step(ids, state, mask, positions, last))
        results["logits"] = logits = logits if last is kept else logits[:, kept]
        if labels is not None:
            results["loss"] = self._loss(logits, labels)
        kind = outputs.Seq2SeqLMOutput if prefix else outputs.CausalLMOutputWithPast
        return self._given(kind(**results), as_dict)

    def _shifted(self, labels: torch.Tensor) -> Any:
        if own := getattr(self, "prepare_decoder_input_ids_from_labels", None):
            return own(labels=labels).numpy()
        ids = labels.roll(1, 1)
        ids[:, 0] = self.config.decoder_start_token_id
        return ids.masked_fill(ids == -100, self.config.pad_token_id).numpy()

    def _loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if not self._compiled.prefix:
            logits, labels = logits[:, :-1], labels[:, 1:]
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def stand_in(model: Any, compiled: Model, mixin: type[StandIn] | None = None) -> Any:
    found, signature = hollow(model), inspect.signature(type(model).forward)
    is_generating = isinstance(compiled, LanguageModel)

    def forward(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        return self._forward(self._named(args, kwargs))

    own = [*signature.parameters.values()]
    order = [p.name for p in own[1:] if p.kind is p.POSITIONAL_OR_KEYWORD]
    if is_generating and "logits_to_keep" not in signature.parameters:
        added = inspect.Parameter(
            "logits_to_keep", inspect.Parameter.KEYWORD_ONLY, default=0
        )
        own = sorted([*own, added], key=lambda p: p.kind)
    # `generate` and `pipeline` read from it what to pass.
    forward.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    mixin = mixin or (Generating if is_generating else StandIn)
    recast(found, mixin, forward=forward, _order=order)
    vars(found).pop("forward", None)
    found._compiled = compiled
    return found


def origin_of(model: Any) -> Json:
    """The classes that it may be made from again, its own first."""
    kinds = type(model).__mro__[
        : type(model).__mro__.index(transformers.PreTrainedModel)
    ]
    own = (k for k in kinds if issubclass(k, transformers.PreTrainedModel))
    usable = (k for k in own if getattr(k, "forward", None) is type(model).forward)
    classes = [f"{k.__module__}:{k.__qualname__}" for k in usable]
    return {"library": "transformers", "classes": classes}


def restored(compiled: Model, folder: Path) -> Any:
    classes = compiled.manifest["origin"]["classes"]
    if (kind := next(filter(None, map(class_named, classes)), None)) is None:
        raise Error(
            f"{folder.parent} needs the class {classes[0]}; import its module first"
        )
    config = kind.config_class.from_json_file(folder / "config.json")
    with torch.device("meta"):
        model = kind(config)
    if (settings := folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(
            settings.parent
        )
    return stand_in(model, compiled)
