"""IREE on a CPU: the forms that it compiles well, their costs, and how to run it."""
