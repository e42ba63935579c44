"""The rules that only the `iree` target gains from."""
