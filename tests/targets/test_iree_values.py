"""Each elementwise op on IREE over its whole domain, held to the C library and to Python."""

import itertools
import math
import operator

import numpy as np
import pytest
from helpers import DTYPES, graph_of

import eqsat
from eqsat.ops import arithmetic as ew
from eqsat.targets import find_target
from eqsat.targets.iree.backend import BACKEND
from eqsat.targets.iree.special import computes

pytestmark = [pytest.mark.needs("iree"), pytest.mark.filterwarnings("ignore:.*encount")]

_ALIKE = "exp exp2 expm1 log log2 log10 log1p cbrt sqrt sin cos tan sinh cosh tanh"
_INVERSES = "asin acos atan asinh acosh atanh atan2"
FUNCTIONS = {
    **{ew.OPS[n]: getattr(np, n) for n in _ALIKE.split()},
    **{ew.OPS[n]: getattr(np, f"arc{n[1:]}") for n in _INVERSES.split()},
    **{ew.OPS[n]: getattr(np, n) for n in ("isinf", "isnan", "isfinite", "power")},
    ew.erf: np.vectorize(math.erf),
    ew.erfc: np.vectorize(math.erfc),
    ew.round_even: np.rint,
    ew.rem: np.fmod,
    ew.div: np.divide,
    ew.max_number: np.fmax,
    ew.min_number: np.fmin,
    ew.maximum: np.maximum,
    ew.minimum: np.minimum,
}
#: Of two zeros, NumPy's give either.
_EXTREMES = (ew.max_number, ew.min_number, ew.maximum, ew.minimum)


@pytest.fixture
def run(tmp_path):
    """Compiles `results` of inputs like the arrays, but of a dynamic length, and runs it."""

    def run(results, arrays, element, in_dispatches=False, threads=1):
        b, target = eqsat.Builder(), find_target("cpu" if in_dispatches else "iree")
        first = b.input([None, *arrays[0].shape[1:]], element)
        inputs = [first, *(b.input(first.shape, element) for _ in arrays[1:])]
        document = target.document_of(graph_of(inputs, results(*inputs)))
        assert ("linalg" not in str(document)) == in_dispatches
        BACKEND.build(document, tmp_path / "a program.vmfb")
        return BACKEND.load(tmp_path / "a program.vmfb", "main", threads)(arrays)

    return run


