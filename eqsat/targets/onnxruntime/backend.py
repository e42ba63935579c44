"""Runs a module on ONNX Runtime, as one .onnx file."""

from __future__ import annotations

from pathlib import Path

from eqsat import files
from eqsat.formats import Document
from eqsat.formats.onnx.session import Session
from eqsat.targets.backend import Backend, Runner


def _write(document: Document, path: Path) -> None:
    # Files are copied under other names, which a model's external data would not survive.
    with files.replacing(path) as file:
        file.writelines(document.written())


def _load(path: Path, function: str, threads: int) -> Runner:
    return Session(path, threads)


BACKEND = Backend(
    "ONNX Runtime", (".onnx",), ("onnxruntime", "onnx"), "onnx", _write, _load
)
