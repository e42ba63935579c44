"""TOSA: the meaning of each op as the specification has it, and how to write it."""
