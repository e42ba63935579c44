"""A `SentenceTransformer`, whose first module's model becomes a stand-in."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sentence_transformers
import torch
import transformers
from safetensors.torch import save_file

from eqsat import files, shipping
from eqsat.errors import Error
from eqsat.loader.programs import Model
from eqsat.precision.budget import Budget
from eqsat.whole import encoders
from eqsat.whole.building import Build, Tensors, joined, traced, trying, with_samples
from eqsat.whole.copies import recast
from eqsat.whole.samples import samples_of
from eqsat.whole.standins import OnCpu, StandIn, one_thread, stand_in

_RESULTS = "sentence_embedding", "token_embeddings"


def _inner(model: Any) -> Any:
    found = getattr(model[0], "auto_model", None)
    if not isinstance(found, transformers.PreTrainedModel):
        raise Error(
            "compile takes a SentenceTransformer whose first module is a Transformer in"
            f" PyTorch, and not a {type(model[0]).__name__}"
        )
    return found


class _Inner(StandIn):
    """It gives the tokens' embeddings, which the later modules pool as they did."""

    def _forward(self, named: dict[str, Any]) -> Any:
        main = self._compiled.programs["main"]
        _, states = main(**{n: x for n, x in named.items() if n in main.inputs})
        return transformers.modeling_outputs.BaseModelOutput(torch.from_numpy(states))

    def save_pretrained(self, folder: str, **_: Any) -> None:
        self.config.save_pretrained(folder)
        save_file({}, Path(folder, "model.safetensors"), {"format": "pt"})


class _Sentences(OnCpu):
    def encode(self, *args: Any, **kwargs: Any) -> Any:
        with one_thread():
            return super().encode(*args, **kwargs)  # type: ignore[misc]

    def save(self, path: files.PathLike) -> None:
        own: Any = super(shipping.Shipped, self)
        shipping.save(
            self._compiled, path, lambda to: own.save(str(to), create_model_card=False)
        )

    def save_pretrained(self, *_: Any, **__: Any) -> None:
        raise Error(
            "a compiled model has no weights of PyTorch's; `save` writes its folder"
        )


def _stand_in(model: Any, programs: Model) -> Any:
    inner = _inner(model)
    found = copy.deepcopy(model, {id(inner): stand_in(inner, programs, _Inner)})
    recast(found, _Sentences)
    found._compiled = programs
    return found


def compiled(model: Any, build: Build, budget: Budget | None) -> Any:
    inner = _inner(model)
    prepare = getattr(model, "preprocess", None) or model.tokenize
    with trying(model):
        names = [
            name for name, x in prepare(["a", "a b"]).items() if torch.is_tensor(x)
        ]
        trials = encoders.texts(inner, names)
    if "input_ids" not in names or {*names} - {*trials[0]}:
        raise Error(
            f"compile cannot make up {', '.join(names)} for a SentenceTransformer"
        )

    def call(inputs: Tensors) -> Any:
        first, *others = model.children()
        features = first({**inputs})
        states = features["token_embeddings"]
        for module in others:
            features = module(features)
        return dict(zip(_RESULTS, (features[_RESULTS[0]], states), strict=True))

    names = [*trials[0]]
    if budget:
        given = samples_of(model, budget.samples, names, None, lambda x: prepare([x]))
        budget = with_samples(budget, given)
    main = build(traced(model, call, trials, dict.fromkeys(names, (0, 1))), budget)
    encoders.complete(main, names)
    origin = {"library": "sentence-transformers"}
    return _stand_in(model, joined(model, {"main": main}, origin=origin))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The folder has none of the weights that `transformers` looks for, and it would say so."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


def restored(programs: Model, folder: Path) -> Any:
    with _quietly(), torch.random.fork_rng([]):
        model = sentence_transformers.SentenceTransformer(
            str(folder), device="cpu", local_files_only=True
        )
    return _stand_in(model, programs)
