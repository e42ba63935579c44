"""The rules that only the `cpu` target gains from."""

#: What the kernels leave is compiled by IREE.
BASE = "iree"
