"""Elementary functions on f32 and f64, in terms that IREE gets right.

None branches or reads a table, so that each stays one loop over vectors.
"""
