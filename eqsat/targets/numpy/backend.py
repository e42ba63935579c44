"""Runs a module as the NumPy source that `eqsat lower` writes."""

from __future__ import annotations

import runpy
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from eqsat.errors import Error
from eqsat.ir.types import Array
from eqsat.targets.backend import Backend, Runner, Writable


def _build(module: Writable, path: Path, _: Collection[np.dtype[Any]]) -> None:
    module.lower(path)


def _load(path: Path, function: str, threads: int) -> Runner:
    main, blas = runpy.run_path(str(path))[function], ThreadpoolController()
    blas = blas.select(user_api="blas")

    def run(inputs: Sequence[Array]) -> list[Array]:
        try:
            with blas.limit(limits=threads):
                found = main(*inputs)
        except (ArithmeticError, AssertionError, IndexError, ValueError) as error:
            raise Error(f"NumPy failed to run it: {error}") from error
        results = () if found is None else found if type(found) is tuple else [found]
        return [np.asarray(result) for result in results]

    return run


BACKEND = Backend("NumPy", (".py", ".weights.npz"), ("numpy",), "", (_build,), _load)
