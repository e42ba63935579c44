"""What compiling a model came to, as plain data that the cache can hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Outcome:
    #: The rules that were left out, and whether slow layers were measured.
    left_out: list[str] = field(default_factory=list)
    tuned: bool = False
    #: The ops that stay with the framework, though they have terms.
    avoided: list[str] = field(default_factory=list)
    #: The steps and the results of its `Plan`, and in words the ops that need one.
    plan: Sequence[Any] | None = None
    foreign: str = ""
    #: Those that eqsat wrote, as the report lists them, less their times.
    kernels: list[dict[str, Any]] = field(default_factory=list)
    #: What `max_error` came to, as the report has it.
    budget: dict[str, Any] | None = None
    cpu: str = "host"  #: the one that it is for
    is_plain: bool = False  #: whether the program is the input's own
    limit: float = 0.0  #: the error that it was allowed
    #: Measured seconds, of the plain program and of the one that was kept.
    before: float | None = None
    after: float | None = None
    check: str = ""  #: what it was held to
    summary: str = ""  #: of the optimizer's result
    #: What was left out and why. Those in `faults` are of a wrong or refused program.
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
