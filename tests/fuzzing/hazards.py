"""Programs on which a rewrite that holds for the real numbers goes wrong.

Each is accurate as it is written, so its results alone set the scale of an error.
"""

import re

import numpy as np

from eqsat import ops
from eqsat.ops import arithmetic as ew
from fuzzing import networks
from fuzzing.sketch import Program, Sketch

F64, I32 = ops.element("f64"), ops.element("i32")


def _moved(s, x):
    """x, often through a transpose that rules will move."""
    return ops.transpose(x, s.rng.sample(range(x.rank), x.rank)) if s.maybe(0.4) else x


def steps(rng):
    """Divisions and scales that lead into a rounding, on numbers at its very steps."""
    s, unit = Sketch(rng), rng.choice([3, 7, 41, 49, 0.1, 0.3, 0.0123, 255])
    x = s.input(
        [16, 12], draw=lambda n: s.values.integers(-200, 200, n) / 2 * np.float32(unit)
    )
    if s.maybe(0.2):
        divisor = s.input([1, 12], draw=lambda n: np.full(n, unit))
    else:
        divisor = s.constant(np.full(rng.choice([(1, 1), (1, 12)]), unit))
    factor = rng.choice([1, 1, 3, 0.7, 10])
    x = ops.div(ops.div(ops.mul(x, factor), divisor), factor)
    x = ops.sub(ops.add(x, 0.3), rng.choice([0.3, 1.3])) if s.maybe(0.3) else x
    x = ops.clamp(x, -90, 90) if s.maybe(0.3) else x
    step = rng.choice([ops.floor, ops.ceil, ew.round_, ew.round_even, None])
    y = step(_moved(s, x)) if step else ops.cast(_moved(s, x), I32)
    return s.program(ops.mul(y, unit) if step and s.maybe() else y, scale=0)


def far_from_zero(rng):
    """Data around a large number, which the program takes off before all else."""
    s, centre = Sketch(rng), rng.choice([1e4, 1e5, 1e6, 1e7, -3e6])
    x = s.input([2, 4, 6, 8], draw=lambda n: centre + s.values.standard_normal(n))
    if s.maybe(0.2):
        wide = ops.cast(x, F64)
        deviation = ops.sub(wide, s.mean(wide))
        variance = s.mean(ops.mul(deviation, deviation))
        return s.program(ops.cast(variance, x.element), scale=0)
    x = ops.sub(x, s.along(x, 1, centre)) if s.maybe() else ops.add(x, -centre)
    for step in rng.choices([ops.add, ops.mul, ops.sub, ops.div], k=rng.randint(0, 3)):
        x = step(x, rng.choice([0.4, 3, s.along(x, 1, 1)]))
    last = rng.choice(
        [_moved, _moved, networks.convolution, lambda s, x: s.linear(x, 5)]
    )
    return s.program(last(s, x), scale=0)


def half_precision(rng):
    """f16 whose values are all in range, though not by much."""
    s = Sketch(rng, "f16")

    def up_to(top):
        return lambda shape: s.values.uniform(top / 4, top, shape)

    kind = rng.randrange(3)
    if kind == 0:
        make = rng.choice([s.input, lambda shape, draw: s.constant(draw(shape))])
        x = s.input([1, 32, 4], draw=up_to(1e-3))
        for shape in ([1, 4, 48], [1, 48, 4]):
            x = ops.matmul(x, make(shape, draw=up_to(255)))
    elif kind == 1:
        x, w = s.input([1, 10, 10, 24], draw=up_to(3e4)), up_to(1 / 216)((24, 3, 3, 24))
        x = ops.conv(x, s.constant(w), s.weights(1, 1, 1, 24), ops.Window())
    else:
        top, factor = rng.choice([(1e-3, 2000), (6e4, 1 / 9000)])
        x = ops.mul(
            _moved(s, ops.mul(s.input([6, 8], draw=up_to(top)), factor)), factor
        )
    return s.program(x, scale=0)


def large_integers(rng):
    """Sums and products that stay inside i32 only in the order that they are written."""
    s, centre = Sketch(rng, "i32"), rng.choice([30000, -50000, 2**30 + 2**29])
    x = s.input([4, 5], draw=lambda n: centre + s.values.integers(-9, 9, n))
    x = _moved(s, ops.sub(x, centre))
    x = ops.mul(x, rng.choice([70000, 3])) if s.maybe(0.7) else x
    return s.program(ops.add(x, rng.choice([5, -centre])), scale=0)


def wide_sums(rng):
    """A convolution of i16 into i48, a type that TOSA cannot add."""
    s = Sketch(rng, "i16")
    x = ops.concat([s.input([1, 8, 8, rng.choice([4, 8])]) for _ in range(2)], 3)
    w = s.constant(s.values.integers(-7, 8, (2, 1, 1, x.shape[3])), "i8")
    bias = s.constant(s.values.integers(-7, 8, (1, 1, 1, 2)), "i48")
    y = ops.conv(x, w, bias, ops.Window())
    return Program(str(s.builder.build(y, dialect="tosa")), s.arrays, 0)


