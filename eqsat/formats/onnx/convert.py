"""An ONNX model as MLIR, for the targets that take nothing else."""

from __future__ import annotations

import contextlib
import re

from eqsat.errors import Declined, Error, Unsupported
from eqsat.formats import Unwritable
from eqsat.formats.graph.parts import foreign_nodes
from eqsat.formats.mlir import document as mlir
from eqsat.formats.mlir.functions import document_of
from eqsat.formats.mlir.linalg import generics, named
from eqsat.formats.mlir.linalg.write import dialect
from eqsat.formats.onnx.importer import imported
from eqsat.formats.onnx.record import Recording
from eqsat.formats.onnx.storage import Stored
from eqsat.ir.types import OPAQUE

#: Without named elementwise ops, so that IREE also takes the program as it is.
_LINALG = dialect("Linalg", generics.lower, named.as_structural)


def as_mlir(stored: Stored, name: str) -> mlir.MlirDocument:
    """A `main` in Linalg. An input that has a default becomes that constant."""
    stored = stored.without_defaults()
    graph = Recording(stored, name).graph()
    foreign = [node.label for node in foreign_nodes(graph)]
    if not foreign and all(x.type != OPAQUE for x in graph.inputs) and graph.results:
        with contextlib.suppress(Unwritable, Unsupported, Declined):
            return document_of([graph], _LINALG, name)
    try:
        document = mlir.parse(imported(stored), name)
    except Exception as error:  # the importer raises many kinds
        found = re.search(r"\"onnx\.(\w+)\"", str(error))
        what = ", ".join(dict.fromkeys(foreign)) or "its types"
        other = f" beside {found[1]}" if found and found[1] not in what else ""
        raise Error(
            f"{name}: neither eqsat nor torch-mlir can state {what} in Linalg{other};"
            " `compile` takes any model, and so does the target onnxruntime"
        ) from error
    document.is_imported = True
    return document
