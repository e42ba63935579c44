"""ONNX Runtime on a CPU, with its own optimizations on."""
