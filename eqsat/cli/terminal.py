"""What commands print."""

from __future__ import annotations

from eqsat.progress import clear
from eqsat.progress import shown as progress

__all__ = ["clear", "progress", "say"]


def say(text: object) -> None:
    clear()
    print(text, flush=True)
