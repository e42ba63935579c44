"""Loop nests that eqsat writes itself, for IREE to compile as they stand.

IREE's own copy a matmul's operands into tiles and back, and keep attention's scores in
memory. These read their operands where they lie, and do the elementwise work that
follows while the sums are in registers. A call of a kernel is a `dispatch`.
"""
