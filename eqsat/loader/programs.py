"""Compiled functions whose inputs and results have names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eqsat.errors import Error
from eqsat.loader.running import Array

#: A part of a manifest.
Json = dict[str, Any]


class Results(dict[Any, Any]):
    """A model's results, by name, by attribute or by position."""

    def __getitem__(self, key: str | int) -> Any:
        if isinstance(key, int) and key not in self:
            return [*self.values()][key]
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no result {name!r}; see {', '.join(self)}")
        return self[name]


def _dtype(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        import ml_dtypes  # noqa: F401  It gives NumPy these names.
    return np.dtype(name)


def array_for(given: Any, name: str, dtype: np.dtype[Any]) -> Array:
    """An array, a list or a tensor in this type, if that keeps its kind and its integers."""
    try:
        x = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{name} is no array of numbers: {str(error)[:100]}") from None
    if x.dtype == dtype:
        return x
    is_whole = dtype.kind in "biu"
    if x.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            found = x.astype(dtype)
        if np.array_equal(found, x) if is_whole else x.dtype.kind == "f":
            return found
    raise Error(f"{name} holds {x.dtype}, but was compiled for {dtype}")


def typed(results: Sequence[Array], dtypes: Sequence[np.dtype[Any]]) -> list[Array]:
    """A back end's integers have no sign, and its scalars no width."""
    return [
        x.astype(dtype, copy=False) if x.dtype.kind in "iu" or not x.ndim else x
        for x, dtype in zip(results, dtypes, strict=True)
    ]


def _leaves(name: str, item: Any, known: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """The tensors within an argument, under names such as `extras['shift'][0]`."""
    inside = [key for key in known if key.startswith((f"{name}[", f"{name}."))]
    if inside and isinstance(item, Mapping):
        parts = {f"{name}[{key!r}]": x for key, x in item.items()}
    elif inside and hasattr(item, "_asdict"):
        parts = {f"{name}.{key}": x for key, x in item._asdict().items()}
    elif inside and isinstance(item, list | tuple):
        parts = {f"{name}[{i}]": x for i, x in enumerate(item)}
    else:
        yield name, item
        return
    for key, part in parts.items():
        yield from _leaves(key, part, inside)


def built(
    structure: Json,
    results: Sequence[Any],
    named: Callable[[Json, dict[str, Any]], Any] = lambda _, parts: Results(parts),
) -> Any:
    """Results in the tuples and dicts that the model gave them in."""
    if "result" in structure:
        found = results[structure["result"]]
        return found.item() if structure.get("number") else found
    if "dict" in structure:
        parts = {key: built(x, results, named) for key, x in structure["dict"]}
        return named(structure, parts)
    for kind in (tuple, list):
        if kind.__name__ in structure:
            return kind(built(x, results, named) for x in structure[kind.__name__])
    return structure["value"]


class Program:
    def __init__(
        self, signature: Json, run: Callable[[Sequence[Array]], list[Array]]
    ) -> None:
        """`signature` is the program's entry in a manifest."""
        self.signature, self.run = signature, run
        self.inputs: dict[str, Json] = {x["name"]: x for x in signature["inputs"]}
        self._types = {name: _dtype(x["dtype"]) for name, x in self.inputs.items()}
        self._results = [_dtype(x["dtype"]) for x in signature["results"]]

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        order, fixed = self.signature["positional"], self.signature["fixed"]
        if len(args) > len(order):
            raise Error(f"it takes {len(order)} inputs by position, not {len(args)}")
        named, known = dict(zip(order, args, strict=False)), [*self.inputs, *fixed]
        if twice := named.keys() & kwargs.keys():
            raise Error(f"{min(twice)} is given twice")
        given = {}
        for argument in (named | dict(kwargs)).items():
            for name, item in _leaves(*argument, known):
                if name in fixed:
                    if type(item) is not type(fixed[name]) or item != fixed[name]:
                        was = f"{name} was compiled as {fixed[name]!r}"
                        raise Error(f"{was}, but is {item!r:.80}")
                elif name in self.inputs:
                    given[name] = item
                elif item is not None and name not in self.signature.get("ignored", ()):
                    listed = ", ".join(self.inputs) or "none"
                    raise Error(f"there is no input {name!r}; the model has {listed}")
        return given

    def _checked(self, name: str, item: Any) -> Array:
        x, shape = array_for(item, name, self._types[name]), self.inputs[name]["shape"]
        pairs = zip(shape, x.shape, strict=False)
        if len(shape) != x.ndim or any(n not in (None, m) for n, m in pairs):
            text = ", ".join("any" if n is None else str(n) for n in shape)
            raise Error(
                f"{name} has shape {list(x.shape)}, but was compiled for [{text}]"
            )
        return x

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Array]:
        """An input with a `default` may be left out, and is then as large as the first."""
        given, arrays = self._bound(args, kwargs), list[Array]()
        for name, port in self.inputs.items():
            if given.get(name) is not None:
                arrays.append(self._checked(name, given[name]))
            elif "default" in port:
                shape = arrays[0].shape
                arrays.append(np.full(shape, port["default"], self._types[name]))
            else:
                raise Error(f"the input {name} is missing")
        return typed(self.run(arrays), self._results)


class Model:
    """Call it with the names that its `inputs` have."""

    def __init__(self, manifest: Json, programs: Mapping[str, Program]) -> None:
        self.manifest, self.programs = manifest, programs

    @property
    def inputs(self) -> list[str]:
        return [*self.programs["main"].inputs]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        main = self.programs["main"]
        return built(main.signature["structure"], main(*args, **kwargs))

    def __deepcopy__(self, _: Any) -> Model:
        """It never changes."""
        return self

    def __repr__(self) -> str:
        return f"<{self.manifest['name']}({', '.join(self.inputs)}), compiled by eqsat>"
