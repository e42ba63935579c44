"""What `compile` measured on a back end, as against what a target estimates."""

from __future__ import annotations

from dataclasses import dataclass


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if abs(seconds) >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


@dataclass(frozen=True)
class Measured:
    """It prints as one line. Its fields are keys of the JSON report."""

    backend: str
    threads: int
    #: Seconds of the plain program and of the one that was kept; None if not timed.
    before: float | None
    after: float | None
    is_plain: bool  #: whether the plain program is the one that was kept
    check: str  #: what its values were compared with

    def __str__(self) -> str:
        before, after = self.before, self.after
        if after is None:
            return "not measured: measuring is off"
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        times = (
            f"{duration(before)} -> {duration(after)} ({before / after:.2f}x)"
            if before
            else duration(after)
        )
        return f"time on {self.backend}, {threads}: {times}, measured"
