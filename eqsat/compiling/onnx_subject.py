"""An ONNX model as something to compile: the runtime, unoptimized, says what is right."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from eqsat.compiling.module_subject import ModuleSubject
from eqsat.compiling.subject import Reference, array_from
from eqsat.errors import Error
from eqsat.formats.onnx.document import OnnxDocument
from eqsat.ir.types import Array
from eqsat.module import Module
from eqsat.targets.onnxruntime.runtime import Repeatable
from eqsat.validation.inputs import SIZES
from eqsat.validation.sessions import generated


class OnnxSubject(ModuleSubject):
    judge = "the input, unoptimized, on ONNX Runtime"

    def __init__(
        self, model: OnnxDocument, args: Sequence[Any], function: str | None
    ) -> None:
        self._model, self._module, self.name = model, Module(model), model.name
        self.function, self.is_static = model.name_of(function), not model.is_dynamic
        for x in (*model.inputs, *model.stored.skeleton.graph.output):
            tensor = x.type.tensor_type
            if (
                not x.type.HasField("tensor_type")
                or tensor.elem_type == TensorProto.STRING
            ):
                raise Error(
                    f"{self.name}: compile takes tensors of numbers, and {x.name!r} is none"
                )
        self._example = [x.copy() for x in self._checked(args)] if args else None

    def _checked(self, given: Sequence[Any]) -> list[Array]:
        arrays = [array_from(x, f"input {i}") for i, x in enumerate(given)]
        return self._model.accept(arrays)

    def reference(self, label: str, inputs: Sequence[Any]) -> Reference:
        arrays = self._checked(inputs)
        return Reference(label, arrays, self._module.run(*arrays))

    def _generated(self) -> Iterator[Reference]:
        with contextlib.closing(Repeatable(self._model.stored, False)) as run:
            for inputs, outputs in itertools.islice(generated(self._model, run), SIZES):
                shapes = ", ".join(str(list(np.shape(x))) for x in inputs)
                yield Reference(f"random inputs of shape {shapes}", inputs, outputs)
