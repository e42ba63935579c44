"""A module to compile whose format's runtime, unoptimized, says what is right."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from eqsat.compare.graphs import takes_sizes
from eqsat.compiling.module_subject import ModuleSubject
from eqsat.compiling.subject import Reference, array_from
from eqsat.errors import Error
from eqsat.formats.graph.document import GraphDocument
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.ir.types import Array
from eqsat.module import Module
from eqsat.targets.target import Target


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
        self._graph: Graph | None = None
        self._example = [x.copy() for x in self._checked(args)] if args else None

    def _shapes(self) -> list[Mapping[str, Sequence[int | None]]]:
        return self._runtime.shapes()

    def _checked(self, given: Sequence[Any]) -> list[Array]:
        arrays = [array_from(x, f"input {i}") for i, x in enumerate(given)]
        return self._runtime.accept(arrays)

    def module(self, target: Target, avoided: Collection[str] = ()) -> Module:
        if not self.rival:
            return self._module
        with exclusive():
            graph = self._runtime.recorded(target.computes, avoided, hopeful=True)
            if not takes_sizes(graph, self._example or ()):
                graph = self._runtime.recorded(target.computes, avoided, hopeful=False)
        assert target.dialect
        self._graph = graph
        return Module(GraphDocument(graph, self.name, target.dialect))

    def others(self) -> Iterator[Reference]:
        for reference in super().others():
            if not self._graph or takes_sizes(self._graph, reference.inputs):
                yield reference

    def call(
        self,
        run: Callable[[Sequence[Array]], list[Array]],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        def always(inputs: Sequence[Array]) -> list[Array]:
            try:
                return run(inputs)
            except Error as error:  # the program is for the usual sizes
                return self._runtime.in_place_of(error, inputs)

        inputs = self._runtime.in_order(args, kwargs)
        return super().call(always if self.rival else run, inputs, {})

    def reference(self, label: str, inputs: Sequence[Any]) -> Reference:
        arrays = self._checked(inputs)
        try:
            with self._runtime.opened(strict=bool(self.rival)) as run:
                return Reference(label, arrays, run(arrays))
        except Error as error:
            raise type(error)(f"{self.name}: {error}") from None
