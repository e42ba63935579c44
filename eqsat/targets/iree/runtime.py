"""Compiles a module with IREE for this CPU, and runs it on one thread."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

from eqsat.errors import Error
from eqsat.ir.types import Array

FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-llvmcpu-stack-allocation-limit=131072",
    "--iree-opt-level=O3",
)
#: What the `iree` target's output is meant to be compiled with, beside `FLAGS`.
TILING = ("--iree-opt-data-tiling",)


def require_iree() -> None:
    names = ("iree", "iree.compiler", "iree.runtime")
    if not all(importlib.util.find_spec(name) for name in names):
        raise Error(
            "measuring on IREE needs the `iree` extra: pip install 'eqsat[iree]'"
        )


def compile_(text: bytes, flags: Sequence[str] = TILING) -> bytes:
    require_iree()
    from iree.compiler import CompilerToolError, compile_str

    try:
        compiled: bytes = compile_str(text, extra_args=[*FLAGS, *flags])
    except CompilerToolError as error:
        cause = next((line for line in str(error).splitlines() if "error:" in line), "")
        raise Error(f"IREE cannot compile it: {cause[:300] or 'it crashed'}") from None
    return compiled


def load(compiled: bytes) -> Callable[[str, Sequence[Array]], Callable[[], list[Any]]]:
    """From a function's name and inputs to a call of it, which copies nothing."""
    from iree import runtime

    config = runtime.Config("local-sync")
    module = runtime.VmModule.copy_buffer(config.vm_instance, compiled)
    functions = runtime.load_vm_module(module, config)

    def bind(name: str, inputs: Sequence[Array]) -> Callable[[], list[Any]]:
        function = functions[name]
        arguments = [runtime.asdevicearray(config.device, x) for x in inputs]

        def call() -> list[Any]:
            results = function(*arguments)
            return list(results) if isinstance(results, tuple | list) else [results]

        return call

    return bind