def _in_a_body(s, body, elements, arrays, table=None):
    """A generic from %a, %b, ... to %y, between transposes that it would be rid of."""
    types = [f"tensor<5x5x{element}>" for element in elements]
    out, lines, operands = types[0], [], []
    for i, type_ in enumerate(types):
        lines.append(f"%e{i} = tensor.empty() : {type_}")
        lines.append(
            f"%t{i} = linalg.transpose ins(%x{i} : {type_}) outs(%e{i} : {type_}) permutation = [1, 0]"
        )
        operands.append(f"%t{i}" if s.maybe(0.8) else f"%x{i}")
    arguments = [f"%x{i}: {type_}" for i, type_ in enumerate(types)]
    arguments += (
        [] if table is None else [f"%table: tensor<{len(table)}x{elements[0]}>"]
    )
    items = ", ".join(f"%{n}: {e}" for n, e in zip("abc", elements, strict=False))
    maps = ", ".join(["affine_map<(i, j) -> (i, j)>"] * (len(types) + 1))
    text = f"""func.func @main({", ".join(arguments)}) -> {out} {{
      {" ".join(lines)}
      %g = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel"]}}
          ins({", ".join(operands)} : {", ".join(types)}) outs(%e0 : {out}) {{
      ^bb0({items}, %out: {elements[0]}):
        {body}
        linalg.yield %y : {elements[0]}
      }} -> {out}
      %r = linalg.transpose ins(%g : {out}) outs(%e0 : {out}) permutation = [1, 0]
      return %r : {out}
    }}"""
    return Program(text, [*arrays, *([] if table is None else [table])], 0)


def guarded(rng):
    """A division or a load that would trap, were it not for its condition."""
    s = Sketch(rng)
    a = s.values.integers(-99, 99, (5, 5), np.int32)
    b = s.values.choice(np.int32([0, 0, 1, 2, 3, -(2**31), 2**31 - 1]), (5, 5))
    risky = rng.choice(
        [
            f"%q = arith.{name} %a, %b : i32"
            for name in ("divsi", "divui", "remsi", "remui", "floordivsi")
        ]
        + [
            "%i = arith.index_cast %b : i32 to index %q = tensor.extract %table[%i] : tensor<4xi32>"
        ]
        * 3
    )
    arms, arm = (
        [f"{{ {risky} scf.yield %q : i32 }}", "{ scf.yield %a : i32 }"],
        rng.randrange(2),
    )
    body = f"""%one = arith.constant 1 : i32
        %three = arith.constant 3 : i32
        %less = arith.subi %b, %one : i32
        %c = arith.cmpi {("ult", "uge")[arm]}, %less, %three : i32
        %y = scf.if %c -> i32 {arms[arm]} else {arms[1 - arm]}"""
    return _in_a_body(s, body, ["i32"] * 2, [a, b], np.int32([9, 8, 7, 6]))


def special_functions(rng):
    """An integer power of a negative base, or the tail of erfc."""
    s = Sketch(rng)
    if s.maybe(0.3):
        x = s.values.uniform(4, 6, (5, 5)).astype(np.float32)
        return _in_a_body(s, "%y = math.erfc %a : f32", ["f32"], [x])
    x = s.values.uniform(0.8, 1.2, (5, 5)) * s.values.choice([-1, 1], (5, 5))
    exponent = rng.choice(["%b", "%n"])
    body = f"""%n = arith.constant {rng.choice([-3, 2, 3, 5, 41])} : i32
        %y = math.fpowi %a, {exponent} : f32, i32"""
    arrays = [x.astype(np.float32), s.values.integers(-5, 9, (5, 5), np.int32)]
    return _in_a_body(s, body, ["f32", "i32"], arrays)


#: No oracle shows what these flags do. So `exposed` puts another op in the flagged one's
#: place, and a rewrite that takes it for the plain op, or the reverse, changes a value.
_STAND_INS = {
    "overflow<nsw>": "arith.xori",
    "overflow<nuw>": "arith.ori",
    "fastmath<nnan,ninf>": "math.copysign",
    "upward": "arith.maximumf",
    "downward": "arith.minimumf",
}
_FLAGGED = re.compile(rf"arith\.\w+ (%\w+, %\w+) ({'|'.join(_STAND_INS)})")


def exposed(text):
    return _FLAGGED.sub(lambda m: f"{_STAND_INS[m[2]]} {m[1]}", text)


def twins(rng):
    """One op with a flag and one without, on the same operands."""
    s, flag = Sketch(rng), rng.choice(list(_STAND_INS))
    element, dtype = ("i32", np.int32) if "overflow" in flag else ("f32", np.float32)
    name = f"arith.{rng.choice(['add', 'sub', 'mul'])}{element[0]} %a, %b"
    lines = [f"%plain = {name} : {element}", f"%flagged = {name} {flag} : {element}"]
    body = " ".join(
        [*rng.sample(lines, 2), f"%y = arith.select %c, %flagged, %plain : {element}"]
    )
    # A promise may be dropped, so only the plain op's values are looked at.
    chosen = s.values.random((5, 5)) < (0 if "<" in flag else 0.5)
    arrays = [*s.values.uniform(-99, 99, (2, 5, 5)).astype(dtype), chosen]
    return _in_a_body(s, body, [element, element, "i1"], arrays)


def with_flags(rng, program):
    """The program with a flag that changes no value, on the ops that take it."""
    place, flag = rng.choice(
        [(r"tosa\.(?:depthwise_)?conv2d [^{]*\{", "local_bound = true, ")]
        if program.dialect == "TOSA"
        else [
            (r"tensor\.pad %\w+ ", "nofold "),
            (
                rf"arith\.{rng.choice(['addf', 'mulf', 'divf'])} %\w+, %\w+ ",
                "fastmath<contract> ",
            ),
        ]
    )
    return program._replace(text=re.sub(place, lambda m: m[0] + flag, program.text))


def lost_flags(before, after, rules):
    """What the output no longer keeps to, given the rules that made it."""
    if "nofold" in before and "nofold" not in after:
        yield "it drops nofold"
    if "local_bound = true" in before and "transpose_conv2d" not in before:
        if any(
            "local_bound = true" not in op
            for op in re.findall(r"tosa\.(?:depthwise_)?conv2d.*", after)
        ):
            yield "it drops local_bound"
        if any(rule.startswith("winograd") for rule in rules):
            yield "it uses Winograd in spite of local_bound"
