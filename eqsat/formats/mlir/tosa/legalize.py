"""Which neutral terms TOSA has an op for, and how the others come nearer to one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat.errors import Unsupported, require
from eqsat.formats.mlir.tosa.types import require_types, takes
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import is_static, product, static
from eqsat.ir.types import F32, I8, I32, Element, Type
from eqsat.ir.value import Op, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling
from eqsat.ops.constants import extent, splat_of

MAX_RANK = 6
#: TOSA's 8K level bounds a concat's operands, and a window's size, stride and padding.
MAX_OPERANDS, MAX_WINDOW = 64, 8192

Lower = Callable[[Value], Value]
_LOWERINGS: Registry[Op[...], Lower] = Registry()
_lowers = _LOWERINGS.of


def lower(v: Value) -> Value:
    if v.op is extent:
        return v
    if v.op not in _LOWERINGS:
        raise Unsupported(v.op.name)
    for x in (v, *v.args):
        require(x.rank <= MAX_RANK, "TOSA has no such rank")
        require(0 not in x.shape, "TOSA has no empty tensors")
        known = x.element.kind != "complex" and x.element.name != "index"
        require(known, f"TOSA has no {x.element}")
    return _LOWERINGS[v.op](v)


def spelling(v: Value) -> str:
    """The TOSA op for an elementwise term, and its NaN mode if it needs one."""
    element = v.args[-1].element
    if v.op in (ew.cast, ew.cast_unsigned):
        # `tosa.cast` reads true as 1, and other integers as signed.
        agrees = (v.op is ew.cast_unsigned) == (element.kind == "bool")
        require(agrees, f"TOSA has no {v.op.name} of {element}")
        require_types("cast", element, v.element)
        return "cast"
    if v.op is ew.clamp:
        low, high = map(splat_of, v.args[1:])
        fits = v.shape == v.args[0].shape and None not in (low, high) and low <= high
        name = "clamp" if fits else ""
    elif v.op is ew.div and element.is_float:
        inverts = splat_of(v.args[0]) == 1 and v.shape == v.args[1].shape
        name = "reciprocal" if inverts else ""
    else:
        name = ew.KINDS[v.op].tosa.get(element.kind, "")
    known = takes(name.partition(" ")[0], element)
    require(known, f"TOSA has no {v.op.name} of {element}")
    return name


@_lowers(*ew.KINDS)
def _elementwise(v: Value) -> Value:
    spelling(v)
    return v


@_lowers(mv.transpose, mv.reverse)
def _moves(v: Value) -> Value:
    require_types("movement", v.element)
    return v


@_lowers(mv.concat)
def _concat(v: Value) -> Value:
    if len(v.args) <= MAX_OPERANDS:
        return _moves(v)
    starts = range(0, len(v.args), MAX_OPERANDS)
    parts = [mv.concat(v.args[i : i + MAX_OPERANDS], v.axis) for i in starts]
    return mv.concat(parts, v.axis)


@_lowers(resampling.resize)
def _resize(v: Value) -> Value:
    kind = "bilinear resize" if v.bilinear else "nearest resize"
    require_types(kind, v.args[0].element, v.element)
    for n, d, offset, border in (v.rows, v.columns):
        in_range = -n <= offset < 16 * n and -16 * n <= border < n
        require(
            in_range and d < 16 * n and n <= min(2048, 256 * d),
            "TOSA has no such scale",
        )
    return v


@_lowers(mv.reshape, pr.depth_to_space)
def _reshape(v: Value) -> Value:
    require(sum(not is_static([n]) for n in v.shape) <= 1, "several sizes are dynamic")
    return _moves(v)


@_lowers(mv.broadcast)
def _broadcast(v: Value) -> Value:
    axes = zip(v.args[0].shape, v.shape, strict=True)
    static([size for n, m in axes if n != m for size in (n, m)])
    return _moves(v)


@_lowers(mv.slice_)
def _slice(v: Value) -> Value:
    [x], starts, steps = v.args, static(v.starts), static(mv.steps_of(v))
    static([size for size, n in zip(v.shape, x.shape, strict=True) if size != n])
    if not v.steps:
        return _moves(v)
    # Split the first strided axis into (size, step), and keep the first of each run.
    axis = next(i for i, step in enumerate(steps) if step > 1)
    size, step, zeros = int(v.shape[axis]), steps[axis], [0] * x.rank
    end = starts[axis] + size * step - int(x.shape[axis])
    x = mv.pad_or_crop(
        x, 0, mv.replaced(zeros, axis, -starts[axis]), mv.replaced(zeros, axis, end)
    )
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    runs = mv.reshape(x, (product(before), size, step, product(after)))
    x = mv.reshape(mv.slice_axis(runs, 2, 0, 1), (*before, size, *after))
    return mv.slice_(
        x, mv.replaced(starts, axis, 0), v.shape, mv.replaced(steps, axis, 1)
    )


@_lowers(mv.pad)
def _pad(v: Value) -> Value:
    static([*v.low, *v.high])
    require(not v.interior, "TOSA has no interior padding")
    return _moves(v)


@_lowers(mv.take)
def _take(v: Value) -> Value:
    [x], axis = v.args, v.axis
    require_types("gather", v.element)
    shape = static(
        [product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])]
    )
    if (x.shape, axis) == (shape, 1):
        return v
    return mv.reshape(mv.take(mv.reshape(x, shape), 1, v.indices), v.shape)


def _types(v: Value) -> tuple[Element, ...]:
    return v.args[0].element, v.args[1].element, v.element


@op
def centered_matmul(a: Value, b: Value, zero_points: pr.Pair) -> Type:
    """A batch of i8 products into i32, with a zero point taken from each operand."""
    return pr.matmul(a, b, I32).type


_lowers(centered_matmul, mv.assume)(lambda v: v)


def _narrowed(x: Value) -> tuple[Value, int]:
    """The i8 tensor that `x` widens, and its zero point."""
    if x.op in (mv.reshape, mv.transpose):
        inner, zero_point = _narrowed(x.args[0])
        return x.op.build((inner,), x.attrs), zero_point
    x, number = (x.args[0], splat_of(x.args[1])) if x.op is ew.sub else (x, 0)
    widens = x.op is ew.cast and x.args[0].element is I8
    require(widens and number in range(-128, 128), "TOSA has no such matmul")
    return x.args[0], number


@_lowers(pr.matmul)
def _matmul(v: Value) -> Value:
    if _types(v) == (I32,) * 3:
        (a, first), (b, second) = map(_narrowed, v.args)
        a, b = (mv.reshape(x, (1, *x.shape)[-3:]) for x in (a, b))
        return mv.reshape(centered_matmul(a, b, (first, second)), v.shape)
    if not takes("matmul", *_types(v)):
        require(v.element.is_float and v.element.bits <= 32, "TOSA has no such matmul")
        a, b = (ew.cast(x, F32) for x in v.args)
        return ew.cast(pr.matmul(a, b), v.element)
    if v.rank == 3:
        return v
    a, b = (mv.reshape(x, (1, *x.shape)) for x in v.args)
    return mv.reshape(pr.matmul(a, b, v.element), v.shape)


def _require_level(size: Sequence[int], window: pr.Window) -> None:
    spans = [k * gap for k, gap in zip(size, window.dilations, strict=True)]
    largest = max(*spans, *window.strides, *window.padding[0], *window.padding[1])
    require(largest <= MAX_WINDOW, "TOSA has no window so large")


def _whole_windows(
    x: Value, size: tuple[int, ...], window: pr.Window
) -> tuple[Value, pr.Window]:
    """TOSA's windows must end at the padded edge, so cut off what none reads."""
    padding, crop = [], []
    for n, k, stride, dilation, (low, high) in zip(
        x.shape[1:3], size, *window, strict=True
    ):
        spare = int((n + low + high - (k - 1) * dilation - 1) % stride)
        padding.append((low, max(high - spare, 0)))
        crop.append((0, min(high - spare, 0)))
    return pr.pad_image(x, (crop[0], crop[1])), window._replace(
        padding=(padding[0], padding[1])
    )


