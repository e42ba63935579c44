"""The parts of `tests/fuzz.py`.

`programs` draws from `matches`, `networks`, `transformers` and `hazards`. A `trial`
optimizes one program, and compares what `runners` give for it before and after.
"""
