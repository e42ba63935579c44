"""A product in each format and for each instruction set, held to NumPy's in f64.

Where the host lacks an instruction set, its instructions are replaced by portable ops
that follow the vendors' manuals, and the real ones are only compiled.
"""

import functools
import operator
import platform

import numpy as np
import pytest
from helpers import graph_of, runner_of

import eqsat
from eqsat.extract.work import Stepped, assuming
from eqsat.ir.types import BF16, F16, F32, I8, I16, I32
from eqsat.ops.outliers import hadamard
from eqsat.targets import find_target, rates_of
from eqsat.targets.cpu import probes
from eqsat.targets.cpu.kernels import exact, narrow
from eqsat.targets.cpu.kernels.code import Code
from eqsat.targets.cpu.machine import Machine, host, writing_for
from eqsat.targets.cpu.ops import matmul_in
from eqsat.targets.iree import backend

pytestmark = pytest.mark.needs("iree")

AVX2 = "avx avx2 fma"
#: By LLVM's name for a CPU that has these features.
MACHINES = {
    "haswell": AVX2,
    "alderlake": f"{AVX2} avx_vnni",
    "skylake-avx512": f"{AVX2} avx512f",
    "znver4": f"{AVX2} avx512f avx512_vnni avx512_bf16",
    "neoverse-n1": "asimd asimddp",
}
#: The error of a row of the result, over its root mean square, for normal operands.
ERRORS = {
    exact.PAIRED: 2e-6,
    exact.HALVES[BF16]: 2e-6,
    exact.HALVES[F16]: 2e-6,
    narrow.INT16: 6e-4,
    narrow.INT16_BY_8: 0.015,
    narrow.BFLOAT16: 5e-3,
    narrow.INT8: 0.035,
    narrow.INT7: 0.05,
    narrow.WEIGHTS[8]: 0.015,
    narrow.WEIGHTS[4]: 0.25,
}


def parts(word, element, widen):
    """The elements of each lane, as vectors of 32 bits."""
    x = word.bits_as(element)
    count = x.lanes // word.bits_as(I32).lanes
    found = (x.code.shuffled(x, range(i, x.lanes, count)) for i in range(count))
    return [widen(each) for each in found]


def signed(x):
    return x.cast("extsi", I32)


def unsigned(x):
    return x.cast("extui", I32)


def dot(a, b, element, left=signed, right=signed):
    products = map(operator.mul, parts(a, element, left), parts(b, element, right))
    return functools.reduce(operator.add, products)


def as_float(x):
    return (unsigned(x) << 16).bits_as(F32)


def saturated_pairs(a, b):
    code, evens, odds = a.code, range(0, a.lanes, 2), range(1, a.lanes, 2)
    x, y = (
        unsigned(code.shuffled(a, i)) * signed(code.shuffled(b, i))
        for i in (evens, odds)
    )
    total = code.apply("arith.minsi", code.apply("arith.maxsi", x + y, -32768), 32767)
    return total.cast("trunci", I16)


MEANINGS = {
    "vfmadd231ps": lambda total, a, b: total.code.fma(a, b, total),
    "vpaddd": operator.add,
    "vpdpwssd": lambda total, a, b: total + dot(a, b, I16),
    "vpdpbusd": lambda total, a, b: total + dot(a, b, I8, unsigned),
    "vdpbf16ps": lambda total, a, b: total + dot(a, b, I16, as_float, as_float),
    "sdot": lambda total, a, b: total + dot(a, b, I8),
    "pmadd.ub": saturated_pairs,
    "pmaddubs": saturated_pairs,
    "pmadd": lambda a, b: dot(a, b, I16),
}


def meaning(name):
    return next(how for key, how in MEANINGS.items() if key in name)


@pytest.fixture(params=MACHINES)
def machine(request, monkeypatch):
    found = Machine.having(MACHINES[request.param])
    if not found.features <= host().features:
        monkeypatch.setattr(Code, "in_place", lambda _, text, *x: meaning(text)(*x))
        monkeypatch.setattr(Code, "intrinsic", lambda _, n, __, *x: meaning(n)(*x))
    with writing_for(found):
        yield found


def products(machine, shape, weights):
    """The formats that a CPU has, and a graph of the product in each."""
    builder = eqsat.Builder()
    x, w = builder.input(shape), builder.constant(weights)
    forms = [form for form in ERRORS if form.instruction_on(machine)]
    return forms, graph_of([x], [matmul_in(x, w, form) for form in forms])


def weights_of(*shape):
    """They are exact in bf16 and in f16, and their columns differ in size."""
    rng = np.random.default_rng(0)
    whole = np.rint(rng.standard_normal(shape) * 32).clip(-127, 127)
    return (whole * np.exp2(rng.integers(-9, -6, shape[-1]))).astype(np.float32)


