"""Opens a shipped folder."""

from __future__ import annotations

import contextlib
import hashlib
import json
import mmap
import os
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from eqsat import cores
from eqsat.errors import Error
from eqsat.loader.generating import LanguageModel
from eqsat.loader.programs import Json, Model, Program
from eqsat.loader.running import Array, Binary, Function, aligned, room

#: Raise it whenever a key of the manifest goes or changes its meaning.
FORMAT = 1
MANIFEST = "manifest.json"
#: LLVM's names for features, where Linux or NumPy has another.
_SYNONYMS = {
    "pni": "sse3",
    "bmi1": "bmi",
    "abm": "lzcnt",
    "fma3": "fma",
    "asimd": "neon",
    "asimddp": "dotprod",
    "asimdhp": "fullfp16",
}


def architecture() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def plain_feature(feature: str) -> str:
    """One name for it, however LLVM, Linux or NumPy spells it."""
    name = re.sub(r"[-_.]", "", feature.lower())
    return _SYNONYMS.get(name, name)


def lacking(features: list[str]) -> list[str]:
    """Those of these that this CPU is known not to have."""
    with contextlib.suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
        if found := re.search(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE):
            have = set(map(plain_feature, found[1].split()))
            return [name for name in features if plain_feature(name) not in have]
    known = getattr(np._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
    absent = {plain_feature(name) for name, is_there in known.items() if not is_there}
    return [name for name in features if plain_feature(name) in absent]


def _require_cpu(needs: Json, folder: Path) -> None:
    if needs["architecture"] != architecture():
        raise Error(
            f"{folder} was compiled for {needs['architecture']}, but this CPU is"
            f" {architecture()}"
        )
    if missing := lacking(needs["features"]):
        raise Error(
            f"{folder} needs a CPU with {', '.join(missing)}, which this one lacks;"
            " compile it again with cpu= for this kind of machine"
        )


def _mapped(folder: Path, entry: Json) -> Array:
    """Processes that map one file share its pages."""
    with (path := folder / Path(entry["file"]).name).open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) != entry["bytes"]:
            raise Error(
                f"{path} has {size} bytes, and not {entry['bytes']}: it is cut off, or"
                " belongs to another model"
            )
        if not size:
            return room(0)
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if "sha256" in entry and hashlib.sha256(memory).hexdigest() != entry["sha256"]:
        raise Error(f"{path} is damaged, or belongs to another model")
    return np.frombuffer(memory, np.uint8)


def _program(folder: Path, entry: Json, weights: Array, threads: int) -> Program:
    spans = entry["weights"]
    if not all(0 <= a <= a + n <= len(weights) for a, n in spans.values()):
        raise ValueError("a weight lies outside its file")
    binary = Binary(aligned(_mapped(folder, entry)), weights, spans)
    return Program(entry, Function(binary.on(threads), entry["function"]))


@contextlib.contextmanager
def reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{error.filename or folder}: {error.strerror or error}") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"[:200]
        raise Error(f"{folder / MANIFEST} is damaged: {cause}") from None


def model_of(manifest: Json, programs: Mapping[str, Program]) -> Model:
    return (LanguageModel if "generation" in manifest else Model)(manifest, programs)


def open_folder(folder: Path, threads: int | None = None) -> Model:
    threads = cores.threads(threads)
    with reading(folder):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if (version := manifest["version"]) != FORMAT:
            raise Error(
                f"{folder} has format {version!r:.20}, and this loader reads {FORMAT};"
                " it needs a newer eqsat"
            )
        _require_cpu(manifest["cpu"], folder)
        weights = _mapped(folder, manifest["weights"])
        programs = {
            name: _program(folder, entry, weights, threads)
            for name, entry in manifest["programs"].items()
        }
        return model_of(manifest, programs)
