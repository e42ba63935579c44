"""A module to compile whose format's runtime, unoptimized, says what is right."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eqsat.compiling.module_subject import ModuleSubject
from eqsat.compiling.preconditions import Preconditions
from eqsat.compiling.subject import Reference, array_from
from eqsat.ir.types import Array
from eqsat.module import Module
from eqsat.validation.inputs import SIZES


class RuntimeSubject(ModuleSubject):
    def __init__(
        self, module: Module, args: Sequence[Any], function: str | None, format_: str
    ) -> None:
        assert module._document.runtime
        self._module, self.name = module, module._document.name
        self._runtime = runtime = module._document.runtime
        self.judge = f"the input, unoptimized, on {runtime.name}"
        self.framework = runtime.name
        self.function = runtime.name_of(function)
        self.is_static = not runtime.is_dynamic
        runtime.require_numbers()
        is_converted = format_ not in ("", module._document.format)
        self.rival = runtime if is_converted else None
        self._preconditions = (
            Preconditions(self.name, *runtime.assertions()) if is_converted else None
        )
        self._example = [x.copy() for x in self._checked(args)] if args else None

    def _checked(self, given: Sequence[Any]) -> list[Array]:
        arrays = [array_from(x, f"input {i}") for i, x in enumerate(given)]
        arrays = self._runtime.accept(arrays)
        if self._preconditions:
            self._preconditions.check(arrays)
        return arrays

    def reference(self, label: str, inputs: Sequence[Any]) -> Reference:
        arrays = self._checked(inputs)
        return Reference(label, arrays, self._module.run(*arrays))

    def _generated(self) -> Iterator[Reference]:
        with self._runtime.opened() as run:
            for inputs, outputs in itertools.islice(
                self._runtime.generated(run), SIZES
            ):
                shapes = ", ".join(str(list(np.shape(x))) for x in inputs)
                label = f"random inputs of shape {shapes}"
                yield Reference(label, self._checked(inputs), outputs)
