"""How many threads this process can keep busy."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from eqsat.errors import Error

MAX_THREADS = 64
_SELF = Path("/proc/self")


def threads(given: int | None) -> int:
    if given is None:
        return min(usable(), MAX_THREADS)
    if type(given) is not int or not 1 <= given <= MAX_THREADS:
        raise Error(f"threads must be from 1 to {MAX_THREADS}, but is {given!r}")
    return given


def usable() -> int:
    """The cores that it may run on, or as many as its CPU quota pays for."""
    affinity = getattr(os, "sched_getaffinity", None)
    counts = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    with contextlib.suppress(OSError, ValueError):  # there are no control groups
        counts += [math.ceil(n) for n in map(_quota, _groups()) if n > 0]
    return min(counts)


def _groups() -> Iterator[Path]:
    """The folders of its control groups for the CPU, and of all groups above them."""
    own = {}
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines("mountinfo"):
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind in own and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container sees its own group as the top, whatever the host calls it.
            inside = own[kind].is_relative_to(root)
            below = own[kind].relative_to(root) if inside else PurePosixPath()
            yield from (Path(mount, part) for part in (below, *below.parents))


def _lines(name: str) -> list[str]:
    return os.fsdecode((_SELF / name).read_bytes()).splitlines()


def _quota(group: Path) -> float:
    """In cores. It is positive only where there is one."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # as for "max"
            time, period = " ".join((group / n).read_text() for n in names).split()
            return int(time) / int(period)
    return 0
