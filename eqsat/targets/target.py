"""A target: its costs and spellings, and the back end that runs what it writes."""

from __future__ import annotations

from dataclasses import dataclass

from eqsat.extract import target
from eqsat.extract.work import Model
from eqsat.targets.backend import Backend


@dataclass(frozen=True)
class Target(target.Target):
    #: The built-in target that this one is or is based on, whose own rules it uses.
    base: str = ""
    #: The work of each op, where a CPU's profile gives the rates that make it a cost.
    model: Model | None = None
    #: What compiles and runs a program for this target, if anything does.
    backend: Backend | None = None
