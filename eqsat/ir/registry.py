"""Tables of functions that are filled by decorating."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")
F = TypeVar("F")


class Registry(dict[K, V]):
    def of(self, *keys: K) -> Callable[[F], F]:
        """Decorate the function for these keys."""

        def register(function: F) -> F:
            self.update(dict.fromkeys(keys, function))  # type: ignore[arg-type]
            return function

        return register
