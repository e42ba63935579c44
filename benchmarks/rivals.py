"""The other ways to run a model on a CPU, each as a call, and how all are timed."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from eqsat.tuning import timing

#: Exports are slow to make, and so are kept here.
FOLDER = Path(
    os.environ.get("EQSAT_MODELS") or Path(__file__).parents[1] / "build/models"
)


def timed(calls, seconds, rounds=7):
    """The seconds of each call, by its key."""
    found = timing.in_turn(list(calls.values()), seconds, rounds)
    return dict(zip(calls, found, strict=True))


def require_close(name, actual, expected):
    """Stop unless the results match to 2e-4 of the largest value."""
    for got, want in zip(actual, expected, strict=True):
        got, want = np.asarray(got), np.asarray(want)
        if not (worst := np.abs(got - want).max() / np.abs(want).max()) <= 2e-4:
            raise SystemExit(f"{name}: the error is {worst:.1e}")


def error(got, want):
    """The root mean square of the difference, over the reference's standard deviation."""
    got, want = (np.asarray(x, np.float64) for x in (got, want))
    return float(np.sqrt(np.mean((got - want) ** 2)) / want.std())


def exported(name, model, inputs, **options):
    """PyTorch's own export to ONNX."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (path := FOLDER / f"{name}.onnx").exists():
        torch.onnx.export(model.eval(), inputs, path, verbose=False, **options)
    return path


def on_onnxruntime(path, threads=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its idle threads would spin into the next program's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    names = [x.name for x in session.get_inputs()]

    def run(*inputs):
        return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))

    return run


def on_openvino(model, threads=1, precision=None):
    """Left to itself, OpenVINO computes in bf16 on a CPU that has it."""
    import openvino

    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    config |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
    request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()

    def run(*inputs):
        return request.infer([*map(np.asarray, inputs)], share_inputs=True).to_tuple()

    return run


def in_f32(path, threads=1):
    """Both runtimes, by name."""
    return {
        "ONNX Runtime": on_onnxruntime(path, threads),
        "OpenVINO": on_openvino(path, threads, "f32"),
    }


def onnxruntime_int8(path):
    """Its usual recipe for transformers: int8 matmuls, scaled at run time."""
    from onnxruntime.quantization import quantize_dynamic

    if not (out := path.with_suffix(".int8.onnx")).exists():
        model = onnx.load(path)
        del model.graph.value_info[:]  # the quantizer's own inference trips on them
        saturates = "vnni" not in Path("/proc/cpuinfo").read_text()
        options = {"op_types_to_quantize": ["MatMul"], "per_channel": True}
        quantize_dynamic(model, out, reduce_range=saturates, **options)
    return out


def openvino_int8(path, samples):
    """NNCF's calibration, with SmoothQuant for a transformer."""
    import nncf
    import openvino

    if not (out := path.with_suffix(".int8.xml")).exists():
        model = openvino.Core().read_model(path)
        attends = any(op.get_type_name() == "Softmax" for op in model.get_ops())
        narrow = nncf.quantize(
            model,
            nncf.Dataset([[*map(np.asarray, sample)] for sample in samples]),
            subset_size=len(samples),
            model_type=nncf.ModelType.TRANSFORMER if attends else None,
        )
        openvino.save_model(narrow, out, compress_to_fp16=False)
    return out
