"""An ONNX model as MLIR, for the targets that take nothing else."""

from __future__ import annotations

import contextlib
import io
import re
from dataclasses import replace

import onnx
from torch_mlir import ir

from eqsat.errors import Declined, Error, Unsupported
from eqsat.formats import Unwritable
from eqsat.formats.mlir import document as mlir
from eqsat.formats.mlir.converters import converted
from eqsat.formats.mlir.functions import document_of
from eqsat.formats.mlir.linalg import generics, named
from eqsat.formats.mlir.linalg.write import dialect
from eqsat.formats.onnx import protos
from eqsat.formats.onnx.read import MAIN, WholeReader
from eqsat.formats.onnx.shapes import is_misjudged
from eqsat.formats.onnx.storage import MAX_BYTES, Stored
from eqsat.ir.graph import Check, Node, Status
from eqsat.ir.types import OPAQUE
from eqsat.ir.walks import postorder
from eqsat.ops.constants import leaf

#: Before this opset, the importer misses some ops, and inference a computed `Reshape`.
_OLDEST_OPSET = 14
#: Without named elementwise ops, so that IREE also takes the program as it is.
_LINALG = dialect("Linalg", generics.lower, named.as_structural)
_PIPELINE = (
    "builtin.module(torch-onnx-to-torch-backend-pipeline,"
    " torch-backend-to-linalg-on-tensors-backend-pipeline)"
)


def as_mlir(stored: Stored, name: str) -> mlir.MlirDocument:
    """A `main` in Linalg. An input that has a default becomes that constant."""
    stored = stored.without_defaults()
    reader = WholeReader(stored, name)
    graph = reader.graph()
    terms = postorder([*graph.results, *reader.assertions], constants=False)
    unknown = {t for t in terms if t.op is leaf}.difference(graph.inputs)
    if not unknown and all(x.type != OPAQUE for x in graph.inputs) and graph.results:
        with contextlib.suppress(Unwritable, Unsupported, Declined):
            nodes = []
            for node in graph.nodes:
                for truth, message in reader.assertions_of(node).items():
                    check = Node(0, Status.PINNED, (truth,), (), tag=Check(message))
                    nodes.append(replace(check, layer=node.layer))
                nodes.append(node)
            return document_of([replace(graph, nodes=tuple(nodes))], _LINALG, name)
    try:
        imported = mlir.parse(_imported(stored), name)
    except Exception as error:  # the importer raises many kinds
        found = re.search(r"\"onnx\.(\w+)\"", str(error))
        labels = (n.label for n in graph.nodes if not unknown.isdisjoint(n.results))
        what = found[1] if found else ", ".join(dict.fromkeys(labels)) or "its types"
        raise Error(
            f"{name}: neither eqsat nor torch-mlir can state {what} in Linalg;"
            " the target onnxruntime takes any model"
        ) from error
    imported.is_imported = True
    return imported


def _is_misread(node: onnx.NodeProto) -> bool:
    given = {a.name: a for a in node.attribute}
    if node.op_type == "DepthToSpace":  # it splits the channels as for the other mode
        return "mode" in given and given["mode"].s == b"CRD"
    longer = "output_padding" in given and any(given["output_padding"].ints)
    return longer and is_misjudged(node)


def _imported(stored: Stored) -> bytes:
    """By torch-mlir's importer, which knows more ops but needs every weight in memory."""
    from torch_mlir.dialects import torch
    from torch_mlir.extras import onnx_importer

    if stored.size > MAX_BYTES:
        raise Unsupported("it is too large")
    model = onnx.ModelProto.FromString(b"".join(stored.whole()))
    for node in filter(_is_misread, model.graph.node):
        raise Unsupported(f'the importer gets this "onnx.{node.op_type}" wrong')
    if protos.opset_of(model) < _OLDEST_OPSET:
        model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    model.graph.name = MAIN
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    context = ir.Context()
    context.enable_multithreading(False)
    torch.register_dialect(context)
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=context).operation
    with contextlib.redirect_stderr(io.StringIO()):
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    module.verify()
    module.write_bytecode(bytecode := io.BytesIO())
    return converted(bytecode.getvalue(), _PIPELINE)
