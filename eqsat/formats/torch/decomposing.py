"""A traced program without writes, and with each op that has no lift in simpler ones."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from eqsat.errors import Error
from eqsat.formats.torch.aten import LIFTS
from eqsat.formats.torch.tracing import Trace, exporting, require_pure, with_any_strides

#: Ops that stay whole, by how their names begin.
_WHOLE = (
    # PyTorch has to run their simpler forms too, which take more steps or fail.
    *("fft_", "stft", "istft", "linalg_eig", "linalg_svd", "linalg_cond"),
    # Their simpler forms give other results on some inputs.
    *("_softmax_backward_data", "multilabel_margin_loss", "soft_margin_loss"),
    *("multi_margin_loss", "linalg_matrix_power"),
    # Their simpler forms do not refuse what they refuse.
    *("binary_cross_entropy.", "quantile", "nanquantile", "bernoulli"),
)


def _on_floats(simpler: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
    """On bytes, the simpler form rounds otherwise."""
    return simpler(x, *args, **kwargs) if x.is_floating_point() else NotImplemented


@functools.cache
def _table() -> Mapping[Any, Callable[..., Any]]:
    table: dict[Any, Any] = torch.export.default_decompositions().materialize()
    cubic = torch.ops.aten.upsample_bicubic2d.vec
    table[cubic] = functools.partial(_on_floats, table[cubic])
    return {
        op: function
        for op, function in table.items()
        if not (op.__name__ in LIFTS or op.__name__.startswith(_WHOLE))
    }


@contextlib.contextmanager
def _sparing_whole_ops() -> Iterator[None]:
    """This one has a simpler form that PyTorch takes whatever the table says."""
    op = torch.ops.aten.multi_margin_loss.default
    kernels, op.py_kernels = op.py_kernels, {}
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels = kernels
        op._dispatch_cache.clear()


@_sparing_whole_ops()
def decomposed(trace: Trace) -> ExportedProgram:
    program: ExportedProgram
    table = _table()
    attempts: tuple[Callable[[], ExportedProgram], ...] = (
        lambda: trace.program.run_decompositions(dict(table)),
        lambda: with_any_strides(trace.program).run_decompositions(dict(table)),
    )
    for attempt in attempts:
        with contextlib.suppress(Error), exporting(trace.name, "PyTorch"):
            program = attempt()
            break
    else:
        with exporting(trace.name, "PyTorch"):
            program = trace.program.run_decompositions({})
    require_pure(program, trace.name)
    return program
