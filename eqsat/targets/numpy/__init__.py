"""NumPy source: how it is written, and what it costs."""
