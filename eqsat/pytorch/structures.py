"""The tuples and dicts around a model's results, as a manifest says them."""

from __future__ import annotations

import dataclasses
import importlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from eqsat.formats.torch.tensors import as_array, as_tensor, require_dense
from eqsat.loader.programs import Json, Program, Results, built

_PLAIN = (type(None), bool, int, float, str)


def is_plain(item: Any) -> bool:
    """Whether JSON holds it as it is."""
    return type(item) in _PLAIN


def described(result: Any, leaves: Sequence[Any]) -> tuple[Json, list[str]]:
    """Its structure, and a name for each of the computed values that are within it."""
    places = {id(leaf): i for i, leaf in enumerate(leaves)}
    names: dict[int, str] = {}

    def visit(item: Any, name: str, around: tuple[int, ...]) -> Json:
        if (i := places.get(id(item))) is not None:
            names.setdefault(i, name or "output")
            return {"result": i} | ({} if torch.is_tensor(item) else {"number": True})
        if is_plain(item) or callable(item) or id(item) in around:
            return {"value": item if is_plain(item) else None}
        around, kind = (*around, id(item)), type(item)
        if isinstance(item, list | tuple) and not hasattr(item, "_asdict"):
            each = (
                visit(x, f"{name or 'output'}[{i}]", around) for i, x in enumerate(item)
            )
            return {"list" if isinstance(item, list) else "tuple": [*each]}
        parts = [
            [key, visit(x, f"{name}.{key}" if name else str(key), around)]
            for key, x in _parts(item).items()
            if is_plain(key)
        ]
        return {"dict": parts, "class": f"{kind.__module__}:{kind.__qualname__}"}

    structure = visit(result, "", ())
    return structure, [names.get(i, f"output{i}") for i in range(len(leaves))]


def _parts(item: Any) -> Mapping[Any, Any]:
    if isinstance(item, Mapping):
        return item
    if dataclasses.is_dataclass(item):
        return {f.name: getattr(item, f.name) for f in dataclasses.fields(item)}
    return item._asdict() if hasattr(item, "_asdict") else getattr(item, "__dict__", {})


def class_named(path: str) -> Any:
    """One of `transformers` or of a module that is imported already; otherwise None."""
    module, _, name = path.partition(":")
    try:
        is_safe = module.partition(".")[0] == "transformers"
        found = importlib.import_module(module) if is_safe else sys.modules[module]
        for part in name.split("."):
            found = getattr(found, part)
    except (ImportError, KeyError, AttributeError):
        return None
    return found if isinstance(found, type) else None


def _instance(structure: Json, parts: dict[str, Any]) -> Any:
    kind = class_named(structure["class"])
    if kind is dict:
        return parts
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_asdict"):
        try:
            return kind(**parts)
        except TypeError:  # the class has changed since
            pass
    return Results(parts)


def called(program: Program, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The results in their own classes. They are tensors unless all inputs were arrays."""
    kinds = set[bool]()

    def as_given(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: as_given(x) for key, x in item.items()}
        if isinstance(item, tuple | list):
            make = getattr(item, "_make", type(item))
            return make(map(as_given, item))
        if isinstance(item, np.ndarray | torch.Tensor):
            kinds.add(torch.is_tensor(item))
        return (
            as_array(require_dense(item, "an input")) if torch.is_tensor(item) else item
        )

    found = program(*as_given([*args]), **as_given(kwargs))
    results = found if kinds == {False} else [*map(as_tensor, found)]
    return built(program.signature["structure"], results, _instance)
