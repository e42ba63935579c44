"""A module as something to compile: eqsat's evaluator of the input says what is right."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eqsat.compare import variants
from eqsat.compiling.subject import Reference, array_from, like_inputs, ports
from eqsat.errors import Error, Unsupported
from eqsat.formats import Runtime
from eqsat.ir.types import Array
from eqsat.loader.programs import Json
from eqsat.module import Module
from eqsat.targets.numpy.lowering.arguments import accept
from eqsat.targets.target import Target


class ModuleSubject:
    judge, framework = "the input in NumPy", "NumPy"
    rival: Runtime | None = None
    judged: int | None = None

    def __init__(
        self, module: Module, args: Sequence[Any], function: str | None
    ) -> None:
        self._module, self.name = module, module._document.name
        self.function = module._program.name_of(function)
        self._entry = module._program.entry(self.function)
        types = [ssa.type for ssa in self._entry.body.arguments]
        if any(type_.kind == "memref" for type_ in types):
            raise Error(
                f"{self._entry.location}: compile takes tensors, and no memrefs"
            )
        self._types = types
        self.is_static = all(t.shape is not None and None not in t.shape for t in types)
        self._example = [x.copy() for x in self._checked(args)] if args else None

    def fingerprint(self) -> Iterable[bytes | memoryview]:
        yield self.function.encode(errors="replace")
        yield from self._module._document.fingerprint()

    def require_unchanged(self) -> None:
        """A module never changes."""

    def module(self, target: Target, avoided: Collection[str] = ()) -> Module:
        return self._module._in_format(target.format)

    def _shapes(self) -> list[Mapping[str, Sequence[int | None]]]:
        """Those of the inputs and of the results, by name."""
        results = [ssa.type for ssa in self._entry.body.operations[-1].operands]
        return [
            {f"{side}{i}": type_.shape or () for i, type_ in enumerate(types)}
            for side, types in (("input", self._types), ("output", results))
        ]

    def signature(self) -> Json:
        inputs, results = self._shapes()
        each = [{"result": i} for i in range(len(results))]
        return {
            "inputs": ports(inputs, inputs.values()),
            "results": ports(results, results.values()),
            "structure": each[0] if len(each) == 1 else {"tuple": each},
            "positional": [*inputs],
            "fixed": {},
        }

    def _checked(self, given: Sequence[Any]) -> list[Array]:
        arrays = [array_from(x, f"input {i}") for i, x in enumerate(given)]
        return [
            x.view(f"u{x.itemsize}") if type_.unsigned else x
            for x, type_ in zip(accept(self._entry, arrays), self._types, strict=True)
        ]

    def reference(self, label: str, inputs: Sequence[Any]) -> Reference:
        arrays = self._checked(inputs)
        try:
            return Reference(
                label, arrays, self._module.run(*arrays, function=self.function)
            )
        except Unsupported:
            return Reference(label, arrays, None)

    def _generated(self) -> Iterator[Reference]:
        for inputs, outputs in self._module._runnable(self.function).samples():
            label = variants.label_of(map(np.shape, inputs))
            yield Reference(label, self._checked(inputs), outputs)

    def example(self) -> Reference:
        if self._example is None:
            try:
                self._example = list(next(self._generated()).inputs)
            except Error as error:
                raise Error(f"{self.name} needs example inputs: {error}") from None
        return self.reference("the example", self._example)

    def others(self) -> Iterator[Reference]:
        for label, inputs in variants.like(self._example or []):
            with contextlib.suppress(Error):  # the function does not take these
                # Without the evaluator, nothing tells whether new inputs are valid.
                if (reference := self.reference(label, inputs)).expected is not None:
                    yield reference
        if not self.is_static:
            with contextlib.suppress(Error):
                yield from self._generated()

    def call(
        self,
        run: Callable[[Sequence[Array]], list[Array]],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if kwargs:
            raise Error(f"@{self.function} has no argument {next(iter(kwargs))!r}")
        results = like_inputs(run(self._checked(args)), args)
        return results[0] if len(results) == 1 else tuple(results)