@_lowers(*pr.CONVOLUTIONS, pr.conv_transpose)
def _conv(v: Value) -> Value:
    x, w, bias = v.args
    require_types("convolution", *_types(v))
    require(v.op is not pr.grouped_conv or w.shape[3] == 1, "TOSA has no groups")
    size, window = static(pr.filter_size(w)), v.window
    _require_level(size, window)
    if v.op is pr.conv_transpose:
        sides = zip(window.padding, size, strict=True)
        require(all(min(pair) > -k for pair, k in sides), "it crops too much")
    else:
        x, window = _whole_windows(x, size, window)
    if bias.shape[:3] == (1, 1, 1):
        return v.op(x, w, bias, window, v.zero_points)
    zero = mv.full([1] * 4, 0, v.element)
    return ew.add(v.op(x, w, zero, window, v.zero_points), bias)


#: `IGNORE` after a space is the op's NaN mode.
REDUCTIONS = {
    ew.add: "reduce_sum",
    ew.mul: "reduce_product",
    ew.and_: "reduce_all",
    ew.or_: "reduce_any",
    ew.maximum: "reduce_max",
    ew.minimum: "reduce_min",
    ew.max_number: "reduce_max IGNORE",
    ew.min_number: "reduce_min IGNORE",
}


def reduction_name(v: Value) -> str:
    name = REDUCTIONS.get(v.combine, "")
    if v.op is reductions.pool:
        require("max" in name, "TOSA has no such pooling")
        name = name.replace("reduce_max", "max_pool2d")
    require(takes(name.partition(" ")[0], v.element), "TOSA has no such reduction")
    return name


@_lowers(reductions.reduce)
def _reduce(v: Value) -> Value:
    reduction_name(v)
    [x], (first, *rest) = v.args, v.axes
    if not rest:
        return v
    require(v.element.bits >= 32 or not v.element.is_float, "each step would round")
    return reductions.reduce(reductions.reduce(x, v.combine, rest), v.combine, [first])


@_lowers(reductions.pool)
def _pool(v: Value) -> Value:
    reduction_name(v)
    ends = v.window[::3] + v.strides[::3]
    require(v.rank == 4 and set(ends + v.dilations) == {1}, "it is no NHWC pooling")
    size, window = v.window[1:3], pr.Window(v.strides[1:3])
    _require_level(size, window)
    x, _ = _whole_windows(v.args[0], size, window)
    return v.op.build((x,), v.attrs)