def floats(dtype):
    """Two operands: every pair of odd numbers, any bits at all, and ordinary numbers."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    odd = [0.0, 0.5, 1, 2, 2.5, 3, 27, 1000, math.pi, 88.7, 89.3, 95, 710.3, 740]
    odd += [math.inf, math.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    odd = np.array([*odd, *(-n for n in odd)], dtype)
    drawn = [rng.integers(0, 256, 4000 * limits.bits // 8, np.uint8).view(dtype)]
    drawn += [(rng.standard_normal(1001) * scale).astype(dtype) for scale in (0.5, 30)]
    drawn = np.concatenate(drawn) * 1  # no NaN signals
    return [np.r_[x.ravel(), rng.permutation(drawn)] for x in np.meshgrid(odd, odd)]


def assert_accurate(op, found, arrays):
    wanted = FUNCTIONS[op](*(x.astype(float) for x in arrays[: op.arity]))
    wanted = wanted.astype(found.dtype)
    if found.dtype == bool:
        return np.testing.assert_array_equal(found, wanted, op.name)
    limits = np.finfo(found.dtype)
    steps = 1 if limits.bits == 16 else 8 if op is ew.power else 5
    bounds = steps * float(limits.eps), steps * float(limits.smallest_subnormal)
    np.testing.assert_allclose(found.astype(float), wanted, *bounds, err_msg=op.name)
    zeros = (wanted == 0) & (op not in _EXTREMES)
    return np.testing.assert_array_equal(
        *np.signbit([found, wanted])[:, zeros], op.name
    )


@pytest.mark.parametrize("element", ["f16", "f32", "f64"])
def test_functions_are_accurate_everywhere(run, element):
    arrays = floats(DTYPES[element])
    ops = [op for op in FUNCTIONS if computes(op, eqsat.ops.element(element))]
    assert len(ops) >= len(FUNCTIONS) - 1
    found = run(lambda *xs: [op(*xs[: op.arity]) for op in ops], arrays, element)
    for op, each in zip(ops, found, strict=True):
        assert_accurate(op, each, arrays)


@pytest.mark.parametrize("threads", [1, 2])
def test_functions_are_accurate_in_dispatches(run, threads):
    arrays = [np.resize(x, (1000, 20)) for x in floats(np.float32)]
    ops = [ew.exp, ew.log, ew.tanh, ew.erf, ew.sqrt, ew.div, ew.maximum, ew.minimum]
    found = run(
        lambda *xs: [op(*xs[: op.arity]) for op in ops], arrays, "f32", True, threads
    )
    for op, each in zip(ops, found, strict=True):
        assert_accurate(op, each, arrays)


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_whole_results_are_exact(run, element):
    """A `floor` or a cast would turn a last bit into a whole 1."""
    n = np.arange(11)

    def results(n, twos, tens, cubes):
        logarithms = [ew.log2(twos), ew.log10(tens), ew.cbrt(cubes)]
        powers = [ew.exp2(n), ew.power(10, n), ew.power(n, n * 0 + 3), ew.power(n, 3)]
        return [*logarithms, *powers]

    arrays = [x.astype(DTYPES[element]) for x in (n, 2**n, 10**n, n**3)]
    found = run(results, arrays, element)
    np.testing.assert_array_equal(found, [n, n, n, *arrays[1:], n**3])


def test_denormals_that_arise_within(run):
    def results(x):
        return [ew.exp(x) / ew.exp(x + 1), ew.log(ew.exp(x))]

    x = np.full((3, 16), -95, np.float32)
    for in_dispatches in (False, True):
        ratio, back = run(results, [x], "f32", in_dispatches)
        np.testing.assert_allclose(ratio, 1 / math.e, 1e-3)
        np.testing.assert_allclose(back, x, 1e-5)
    assert np.float32(1e-40) * np.float32(1) > 0  # the caller's flags are as they were


def test_a_denormal_sum_divides():
    b, x = eqsat.Builder(), np.linspace(1, 2, 16, dtype="f")
    term = b.input([16])
    module = b.build(term / eqsat.ops.reduce(term, ew.add, [0]))
    fast = eqsat.compile(module, x, measure=False)
    np.testing.assert_allclose(fast(x * np.float32(1e-40)), x / x.sum(), 1e-4)


def _truncated(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


@pytest.mark.parametrize("bits", [8, 64])
def test_integer_ops_have_a_result_for_all_operands(run, bits):
    size = 1 << bits

    def unless_zero(divide):
        return lambda x, y: divide(x, y) if y else 0

    wanted = {
        ew.div: unless_zero(_truncated),
        ew.floor_div: unless_zero(operator.floordiv),
        ew.ceil_div: unless_zero(lambda x, y: -(-x // y)),
        ew.rem: unless_zero(lambda x, y: x - y * _truncated(x, y)),
        ew.div_unsigned: unless_zero(lambda x, y: (x % size) // (y % size)),
        ew.rem_unsigned: unless_zero(lambda x, y: (x % size) % (y % size)),
        ew.shift_left: lambda x, y: x << min(y % size, bits),
        ew.shift_right: lambda x, y: x >> min(y % size, bits),
        ew.shift_right_unsigned: lambda x, y: x % size >> min(y % size, bits),
        ew.power: lambda x, y: pow(x, abs(y), size) if y >= 0 or abs(x) == 1 else 0,
    }
    numbers = [0, 1, -1, 2, 3, -7, bits, -size // 2, size // 2 - 1]
    pairs = list(itertools.product(numbers, numbers))
    arrays = list(np.array(pairs, f"int{bits}").T)
    found = run(lambda x, y: [op(x, y) for op in wanted], arrays, f"i{bits}")
    for (op, function), each in zip(wanted.items(), found, strict=True):
        right = [function(x, y) % size for x, y in pairs]
        assert [n % size for n in each.tolist()] == right, op.name


def test_floats_wrap_around_in_narrow_integers(run):
    x = np.float32([-1.5, 0.9, 127.9, 200, 255.5, 300, -129, 40000, 70000, 2e9])
    casts = [*itertools.product((ew.cast, ew.cast_unsigned), (8, 16, 32))]
    found = run(
        lambda x: [op(x, eqsat.ops.element(f"i{n}")) for op, n in casts], [x], "f32"
    )
    for (_, bits), each in zip(casts, found, strict=True):
        assert [n % 2**bits for n in each.tolist()] == [int(n) % 2**bits for n in x]


def test_functions_of_complex_numbers(run):
    z = np.complex64([0, 3 + 4j, -2, -1e30 + 1e30j, 1e-30j, -1 + 1e6j, -5 - 0.1j])
    ops = {ew.modulus: np.abs, ew.angle: np.angle, ew.exp: np.exp}
    found = run(lambda z: [op(z) for op in ops], [z], "complex<f32>")
    for function, each in zip(ops.values(), found, strict=True):
        np.testing.assert_allclose(each, function(z.astype(complex)), 1e-6)
