"""Runs a module as the NumPy source that `eqsat lower` writes."""

from __future__ import annotations

import contextlib
import runpy
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from eqsat import files, forks
from eqsat.errors import Error
from eqsat.formats import Document
from eqsat.ir.exclusive import exclusive
from eqsat.ir.types import Array
from eqsat.targets.backend import Backend, Runner
from eqsat.targets.numpy.lowering import Program


def _write(document: Document, path: Path) -> None:
    with exclusive():
        program = Program(document.root)
    program.save(path)


class _Blas:
    """BLAS has one number of threads for the process. The last call to end puts it back."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._first: Any = None

    @contextlib.contextmanager
    def limited(self, libraries: Any, threads: int) -> Iterator[None]:
        with self._lock:
            limit = libraries.limit(limits=threads)
            self._first = self._first if self._calls else limit
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._first.restore_original_limits()


class _Source:
    """A file's functions, which share its weights."""

    def __init__(self, path: Path) -> None:
        self.functions = runpy.run_path(str(path))
        self.libraries = ThreadpoolController().select(user_api="blas")


_blas = _Blas()
_sources: weakref.WeakValueDictionary[object, _Source] = weakref.WeakValueDictionary()


def _load(path: Path, function: str, threads: int) -> Runner:
    key = files.identity(path)
    source = _sources[key] = _sources.get(key) or _Source(path)
    main = source.functions[function]

    def run(inputs: Sequence[Array]) -> list[Array]:
        try:
            with forks.postponed(), _blas.limited(source.libraries, threads):
                found = main(*inputs)
        except AssertionError as error:
            raise Error(str(error)) from None
        except (ArithmeticError, IndexError, ValueError) as error:
            raise Error(f"NumPy failed to run it: {error}") from error
        results = () if found is None else found if type(found) is tuple else [found]
        return [np.asarray(result) for result in results]

    return run


BACKEND = Backend("NumPy", (".py", ".weights.npz"), ("numpy",), "", _write, _load)
