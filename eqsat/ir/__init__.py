"""Immutable values, types, affine maps and constants. Imports nothing else of eqsat."""
