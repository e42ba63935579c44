"""Writes the folder that `loader/` opens."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import importlib.metadata
import importlib.resources
import inspect
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

from eqsat import files, scratch
from eqsat.errors import Error
from eqsat.loader.folders import FORMAT, MANIFEST
from eqsat.loader.programs import Json, Model
from eqsat.loader.running import ALIGNMENT, Array, Function

#: The modules of the loader, each after those that it imports.
_MODULES = (
    *("cores", "forks", "loader/running", "loader/programs", "loader/caches"),
    *("loader/choosing", "loader/generating", "loader/folders"),
)
_OPENING = '''"""A model that eqsat has compiled. It needs NumPy and iree-base-runtime.

    model = load(threads=4)
    model(**inputs)

manifest.json has the names of its inputs. A language model also has `generate`.
"""

from __future__ import annotations

import types

__all__ = ["Error", "load"]


'''
_ENDING = '''

def load(threads: int | None = None) -> Model:
    """By default, with a thread for each core that the process may use."""
    return open_folder(Path(__file__).parent, threads)
'''
_OWN_IMPORT = re.compile(r"^from (eqsat|__future__)\S* import (\([^)]*\)|.*)\n", re.M)
_WEIGHTS = "weights.bin"
#: Where the files of the model's own library go, such as its configuration.
ORIGIN = "origin"
_HERE, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE


def is_folder_name(path: files.PathLike) -> bool:
    """Whether it has no file's ending. `chat-1.5b` has none."""
    ending = re.fullmatch(r"\.[A-Za-z][A-Za-z\d]*", Path(path).suffix)
    return not ending or os.fspath(path).endswith(os.sep)


@functools.cache
def loader_source() -> str:
    """The modules that eqsat itself runs a model with, as one."""
    parts = [_OPENING + inspect.getsource(Error)]
    for name in _MODULES:
        text = (importlib.resources.files("eqsat") / f"{name}.py").read_text("utf-8")
        parts.append(_OWN_IMPORT.sub("", text))
        if "/" not in name:  # the others know it as a module
            parts.append(f"{name} = types.SimpleNamespace(**globals())\n")
    return "\n\n".join(parts) + _ENDING


def check_folder(path: files.PathLike) -> None:
    """Fail now, before the work, if `save` would refuse this place."""
    folder = Path(path).resolve()
    with files.naming(path):
        is_empty = not folder.exists() or not any(folder.iterdir())
        if not (is_empty or _is_shipped(folder)):
            raise Error(f"{path} holds other files, and no model that eqsat has saved")
        with scratch.folder(folder.parent, ".eqsat-"):
            pass


