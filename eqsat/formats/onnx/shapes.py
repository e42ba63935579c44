"""The types of a graph's values, as far as they follow from those of its inputs.

Nothing else that a model declares is trusted. Runtimes check neither its `value_info`,
which is often stale, nor that two sizes of one name are equal.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Set

import onnx
from onnx import ModelProto, NodeProto, TypeProto, helper

from eqsat.formats.onnx import protos
from eqsat.formats.onnx.checks import schema_of
from eqsat.formats.onnx.elements import ELEMENTS
from eqsat.ir.sizes import Dim, Size, Symbol
from eqsat.ir.types import OPAQUE, Type


def is_misjudged(node: NodeProto) -> bool:
    """Whether inference may give its result another size than the runtime does."""
    if node.op_type not in ("ConvTranspose", "MaxPool", "AveragePool", "LpPool"):
        return False
    given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    is_same = given.get("auto_pad", b"").startswith(b"SAME")
    if node.op_type == "ConvTranspose":
        return bool(is_same)
    is_dilated = any(n != 1 for n in given.get("dilations", ()))
    if not given.get("ceil_mode"):
        return is_same and is_dilated
    # The runtime drops a last window that starts past the image, and inference may not.
    size = given.get("kernel_shape", ())
    ends = itertools.zip_longest(
        size, given.get("strides", ()), given.get("pads", ())[len(size) :], fillvalue=0
    )
    return is_same or is_dilated or any(stride + pad > k for k, stride, pad in ends)


def _hides_its_axes(node: NodeProto, constants: Set[str]) -> bool:
    """Inference takes a `Slice`'s axes and steps for absent, unless it knows their shapes."""
    known = [not name or name in constants for name in node.input[1:]]
    return node.op_type == "Slice" and all(known[:2]) and not all(known[2:])


def _inferred(model: ModelProto) -> dict[str, TypeProto]:
    graph, opset, numbers = model.graph, protos.opset_of(model), itertools.count()
    inputs = {x.name for x in graph.input}
    # An initializer that is also an input is only a default.
    protos.remove(graph.initializer, lambda tensor: tensor.name in inputs)
    own = {(f.domain, f.name) for f in model.functions}
    unknown = {
        name
        for node in graph.node
        if not schema_of(node, opset) and (node.domain, node.op_type) not in own
        for name in node.output
    }
    declared = [x for x in (*graph.value_info, *graph.output) if x.name in unknown]
    for value in (*graph.input, *declared):
        for dim in value.type.tensor_type.shape.dim:
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                dim.dim_param = f"size {next(numbers)}"
    bodies = graph, *protos.nested(graph.node)
    constants = {tensor.name for body in bodies for tensor in body.initializer}
    constants.update(
        x for n in protos.all_nodes(model) if n.op_type == "Constant" for x in n.output
    )
    for body in bodies:
        inner = () if body is graph else body.input
        # Without its shape, a declaration would hide a constant from inference.
        protos.remove(body.value_info, lambda x: x.name in constants)
        for value in (*inner, *body.value_info, *body.output):
            if value.name not in unknown and value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    for node in protos.all_nodes(model):
        if is_misjudged(node) or _hides_its_axes(node, constants):
            node.input[0] = "a value of no known shape"
    del graph.output[:]
    graph.value_info.extend(declared)
    with contextlib.suppress(Exception):  # of many kinds, for what it cannot follow
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    return {x.name: x.type for x in (*graph.value_info, *graph.input)}


def of_results(model: ModelProto) -> dict[str, TypeProto]:
    """The types that a model's only node gives. A named size is that of an input."""
    graph, [node] = model.graph, model.graph.node
    own = [d for x in graph.input for d in x.type.tensor_type.shape.dim]
    names, source = [d.dim_param for d in own], next(iter(node.input), "")
    is_trusted = not is_misjudged(node)
    types = _inferred(model)
    back = {d.dim_param: name for d, name in zip(own, names, strict=True)}
    found = {x: TypeProto() for x in filter(None, node.output)}
    for name, type_ in found.items():
        type_.CopyFrom(types.get(name, TypeProto()))
        if not is_trusted and name == node.output[0] and source in types:
            type_.CopyFrom(types[source])
            for dim in type_.tensor_type.shape.dim[1:]:
                dim.Clear()
        for axis, dim in enumerate(type_.tensor_type.shape.dim):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                dim.dim_param = back.get(dim.dim_param) or f"axis {axis} of {name}"
    return found


class Shapes:
    """Gives each dynamic size a symbol. Those of input i have the source i."""

    def __init__(self, model: ModelProto) -> None:
        """`model` is used up."""
        self._types = _inferred(model)
        self._sizes: dict[str, Dim] = {}
        self._sources = itertools.count()

    def _dims(self, name: str) -> list[int | str] | None:
        tensor = self._types.get(name, TypeProto()).tensor_type
        if not tensor.HasField("shape") or tensor.elem_type not in ELEMENTS:
            return None
        return [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param
            for d in tensor.shape.dim
        ]

    def type_of(self, name: str) -> Type:
        source, dims = next(self._sources), self._dims(name)
        if dims is None:
            return OPAQUE
        shape: list[Dim] = []
        for axis, n in enumerate(dims):
            own = Size.of(Symbol(source, axis))
            if isinstance(n, int):
                shape.append(n)
            else:  # a size without a name equals no other
                shape.append(self._sizes.setdefault(n, own) if n else own)
        return Type(tuple(shape), ELEMENTS[self._types[name].tensor_type.elem_type])

    def agrees(self, name: str, type_: Type) -> bool:
        """Whether a term may be this value. If so, its sizes stand for ONNX's names."""
        if (dims := self._dims(name)) is None:
            return True
        pairs = list(zip(dims, type_.shape, strict=False))
        known = all(
            n == m for n, m in pairs if isinstance(n, int) and isinstance(m, int)
        )
        element = ELEMENTS[self._types[name].tensor_type.elem_type]
        if not known or (len(dims), element) != (type_.rank, type_.element):
            return False
        for n, size in pairs:
            if n and isinstance(n, str):
                self._sizes.setdefault(n, size)
        return True
