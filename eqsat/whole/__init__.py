"""Whole models of `transformers` and `sentence-transformers`, compiled for every size."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eqsat.errors import Error
from eqsat.loader.programs import Model
from eqsat.shipping import Shipped

if TYPE_CHECKING:
    from eqsat.precision.budget import Budget
    from eqsat.whole.building import Build


def _is_a(model: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(
        model, getattr(sys.modules[module], name)
    )


def _is_for_sentences(model: Any) -> bool:
    return _is_a(model, "sentence_transformers", "SentenceTransformer")


def is_whole(model: Any) -> bool:
    """Whether it says enough of its inputs to be compiled with no example."""
    if isinstance(model, Shipped):
        raise Error(f"this {type(model).__name__} is compiled already")
    is_pretrained = _is_a(model, "transformers.modeling_utils", "PreTrainedModel")
    return is_pretrained or _is_for_sentences(model)


def compiled(model: Any, build: Build, budget: Budget | None) -> Any:
    """A stand-in for the model."""
    from eqsat.whole import building, copies, encoders, languages, standins

    if _is_for_sentences(model):
        from eqsat.whole import sentences

        return sentences.compiled(copies.in_f32(model), build, budget)
    model = copies.in_f32(model)
    if model.can_generate():
        return standins.stand_in(model, languages.programs(model, build, budget))
    main = encoders.program(model, build, budget)
    whole = building.joined(model, {"main": main}, origin=standins.origin_of(model))
    return standins.stand_in(model, whole)


def restored(model: Model, folder: Path) -> Any:
    """The stand-in for a shipped model, given the folder with its library's files."""
    from eqsat.whole import standins

    if model.manifest["origin"]["library"] == "transformers":
        return standins.restored(model, folder)
    from eqsat.whole import sentences

    return sentences.restored(model, folder)
