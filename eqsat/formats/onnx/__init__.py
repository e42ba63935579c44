"""ONNX models. `ops.py`, `dialect.py` and `session.py` serve without the `onnx` extra."""

import importlib.util

from eqsat.errors import Error


def require_onnx(what: str, package: str = "onnx") -> None:
    if importlib.util.find_spec(package) is None:
        raise Error(f"{what} needs the `onnx` extra: pip install 'eqsat[onnx]'")


def check_installed(name: str) -> None:
    require_onnx(f"{name}: reading it")
