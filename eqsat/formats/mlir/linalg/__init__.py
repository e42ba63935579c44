"""Linalg, with the `tensor`, `arith`, `math` and `complex` ops that come with it."""
