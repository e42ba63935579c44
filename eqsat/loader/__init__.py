"""All that runs a compiled model, with only NumPy and IREE's runtime.

`shipping.py` joins these modules into the one source file of a shipped folder. So they
import nothing of eqsat but each other, `cores`, `forks` and `Error`, and no two of them
give one name two meanings.
"""
