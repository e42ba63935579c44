"""MLIR in and out. The only code that imports MLIR's bindings."""