def errors(found, wanted):
    return np.sqrt(((found - wanted) ** 2).mean(-1) / (wanted**2).mean(-1))


def test_each_format_on_any_rows(machine):
    w, rng = weights_of(1094, 53), np.random.default_rng(1)
    w[:, 0], w[:, 1] = 0.5, -0.5  # with a row of one sign, their sums are the largest
    forms, graph = products(machine, [None, len(w)], w)
    cpu = find_target("cpu")
    assert "linalg" not in str(cpu.document_of(graph))
    run = runner_of(cpu, graph)
    x = rng.standard_normal((211, len(w))).astype(np.float32)
    x[1], x[2], x[3], x[4] = 7, -7, x[3] * 1e30, x[4] * 1e-30
    odd = x.copy()
    odd[5], odd[6, 77], odd[7, -1] = 0, np.nan, np.inf
    wanted = x.astype(np.float64) @ w
    for form, found, beside, alone in zip(
        forms, run([x]), run([odd]), run([x[8:9]]), strict=True
    ):
        assert errors(found, wanted).max() < ERRORS[form], form
        assert not beside[5].any() and np.isnan(beside[6]).all(), form
        assert not np.isfinite(beside[7]).any(), form
        np.testing.assert_array_equal(beside[8:], found[8:], str(form))
        np.testing.assert_array_equal(alone, found[8:9], str(form))
        if form is exact.PAIRED:
            with np.errstate(invalid="ignore"):
                np.testing.assert_array_equal(beside[7], np.inf * w[-1])


def test_each_format_one_row_at_a_time():
    w, rng = weights_of(1096, 53), np.random.default_rng(1)
    forms, graph = products(host(), [None, len(w)], w)
    with assuming(lambda _: Stepped(64)):
        run = runner_of(find_target("cpu"), graph)
    for height in (1, 2, 3, 9):
        x = rng.standard_normal((height, len(w))).astype(np.float32)
        for form, found in zip(forms, run([x]), strict=True):
            assert errors(found, x.astype(np.float64) @ w).max() < ERRORS[form], form


def test_a_cpu_with_no_profile_measures_its_rates(monkeypatch):
    monkeypatch.undo()
    known = dict.fromkeys(rates_of(find_target("cpu", "cautious"), "cautious"), 1e-11)
    found = probes.measured(["tile multiply", "vector"], known | {"op": 1e-6})
    assert found.keys() == {"tile multiply", "vector"}
    assert all(1e-13 < seconds < 1e-8 for seconds in found.values())


def test_each_format_on_a_batch_of_matrices():
    w, rng = weights_of(3, 70, 131), np.random.default_rng(1)
    x = rng.standard_normal((3, 13, 70)).astype(np.float32)
    forms, graph = products(host(), x.shape, w)
    for form, found in zip(
        forms, runner_of(find_target("cpu"), graph)([x]), strict=True
    ):
        assert errors(found, x.astype(np.float64) @ w).max() < ERRORS[form], form


@pytest.mark.parametrize("block", [16, 64])
def test_a_rotation_is_part_of_preparing_a_row(block):
    w, builder = weights_of(192, 40), eqsat.Builder()
    x = builder.input([9, 192])
    product = matmul_in(hadamard(x * 2, block), builder.constant(w), narrow.WEIGHTS[8])
    cpu, graph = find_target("cpu"), graph_of([x], [product])
    assert str(cpu.document_of(graph)).count("flow.dispatch") == 2
    signs = [[(-1) ** (i & j).bit_count() for j in range(block)] for i in range(block)]
    rows = np.random.default_rng(1).standard_normal((9, 192)).astype(np.float32)
    wanted = 2 * rows @ np.kron(np.eye(192 // block), signs) @ w
    assert errors(runner_of(cpu, graph)([rows])[0], wanted).max() < 0.015


@pytest.mark.skipif(platform.system() != "Linux", reason="it names Linux's triples")
@pytest.mark.parametrize("name", MACHINES)
def test_the_real_instructions_compile(name, tmp_path):
    with writing_for(other := Machine.having(MACHINES[name])):
        _, graph = products(other, [24, 128], weights_of(128, 64))
        document = find_target("cpu").document_of(graph)
    backend.BACKEND.write(document, path := tmp_path / "products.vmfb")
    triple = f"{'aarch64' if 'asimd' in other.features else 'x86_64'}-unknown-linux-gnu"
    flags = (
        f"--iree-llvmcpu-target-cpu={name}",
        f"--iree-llvmcpu-target-triple={triple}",
    )
    backend.compile_file(path.with_suffix(".mlir"), path, flags)
    assert path.stat().st_size
