"""Reading users' files, and replacing them in one step."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from eqsat.errors import Error

PathLike = str | os.PathLike[str]


def read(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    try:
        if Path(path).exists() and not Path(path).is_file():  # a pipe or a device
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(path).resolve()
        draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}")
        try:
            with draft.open("xb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from None


def read_arrays(path: PathLike, prefix: str) -> list[Any]:
    """The arrays `prefix0`, `prefix1`, ... of an .npz file."""
    try:
        with np.load(io.BytesIO(read(path))) as file:
            count = sum(name.startswith(prefix) for name in file)
            return [file[f"{prefix}{i}"] for i in range(count)]
    except (ValueError, TypeError, KeyError, EOFError, OSError, zipfile.BadZipFile):
        raise Error(
            f"{path}: this is no .npz file of {prefix}0, {prefix}1, ..."
        ) from None


def write_arrays(path: PathLike, **groups: Sequence[Any]) -> None:
    """An .npz file; `input=[a, b]` gives `input0` and `input1`."""
    named = {f"{k}{i}": a for k, arrays in groups.items() for i, a in enumerate(arrays)}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **named)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
