"""Reading users' files, and replacing them in one step."""

from __future__ import annotations

import contextlib
import errno
import io
import mmap
import os
import re
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from eqsat.errors import Error

PathLike = str | os.PathLike[str]
_DRAFT = ".eqsat-draft"
_POINTER = rb"version https://(git-lfs|hawser)\.github\.com/spec/"
_MOST_IN_POINTER = 1024


def read(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from None


def identity(path: Path) -> object:
    """What is the same for as long as a file is."""
    found = path.stat()
    return path.resolve(), found.st_ino, found.st_size, found.st_mtime_ns


def held(path: Path) -> bytes | mmap.mmap:
    """A file's contents, which outlive its name. Large ones stay on the disk until read."""
    # A mapping takes up a descriptor, and Windows removes no mapped file.
    if os.name != "posix" or path.stat().st_size < 1 << 22:
        return path.read_bytes()
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def refuse_pointer(data: bytes | memoryview, what: str) -> None:
    """A clone without Git LFS has a few lines of text in place of each large file."""
    if len(data) < _MOST_IN_POINTER and re.match(_POINTER, data):
        raise Error(
            f"{what} is a Git LFS pointer, and not the file itself; run `git lfs pull`"
        )


def check_writable(path: PathLike) -> None:
    """Fail now, before the work, if `replacing(path)` would."""
    with naming(path):
        if not _is_stream(path):
            with _draft(Path(path).resolve()):
                pass
        elif not os.access(path, os.W_OK):
            raise Error(f"{path}: {os.strerror(errno.EACCES)}")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    with naming(path):
        if _is_stream(path):
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(path).resolve()
        with _draft(target) as (file, name):
            yield file
            file.flush()
            if not name.exists():
                # With a descriptor for either folder, Python lets `link` follow /proc's.
                own = file.fileno()
                os.link(f"/proc/self/fd/{own}", name, src_dir_fd=own)
            file.close()
            if target.exists():
                shutil.copymode(target, name)
            name.replace(target)


@contextlib.contextmanager
def standard_output() -> Iterator[BinaryIO]:
    with naming("standard output"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


@contextlib.contextmanager
def naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"{path}: {error.strerror or error}") from None


def _is_stream(path: PathLike) -> bool:
    """Whether `path` is a pipe or a device, which cannot be replaced."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(mode):
        raise Error(f"{path}: {os.strerror(errno.EISDIR)}")
    return not stat.S_ISREG(mode)


@contextlib.contextmanager
def _draft(target: Path) -> Iterator[tuple[BinaryIO, Path]]:
    """A new file beside `target`, and the name that it has or may take.

    On Linux it has none yet, so a killed run leaves nothing. Elsewhere a later run
    clears away what has lain for an hour.
    """
    for other in target.parent.glob(f".*{_DRAFT}"):
        with contextlib.suppress(OSError):
            if time.time() - other.stat().st_mtime > 3600:
                other.unlink()
    name = target.with_name(f".{secrets.token_hex(8)}{_DRAFT}")
    try:
        os.stat("/proc/self/fd")
        place: Path | int = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except (AttributeError, OSError):
        place = name
    try:
        with open(place, "xb") as draft:
            yield draft, name
    finally:
        name.unlink(missing_ok=True)


def read_archive(
    path: PathLike, wanted: str = "this is no .npz file"
) -> dict[str, Any]:
    """The arrays of an .npz file, by name."""
    refuse_pointer(data := read(path), f"{path}: it")
    if not data.startswith(b"PK"):
        raise Error(f"{path}: {wanted}")
    try:
        with np.load(io.BytesIO(data)) as file:
            return {n: x for n, x in file.items() if isinstance(x, np.ndarray)}
    except Exception as error:  # each layer of the format has errors of its own
        cause = str(error).partition("\n")[0][:100] or type(error).__name__
        raise Error(f"{path}: {wanted}, or it is damaged: {cause}") from None


def read_arrays(path: PathLike, prefix: str) -> list[Any]:
    """The arrays `prefix0`, `prefix1`, ... of an .npz file."""
    wanted = f"this is no .npz file of {prefix}0, {prefix}1, ..."
    arrays = read_archive(path, wanted)
    names = [f"{prefix}{i}" for i in range(sum(n.startswith(prefix) for n in arrays))]
    if not arrays.keys() >= {*names}:
        raise Error(f"{path}: {wanted}")
    return [arrays[name] for name in names]


def write_arrays(path: PathLike, **groups: Sequence[Any]) -> None:
    with replacing(path) as file:
        put_arrays(file, **groups)


def put_arrays(file: BinaryIO, **groups: Sequence[Any]) -> None:
    """An .npz file; `input=[a, b]` gives `input0` and `input1`."""
    named = {f"{k}{i}": a for k, arrays in groups.items() for i, a in enumerate(arrays)}
    np.savez(file, allow_pickle=False, **named)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
