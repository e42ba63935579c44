"""The file that `--samples` names."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from eqsat import files
from eqsat.errors import Error
from eqsat.ir.types import Array
from eqsat.module import Module


def _lines(path: str) -> list[str]:
    try:
        text = files.read(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Error(f"{path}:{line}: this is no text in UTF-8") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


def _shapes(model: Any, function: str | None) -> dict[str, Sequence[object]]:
    """Of a module's inputs, under each name that they may have in the file."""
    if not isinstance(model, Module):
        return {}
    runtime = model._document.runtime
    named: dict[str, Sequence[object]] = dict(runtime.shapes()[0]) if runtime else {}
    shapes = (
        named.values()
        if runtime
        else (x.shape for x in model._runnable(function).arguments)
    )
    return {f"input{i}": shape for i, shape in enumerate(shapes)} | named


def _cut(x: Array, shape: Sequence[object] | None) -> list[Array]:
    """An array with one axis more than its input is a stack. Any other is a long batch."""
    if not x.ndim or (shape is not None and x.ndim > len(shape)):
        return [*x] if x.ndim else []
    step = max(shape[0], 1) if shape and isinstance(shape[0], int) else 1
    return [x[i : i + step] for i in range(0, len(x) - step + 1, step)]


def _read(path: str, model: Any, function: str | None) -> list[Any]:
    if not path.endswith(".npz"):
        if isinstance(model, Module):
            raise Error(
                f"{path}: a model with no tokenizer needs its samples as FILE.npz"
            )
        return _lines(path)
    shapes = _shapes(model, function)
    parts = {n: _cut(x, shapes.get(n)) for n, x in files.read_archive(path).items()}
    if len({len(each) for each in parts.values()}) != 1:
        counts = ", ".join(f"{len(each)} of {name}" for name, each in parts.items())
        raise Error(
            f"{path}: each input needs as many samples, but it has {counts or 'none'}"
        )
    numbered = [f"input{i}" for i in range(len(parts))]
    if parts.keys() == {*numbered}:
        return [*zip(*(parts[name] for name in numbered), strict=True)]
    return [
        dict(zip(parts, each, strict=True))
        for each in zip(*parts.values(), strict=True)
    ]


def budget_options(args: Namespace, model: Any) -> dict[str, Any]:
    samples = args.samples and _read(args.samples, model, args.function)
    return {"max_error": args.max_error, "samples": samples}
