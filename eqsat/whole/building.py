"""What a whole model needs of `compile`, and what its programs come to together."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import Dim

from eqsat.compare.arrays import error_between
from eqsat.errors import Error
from eqsat.formats.torch.tensors import as_array
from eqsat.loader.folders import model_of
from eqsat.loader.programs import Json, Model
from eqsat.precision.budget import Budget, Sample
from eqsat.pytorch.traced import Traced

Tensors = dict[str, torch.Tensor]
#: Results that differ by this much come of different models, and not of rounding.
DIFFERENT = 1e-3


#: Compiles one program, which the model that it gives has as `main`.
Build = Callable[[Traced, Budget | None], Model]


def with_samples(budget: Budget, samples: Iterable[Tensors]) -> Budget:
    return budget._replace(samples=[Sample((), each) for each in samples])


class _Named(torch.nn.Module):
    """A function of named tensors, which uses the weights of a model."""

    def __init__(self, model: torch.nn.Module, call: Callable[[Tensors], Any]) -> None:
        super().__init__()
        self.training, self.model, self._call = False, model, call

    def forward(self, **inputs: torch.Tensor) -> Any:
        return self._call(inputs)


def traced(
    model: torch.nn.Module,
    call: Callable[[Tensors], Any],
    trials: Sequence[Tensors],
    dynamic: Mapping[str, Sequence[int]],
    judged: int | None = None,
    usual: Sequence[Sequence[int]] = (),
) -> Traced:
    """On the first of the trials, with these axes open. The program is checked on all."""
    example, *others = trials
    named = type(type(model).__name__, (_Named,), {})(model, call)
    shapes = {name: dict.fromkeys(dynamic[name], Dim.AUTO) for name in example}
    arrays = [[as_array(each[name]) for name in example] for each in others]
    return Traced(named, (), example, shapes, arrays, judged, usual)


def differ(found: torch.Tensor, wanted: torch.Tensor, limit: float = DIFFERENT) -> bool:
    return not error_between([np.asarray(found)], [np.asarray(wanted)]) <= limit


@contextlib.contextmanager
def trying(model: torch.nn.Module) -> Iterator[None]:
    """Let a model run on made-up inputs."""
    try:
        with torch.no_grad():
            yield
    except Error:
        raise
    except Exception as error:
        raise Error(
            f"{type(model).__name__} fails on made-up inputs, so pass compile an example"
            f" of its own: {str(error)[:300] or type(error).__name__}"
        ) from error


def joined(model: torch.nn.Module, parts: Mapping[str, Model], **facts: Json) -> Model:
    """One model with the program of each part, under the part's name."""
    each = {name: part.manifest["compiled"] for name, part in parts.items()}
    *_, last = each.values()
    summaries = (f"{name}:\n{x['summary']}" for name, x in each.items())
    compiled = last | {
        "notes": [*dict.fromkeys(note for x in each.values() for note in x["notes"])],
        "summary": "\n".join(summaries) if len(each) > 1 else last["summary"],
    }
    first = next(iter(parts.values())).manifest
    manifest = first | {"name": type(model).__name__, "compiled": compiled, **facts}
    return model_of(manifest, {n: part.programs["main"] for n, part in parts.items()})
