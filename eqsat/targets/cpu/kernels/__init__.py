"""Loop nests that eqsat writes itself, for IREE to compile as they stand.

IREE calls a compiled loop nest a dispatch. Its own ones copy a matmul's operands into
tiles and back, and keep attention's scores in memory. These read their operands where
they lie, and do the elementwise work that follows while the sums are in registers.
They are for f32, and `schedule` puts them into a graph once that has been chosen.
"""
