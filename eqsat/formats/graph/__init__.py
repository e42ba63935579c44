"""A program that is held as a `Graph`, with no file behind it.

A reader of a framework's models gives its terms to a `Recorder`. What the terms take for
granted becomes a check, and an op that has no terms stays with the framework.
"""
