"""Runs a function before and after on the same inputs, and compares the results.

A `runnable` is a function with a way to run it: there is one kind each for MLIR
`functions`, recorded `graphs` and formats with `runtimes`. `reference` compares two as a
whole, `places` compares terms where they were rewritten, and `validator` does both. They
take their `inputs` from the same families, and ask `margin` whether a difference is a fault.
"""

from eqsat.compare.validator import Comparison, Validator

__all__ = ["Comparison", "Validator"]
