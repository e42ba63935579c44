"""The CPU that kernels are written for."""

from __future__ import annotations

import contextlib
import functools
import platform
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from eqsat.targets.profile import host_features


class Machine(NamedTuple):
    #: As Linux names them, such as `avx2`, `avx512_vnni` or `asimddp`.
    features: frozenset[str]

    @staticmethod
    def having(features: str) -> Machine:
        return Machine(frozenset(features.split()))

    @property
    def lanes(self) -> int:
        """The words of 32 bits in a vector register."""
        return 16 if "avx512f" in self.features else 8 if "avx" in self.features else 4

    @property
    def registers(self) -> int:
        return 32 if self.features & {"avx512f", "asimd"} else 16


@functools.cache
def host() -> Machine:
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return Machine.having(host_features() or ("asimd" if is_arm else "sse2"))


_chosen: ContextVar[Machine | None] = ContextVar("machine", default=None)


def machine() -> Machine:
    return _chosen.get() or host()


@contextlib.contextmanager
def writing_for(other: Machine) -> Iterator[None]:
    """Within this, kernels are priced and written for another CPU than the host."""
    token = _chosen.set(other)
    try:
        yield
    finally:
        _chosen.reset(token)