def _is_shipped(folder: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        if b'"eqsat"' in (folder / MANIFEST).read_bytes():
            return True
    with contextlib.suppress(OSError):  # one whose manifest is damaged
        return (folder / "__init__.py").read_bytes().startswith(_OPENING[:35].encode())
    return False


class _Weights:
    """A file in which equal weights are stored once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._spans = file, dict[bytes, list[int]]()

    def span(self, weight: Array) -> list[int]:
        if (key := hashlib.sha256(weight.data).digest()) not in self._spans:
            self._spans[key] = [self._file.tell(), len(weight)]
            self._file.write(weight.data)
            self._file.write(bytes(-len(weight) % ALIGNMENT))
        return self._spans[key]


def _entry(name: str, function: Function, weights: _Weights, folder: Path) -> Json:
    code, stored, spans = function.binary
    (file := folder / f"{name}.vmfb").write_bytes(code.data)
    return {
        "file": file.name,
        "bytes": len(code),
        "sha256": hashlib.sha256(code.data).hexdigest(),
        "function": function.name,
        "weights": {k: weights.span(stored[a : a + n]) for k, (a, n) in spans.items()},
    }


def _write(model: Model, folder: Path) -> None:
    programs = {}
    with (folder / _WEIGHTS).open("wb") as file:
        weights = _Weights(file)
        for name, program in model.programs.items():
            assert isinstance(program.run, Function)
            entry = _entry(name, program.run, weights, folder)
            programs[name] = program.signature | entry
        size = file.tell()
    made_by = {
        "version": FORMAT,
        "eqsat": importlib.metadata.version("eqsat"),
        "iree": importlib.metadata.version("iree-base-runtime"),
    }
    stored = {"weights": {"file": _WEIGHTS, "bytes": size}, "programs": programs}
    manifest = made_by | model.manifest | stored
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    (folder / "__init__.py").write_text(loader_source(), "utf-8")


def _keep_others(old: Path, new: Path) -> None:
    """What the user has put into the folder stays there."""
    for path in old.iterdir() if old.exists() else ():
        is_ours = path.suffix == ".vmfb" or path.name in (ORIGIN, "__pycache__")
        if not (is_ours or (new / path.name).exists()):
            if path.is_dir() and not path.is_symlink():
                shutil.copytree(path, new / path.name, symlinks=True)
            else:
                shutil.copy2(path, new / path.name, follow_symlinks=False)


def _flush(paths: Iterable[Path]) -> None:
    for path in filter(Path.is_file, paths):
        with contextlib.suppress(OSError), path.open("rb") as file:
            os.fsync(file.fileno())


def _swap(new: Path, old: Path) -> None:
    """In one step where the system can. Elsewhere the old one first moves aside."""
    if old.exists():
        shutil.copymode(old, new)
        with contextlib.suppress(AttributeError, OSError, TypeError):
            both = _HERE, bytes(new), _HERE, bytes(old)
            if not ctypes.CDLL(None).renameat2(*both, _EXCHANGE):
                return
        aside = old.rename(old.with_name(f"{old.name}{new.parent.name}"))
        new.rename(old)
        shutil.rmtree(aside, ignore_errors=True)
    else:
        new.rename(old)


def save(
    model: Model, path: files.PathLike, origin: Callable[[Path], None] | None = None
) -> None:
    """`origin` writes what the model's own library needs, into the folder that it is given."""
    if not is_folder_name(path):
        raise Error(
            f"{path}: {model.manifest['name']} is saved as a folder, so give a name with no ending"
        )
    for program in model.programs.values():
        if not isinstance(program.run, Function):
            why = program.signature["unsaved"]
            raise Error(f"{model.manifest['name']} cannot be saved as a folder: {why}")
    check_folder(path)
    folder = Path(path).resolve()
    with files.naming(path), scratch.folder(folder.parent, ".eqsat-", True) as outer:
        (draft := outer / folder.name).mkdir()
        _write(model, draft)
        if origin:
            (draft / ORIGIN).mkdir()
            origin(draft / ORIGIN)
        _keep_others(folder, draft)
        _flush(draft.rglob("*"))
        _swap(draft, folder)


class Shipped:
    """What `compile` and `load_compiled` give, where the loader's own model does the work."""

    _compiled: Model
    _result: Callable[[], Any] | None = None

    @property
    def result(self) -> Any:
        """What `optimize` gave for its main program. It is worked out when first read."""
        if self._result is None:
            raise Error("a model that was loaded has no result; compile it for that")
        return self._result()

    @property
    def speedup(self) -> float | None:
        """Measured, over the plain program; None if that was not timed."""
        return self._compiled.manifest["compiled"]["speedup"]  # type: ignore[no-any-return]

    @property
    def error(self) -> float | None:
        """With `max_error`: measured on the back end, on samples that chose nothing."""
        return self._compiled.manifest["compiled"]["error"]  # type: ignore[no-any-return]

    @property
    def notes(self) -> list[str]:
        return list(self._compiled.manifest["compiled"]["notes"])

    def save(self, path: files.PathLike) -> None:
        """Write a folder to ship."""
        save(self._compiled, path)

    def __str__(self) -> str:
        return str(self._compiled.manifest["compiled"]["summary"])

    def __repr__(self) -> str:
        return f"<eqsat.compile of {self._compiled.manifest['name']}\n{self}>"
