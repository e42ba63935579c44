"""Between MLIR's ops and the neutral ones: a folder for each dialect family.

Lifting gives an op's meaning as neutral terms. It serves the optimizer and the NumPy
lowering alike, so that meaning is stated once. Writing goes the other way.
"""
