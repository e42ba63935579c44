"""The rules that only the `numpy` target gains from."""
