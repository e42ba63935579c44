"""The rules that only MLIR has: those between the spellings of one op."""
