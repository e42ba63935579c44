"""The rules that only the `onnxruntime` target gains by."""
