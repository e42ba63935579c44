"""The `cpu` target: kernels that eqsat writes itself, with their rules and costs."""
