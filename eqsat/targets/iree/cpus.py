"""The CPU that IREE compiles for, and the instructions that its programs may use."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from eqsat import scratch
from eqsat.errors import Error
from eqsat.loader.folders import architecture

HOST = "host"
#: The features that a compiler uses unasked, or that a kernel asks for.
_IN_CODE = re.compile(
    r"sss?e[\d.]*a?|avx(?!10).*|fma|f16c|bmi2?|lzcnt|popcnt|movbe|gfni"
    r"|neon|dotprod|i8mm|bf16|fullfp16|sve2?"
)


class Cpu(NamedTuple):
    name: str  #: as LLVM has it, as are the features
    features: tuple[str, ...]
    #: Those that it has and the host lacks. What used them could not be checked.
    unused: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        off = ",".join(f"-{name}" for name in self.unused)
        own = [f"--iree-llvmcpu-target-cpu={self.name}"]
        return [*own, f"--iree-llvmcpu-target-cpu-features={off}"] if off else own

    @property
    def needs(self) -> dict[str, object]:
        """As a manifest says it."""
        features = [*filter(_IN_CODE.fullmatch, self.features)]
        return {"name": self.name, "architecture": architecture(), "features": features}


@functools.cache
def _features(name: str) -> frozenset[str]:
    from iree.compiler.tools.binaries import find_tool

    with scratch.folder() as folder:
        (folder / "in.mlir").write_text("module {}")
        command = [
            *(find_tool("iree-compile"), "in.mlir", "-o", "out.mlir"),
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            *("--compile-to=preprocessing", f"--iree-llvmcpu-target-cpu={name}"),
        ]
        status, errors = scratch.run(command, folder)
        if status or "Unknown CPU" in errors:
            usual = "x86-64-v3" if architecture() == "x86_64" else "neoverse-n1"
            raise Error(
                f"there is no CPU {name!r} of this machine's kind, {architecture()};"
                f" give LLVM's name for one, such as {usual}"
            )
        found = re.search(r'cpu_features = "(.*?)"', (folder / "out.mlir").read_text())
    # A later entry overrules an earlier one.
    signs = {x[1:]: x[0] for x in (found[1] if found else "").split(",") if x}
    return frozenset(feature for feature, sign in signs.items() if sign == "+")


def cpu_named(name: object = HOST) -> Cpu:
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]{1,40}", name, re.ASCII)):
        raise Error(f"cpu must be the name of a CPU, but is {name!r:.60}")
    own, host = _features(name), _features(HOST)
    unused = sorted(filter(_IN_CODE.fullmatch, own - host))
    return Cpu(name, (*sorted(own & host),), (*unused,))
