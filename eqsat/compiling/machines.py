"""Compiling for another CPU than this one, with what both can run."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from eqsat.errors import Error
from eqsat.loader.folders import plain_feature
from eqsat.targets.cpu.machine import Machine, host, writing_for
from eqsat.targets.iree.backend import BACKEND, builds_with
from eqsat.targets.iree.cpus import Cpu, cpu_named
from eqsat.targets.target import Target


def target_on(cpu: Cpu | None, target: Target) -> Target:
    def changed(each: Target) -> Target:
        if not (cpu and each.backend):
            return each
        if each.backend.load is not BACKEND.load:
            raise Error(f"cpu is for IREE; a program for {each.backend.name} suits any")
        return replace(
            each, backend=replace(each.backend, builds=builds_with(*cpu.flags))
        )

    return target.mapped(changed) if cpu else target


def kernels_for(cpu: Cpu | None) -> contextlib.AbstractContextManager[None]:
    if cpu is None:
        return contextlib.nullcontext()
    absent = set(map(plain_feature, {*cpu_named().features} - {*cpu.features}))
    own = (name for name in host().features if plain_feature(name) not in absent)
    return writing_for(Machine(frozenset(own)))


def notes_on(cpu: Cpu | None) -> list[str]:
    if not (cpu and cpu.unused):
        return []
    return [
        f"the program runs on {cpu.name}, but without {', '.join(cpu.unused)}, since this"
        " CPU could not have checked those"
    ]
