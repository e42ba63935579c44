"""A target: its costs and spellings, and the back end that runs what it writes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from eqsat.extract.costs import Pricing
from eqsat.extract.dialect import Dialect
from eqsat.extract.work import Model
from eqsat.formats import Keeps
from eqsat.ir.value import Value
from eqsat.targets.backend import Backend


@dataclass(frozen=True)
class Target(Pricing):
    """What eqsat optimizes for."""

    #: Whether an op of the input may stay as it is.
    keeps: Keeps = lambda _: True
    #: The format's passes for the ops, by name, that are left though `keeps` refuses them.
    passes: Callable[[set[str]], list[str]] = lambda _: []
    #: The built-in target that this one is or is based on, whose own rules it uses.
    base: str = ""
    #: The work of each op, where a CPU's profile gives the rates that make it a cost.
    model: Model | None = None
    #: What compiles and runs a program for this target, if anything does.
    backend: Backend | None = None
    #: Whether the back end gets a term's own op right, and in reasonable time. A model's
    #: op that needs another is left to its framework.
    computes: Callable[[Value], bool] = lambda _: True
    #: The only format that it takes, if it does not take all.
    format: str = ""
    #: The target that `compile` uses in its place, if that is another.
    compiled: Target | None = None
    #: How to write the chosen program once more, for the back end alone.
    last_dialect: Dialect | None = None
