"""A traced model as an MLIR module, by torch-mlir, which knows ops that have no terms."""

from __future__ import annotations

import contextlib
import logging
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch_mlir import ir
from torch_mlir.dialects.torch import register_dialect
from torch_mlir.extras import fx_importer
from torch_mlir.extras.fx_decomp_util import get_decomposition_table
from torch_mlir.passmanager import PassManager

from eqsat.errors import Error
from eqsat.formats.mlir.document import MlirDocument, parse
from eqsat.formats.torch.repairs import repair
from eqsat.formats.torch.tensors import as_array
from eqsat.formats.torch.tracing import (
    Trace,
    drop_constant_inputs,
    exporting,
    layer_of,
    require_pure,
    with_any_strides,
)

PIPELINES = {
    "linalg": "torch-backend-to-linalg-on-tensors-backend-pipeline",
    "tosa": "torch-backend-to-tosa-backend-pipeline",
}
_TO_TORCH = (
    "func.func(torch-match-quantized-custom-ops),"
    " torchdynamo-export-to-torch-backend-pipeline"
)
_log = logging.getLogger(__name__)


def mlir_of(trace: Trace, dialect: str) -> MlirDocument:
    """The module, whose `main` takes the tensors among the arguments, in order."""
    return parse(_exported(trace, dialect), f"<{trace.name}>").numbered()


def _exported(trace: Trace, dialect: str) -> bytes:
    _log.info("lowering %s to MLIR", trace.name)
    try:
        return _lowered(trace.program, trace.name, dialect, get_decomposition_table())
    except Error as error:
        refusal = error
    with contextlib.suppress(Error):
        with exporting(trace.name, "PyTorch"):
            program = with_any_strides(trace.program)
        # torch-mlir lacks some ops that PyTorch can state in simpler ones.
        for table in (get_decomposition_table, torch.export.default_decompositions):
            with contextlib.suppress(Error):
                return _lowered(program, trace.name, dialect, table())
    raise refusal


class _Weights(fx_importer.FxImporterHooks):  # type: ignore[misc]
    """Hands MLIR a weight's own memory. torch-mlir would make a Python list of it."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[torch.Tensor, Any]] = {}

    def resolve_literal(self, importer: Any, literal: Any, _: Any) -> Any:
        if not isinstance(literal, torch.Tensor) or literal.numel() < 2:
            return None
        if id(literal) not in self._known:
            self._known[id(literal)] = (
                literal,
                ir.DenseResourceElementsAttr.get_from_buffer(
                    as_array(literal.detach().contiguous()).reshape(-1).view(np.uint8),
                    f"weight{len(self._known)}",
                    fx_importer.create_mlir_tensor_type(literal),
                    alignment=literal.itemsize,
                ),
            )
        type_ = importer._cc.tensor_to_vtensor_type(literal)
        value = {"value": self._known[id(literal)][1]}
        return ir.Operation.create("torch.vtensor.literal", [type_], [], value).result


class _Locations(fx_importer.ContextCache):  # type: ignore[misc]
    """Locates each op by its module's path, which the passes then hand on."""

    def get_node_location(self, node: torch.fx.Node) -> Any:
        if layer := layer_of(node):
            return ir.Location.name(layer, context=self._c)
        return ir.Location.unknown(self._c)


def _lowered(
    program: ExportedProgram, name: str, dialect: str, decompositions: Any
) -> bytes:
    with exporting(name, "torch-mlir"):
        program = program.run_decompositions(decompositions)
        require_pure(program, name)
        drop_constant_inputs(program)
        repair(program.graph)
        # torch-mlir looks for every buffer in the state dict, which lacks some.
        program._state_dict = {**program.constants, **program.state_dict}
        context = ir.Context()
        context.enable_multithreading(False)
        register_dialect(context)
        importer = fx_importer.FxImporter(context=context, hooks=_Weights())
        importer._cc = _Locations(context, py_attr_tracker=importer._py_attr_tracker)
        importer.import_frozen_program(program)
        # A product of two sizes comes as a map that is not affine.
        passes = f"builtin.module({_TO_TORCH}, {PIPELINES[dialect]}, lower-affine)"
        PassManager.parse(passes, context).run(importer.module_op)
        text: bytes = importer.module_op.get_asm(
            binary=True, assume_verified=True, enable_debug_info=True
        )
        return text
