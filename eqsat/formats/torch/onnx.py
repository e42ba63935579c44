"""A traced model as ONNX, by PyTorch's own exporter."""

from __future__ import annotations

import ast
import logging

import torch

from eqsat.formats.onnx import require_onnx
from eqsat.formats.torch.tracing import (
    Trace,
    exporting,
    layer_among,
    require_pure,
    with_any_strides,
)

_log = logging.getLogger(__name__)


def onnx_of(trace: Trace) -> bytes:
    """The model, whose inputs are the tensors among the arguments, in order."""
    require_onnx("exporting a PyTorch model to ONNX", "onnxscript")
    _log.info("exporting %s to ONNX", trace.name)
    # It warns of every optional package that is missing.
    chatter = logging.getLogger("torch.onnx")
    level = chatter.level
    chatter.setLevel(logging.ERROR)
    try:
        with exporting(trace.name, "PyTorch's ONNX exporter"):
            program = with_any_strides(trace.program)
            require_pure(program, trace.name)
            exported = torch.onnx.export(program, verbose=False)
            assert exported
            for node in exported.model.graph:
                scopes = node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]")
                if layer := layer_among(ast.literal_eval(scopes)):
                    node.name = f"{layer}/{node.name}"
            data: bytes = exported.model_proto.SerializeToString()
            return data
    finally:
        chatter.setLevel(level)
