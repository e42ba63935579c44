"""Makes each dispatch compute with denormals, which IREE's runtime has the CPU take for 0.

The runtime has no option for that. So the compiler is given a transform that clears the
CPU's flags as each dispatch begins, and restores them as it ends.
"""

from __future__ import annotations

import contextlib
import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from eqsat.formats.mlir.emitter import quoted


class _Assembly(NamedTuple):
    clear: str  #: it leaves the old flags in $0
    restore: str
    register: str  #: the type of $0
    clobbered: str


# MXCSR moves only through memory, and a function may keep data in 128 bytes past the stack.
_X86 = _Assembly(
    "subq $$136, %rsp\nstmxcsr (%rsp)\nmovl (%rsp), $0\n"
    "andl $$~0x8040, (%rsp)\nldmxcsr (%rsp)\naddq $$136, %rsp",
    "subq $$136, %rsp\nmovl $0, (%rsp)\nldmxcsr (%rsp)\naddq $$136, %rsp",
    "i32",
    "~{flags},~{memory}",
)
_ARM = _Assembly(
    "mrs $0, fpcr\nand x9, $0, #~0x1000000\nmsr fpcr, x9",
    "msr fpcr, $0",
    "i64",
    "~{x9},~{memory}",
)
#: On other CPUs the runtime leaves denormals alone.
_MACHINES = {"x86_64": _X86, "amd64": _X86, "aarch64": _ARM, "arm64": _ARM}


def _transform(code: _Assembly) -> str:
    return f"""!op = !transform.any_op
module attributes {{transform.with_named_sequence}} {{
  util.func private @clear() {{
    %flags = llvm.inline_asm has_side_effects {quoted(code.clear)},
      "=r,{code.clobbered}" : () -> {code.register}
    util.return
  }}
  util.func private @restore(%flags: {code.register}) {{
    llvm.inline_asm has_side_effects {quoted(code.restore)},
      "r,{code.clobbered}" %flags : ({code.register}) -> ()
    util.return
  }}
  transform.named_sequence @__transform_main(%root: !op {{transform.readonly}}) {{
    %clear = transform.util.lookup_nearest_symbol_from_self @clear : !op
    %restore = transform.util.lookup_nearest_symbol_from_self @restore : !op
    %returns = transform.structured.match ops{{["func.return"]}} in %root : (!op) -> !op
    transform.foreach %returns : !op {{
    ^bb0(%last: !op):
      %function = transform.get_parent_op %last : (!op) -> !op
      %all = transform.structured.match in %function : (!op) -> !op
      %first, %rest = "transform.split_handle"(%all) <{{overflow_result = 1}}>
        : (!op) -> (!op, !op)
      transform.util.cast_and_call inline_call %clear before %first : (!op, !op) -> ()
      %made = transform.structured.match ops{{["llvm.inline_asm"]}}
        attributes {{constraints = "=r,{code.clobbered}"}} in %function : (!op) -> !op
      %flags = transform.get_result %made[0] : (!op) -> !transform.any_value
      transform.util.cast_and_call inline_call %restore(%flags) before %last
        : (!op, !transform.any_value, !op) -> ()
    }}
    transform.yield
  }}
}}"""


@contextlib.contextmanager
def flags(folder: Path) -> Iterator[list[str]]:
    """The flags for a compiler that runs in `folder`: a pipeline cannot spell every path."""
    code = _MACHINES.get(platform.machine().lower())
    if code is None:
        yield []
        return
    handle, name = tempfile.mkstemp(".mlir", dir=folder)
    try:
        with open(handle, "w", encoding="ascii") as file:
            file.write(_transform(code))
        step = "iree-preprocessing-transform-interpreter"
        pipeline = f"builtin.module({step}{{transform-spec-path={Path(name).name}}})"
        yield [f"--iree-hal-preprocess-executables-with={pipeline}"]
    finally:
        Path(name).unlink()
