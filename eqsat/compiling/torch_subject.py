"""A PyTorch model as something to compile: PyTorch itself says what is right."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from eqsat.compare.graphs import evaluated, only_checks
from eqsat.compiling.subject import Reference, array_from, is_tensor, like_inputs, ports
from eqsat.errors import Error
from eqsat.formats import Runtime
from eqsat.formats.graph.document import GraphDocument
from eqsat.formats.torch import Mismatch
from eqsat.formats.torch.inputs import shapes_of
from eqsat.formats.torch.scalars import expression_of
from eqsat.formats.torch.tracing import named_arguments
from eqsat.ir.types import Array
from eqsat.loader.programs import Json
from eqsat.module import Module, parse
from eqsat.pytorch.structures import described, is_plain
from eqsat.pytorch.traced import Traced
from eqsat.targets.target import Target


def _known(size: Any) -> int | None:
    return int(size) if size.is_Integer else None


class TorchSubject:
    function, judge, framework = "main", "PyTorch", "PyTorch"
    rival: Runtime | None = None

    def __init__(self, model: Traced, target: Target) -> None:
        self.model, self._trace, self.name = model, model.trace, model.name
        self.is_static, self.judged = model.domain.is_static, model.judged
        self._digest = self._hashed()
        #: ONNX has no assertions, and wraps negative indices, so each call checks those.
        self._checks = (
            only_checks(model.graph(target.computes))
            if target.format == "onnx"
            else None
        )

    def _hashed(self) -> bytes:
        digest = hashlib.sha256(torch.__version__.encode())
        for part in self._trace.fingerprint():
            digest.update(part)
        return digest.digest()

    def fingerprint(self) -> Iterable[bytes]:
        return [self._digest]

    def require_unchanged(self) -> None:
        if self._hashed() != self._digest:
            raise Error(f"the weights of {self.name} have changed; compile it again")

    def module(self, target: Target, avoided: Collection[str] = ()) -> Module:
        if target.format == "onnx":
            from eqsat.formats.torch.onnx import onnx_of

            return parse(onnx_of(self._trace), f"{self.name}.onnx")
        assert target.dialect
        graph = self.model.graph(target.computes, avoided)
        return Module(GraphDocument(graph, f"<{self.name}>", target.dialect))

    def reference(self, label: str, inputs: Sequence[Any]) -> Reference:
        if len(inputs) != (count := len(self.model.inputs)):
            raise Error(f"{self.name} takes {count} tensors, not {len(inputs)}")
        arrays = self._checked(inputs)
        return Reference(label, arrays, self.model.eagerly(arrays, label))

    def signature(self) -> Json:
        model, nesting = self.model, self._trace.nesting
        structure, names = described(nesting.result, nesting.leaves)
        sizes = (getattr(x, "shape", ()) for x in nesting.leaves)
        shapes = ([*map(_known, map(expression_of, each))] for each in sizes)
        order = list[str]()
        for name, p in self._trace.signature.parameters.items():
            if p.kind is p.VAR_POSITIONAL:
                order += (n for n in self._trace.arguments if n.startswith(f"{name}["))
            elif p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
                order.append(name)
        fixed = zip(model.names, model.leaves, strict=True)
        return {
            "inputs": ports(model.domain.names, model.domain.shapes),
            "results": ports(names, shapes),
            "structure": structure,
            "positional": order,
            "fixed": {name: x for name, x in fixed if is_plain(x)},
        }

    def example(self) -> Reference:
        return Reference("the example", self.model.example, self.model.expected())

    def others(self) -> Iterator[Reference]:
        return map(Reference._make, self.model.others())

    def _checked(self, given: Sequence[Any]) -> list[Array]:
        model, arrays = self.model, []
        for name, example, item in zip(
            model.domain.names, model.example, given, strict=True
        ):
            x = array_from(item, name)
            if not isinstance(x, np.ndarray):
                raise Error(
                    f"{name} must be a tensor or an array, not {type(x).__name__}"
                )
            if x.dtype != example.dtype:
                raise Mismatch(
                    f"{name} holds {x.dtype}, but was compiled for {example.dtype}"
                )
            arrays.append(x)
        model.domain.sizes(shapes_of(arrays))
        if self._checks:
            evaluated(self._checks, arrays)
        return arrays

    def _flattened(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        is_usual = self.model.is_plain and len(args) == len(self.model.inputs)
        if is_usual and not kwargs and all(map(is_tensor, args)):
            return list(args)  # the usual call, where binding them is slow
        wanted = self._trace.arguments
        try:
            given = named_arguments(self._trace.signature, args, kwargs)
        except TypeError as error:
            raise Error(f"{self.name}: {error}") from None
        if given.keys() != wanted.keys():
            raise Error(
                f"{self.name} was compiled for the arguments {', '.join(wanted)},"
                f" but was given {', '.join(given) or 'none'}"
            )
        try:
            leaves: list[Any] = self.model.spec.flatten_up_to(given)
        except ValueError as error:
            raise Error(
                f"the arguments are nested unlike the example: {error}"
            ) from None
        return leaves

    def call(
        self,
        run: Callable[[Sequence[Array]], list[Array]],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        leaves = self._flattened(args, kwargs)
        for name, example, leaf in zip(
            self.model.names, self.model.leaves, leaves, strict=True
        ):
            constant = not isinstance(example, np.ndarray)
            if constant and (type(leaf) is not type(example) or leaf != example):
                raise Error(f"{name} was compiled as {example!r}, but is {leaf!r:.80}")
        inputs = [leaves[i] for i in self.model.inputs]
        nesting = self._trace.nesting
        results = like_inputs(run(self._checked(inputs)), inputs or [torch.empty(0)])
        pairs = zip(nesting.leaves, results, strict=True)
        return nesting.around([x if is_tensor(leaf) else x.item() for leaf, x in pairs])
