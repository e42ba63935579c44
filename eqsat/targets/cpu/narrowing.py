"""The kernels' narrow formats, as a budget takes them."""

from __future__ import annotations

import numpy as np

from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ops.products import conv, matmul
from eqsat.targets.cpu import forms
from eqsat.targets.cpu.kernels.formats import Format
from eqsat.targets.cpu.kernels.narrow import FORMATS
from eqsat.targets.cpu.machine import machine
from eqsat.targets.cpu.ops import matmul_in
from eqsat.targets.narrowing import Narrow, Narrowing


def _narrow(form: Format) -> Narrow:
    how, lanes = form.instruction, machine().lanes

    def column_noise(w: Array) -> Array:
        more = form.length(w.shape[-1], lanes) * form.per_word - w.shape[-1]
        return form.column_noise(np.pad(w, [(0, 0), (0, more)]), how, lanes)

    return Narrow(
        form.name,
        lambda x, w: matmul_in(x, w, form),
        lambda x: form.row_noise(x, how),
        column_noise,
    )


def _opened(v: Value) -> Value:
    if v.op is matmul_in:
        return matmul(v.args[0], v.args[1])
    return forms.form_of(v) if v.op is conv else v


NARROWING = Narrowing(
    lambda: [_narrow(form) for form in FORMATS if form.instruction_on(machine())],
    _opened,
)
