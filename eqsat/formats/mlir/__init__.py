"""MLIR in and out, with a folder for each family of dialects.

Lifting gives an op's meaning as neutral terms, and writing goes the other way.
"""
