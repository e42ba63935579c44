"""NumPy source for a module: what `Module.run`, validation and `eqsat lower` run.

`lines` turns a function into lines over neutral terms, with `control` and `memory`
for the ops that are statements. `selection` chooses kernels, `printer` spells the terms, and
 `source` saves a file.
"""

from eqsat.targets.numpy.lowering.program import Program

__all__ = ["Program"]
