"""Small ONNX models from text, and their results on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import eqsat


def model_of(text, opset=17, **weights):
    """A weight is an array, or a shape to draw one of."""
    header = (
        f'<ir_version: 8, opset_import: ["" : {opset}, "own" : 1, "com.microsoft" : 1]>'
    )
    model, rng = onnx.parser.parse_model(header + text), np.random.default_rng(0)
    for name, given in weights.items():
        if isinstance(given, tuple):
            scale = np.sqrt(np.prod(given[1:]))
            given = (rng.standard_normal(given) / scale).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(given), name))
    return model


def module_of(model):
    return eqsat.parse(model.SerializeToString(), "model.onnx")


def proto_of(module):
    return onnx.ModelProto.FromString(b"".join(module._document.written()))


def ops_of(model):
    return [node.op_type for node in model.graph.node]


def drawn(*shape):
    return np.random.default_rng(1).standard_normal(shape).astype(np.float32)


def results(model, **inputs):
    """Of a model or a path, with none of the runtime's rewrites."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def assert_same(new, old, **inputs):
    for got, want in zip(results(new, **inputs), results(old, **inputs), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        scale = np.abs(want.astype(np.float64)).max(initial=0)
        np.testing.assert_allclose(got, want, 0, 1e-4 * scale)
