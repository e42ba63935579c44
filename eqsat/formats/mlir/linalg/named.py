"""Recognises the forms that Linalg has a name for, by their maps and their bodies.

Each function gives the named form with its operands, or declines with the reason.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from eqsat.errors import Declined, require
from eqsat.formats.mlir.linalg.form import (
    Form,
    Operand,
    argument,
    operands_in,
)
from eqsat.ir.affine import Affine, AffineMap
from eqsat.ir.value import Value
from eqsat.ir.walks import substitute
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import leaf, splat_of

Named = tuple[Form, Sequence[Value]]
CATEGORY = "linalg.elementwise"

#: Each operand's axes, a letter for each loop; then the order of the summed loops.
#: In an image, a capital slides: `H` is read at `H * stride + h * dilation`.
_PRODUCTS = {
    "dot": "k k  k",
    "matvec": "mk k m k",
    "vecmat": "k kn n k",
    "matmul": "mk kn mn k",
    "batch_matvec": "bmk bk bm k",
    "batch_vecmat": "bk bkn bn k",
    "batch_matmul": "bmk bkn bmn k",
    "batch_reduce_matmul": "bmk bkn mn bk",
    "conv_1d": "W w W w",
    "conv_2d": "HW hw HW hw",
    "conv_3d": "DHW dhw DHW dhw",
    "conv_1d_nwc_wcf": "nWc wcf nWf wc",
    "conv_1d_ncw_fcw": "ncW fcw nfW cw",
    "conv_2d_nhwc_hwcf": "nHWc hwcf nHWf hwc",
    "conv_2d_nhwc_fhwc": "nHWc fhwc nHWf hwc",
    "conv_2d_nchw_fchw": "ncHW fchw nfHW chw",
    "conv_2d_ngchw_gfchw": "ngcHW gfchw ngfHW chw",
    "conv_2d_ngchw_fgchw": "ngcHW fgchw ngfHW chw",
    "conv_2d_nhwgc_gfhwc": "nHWgc gfhwc nHWgf hwc",
    "conv_3d_ndhwc_dhwcf": "nDHWc dhwcf nDHWf dhwc",
    "conv_3d_ncdhw_fcdhw": "ncDHW fcdhw nfDHW dhwc",
    "depthwise_conv_1d_nwc_wc": "nWc wc nWc w",
    "depthwise_conv_1d_ncw_cw": "ncW cw ncW w",
    "depthwise_conv_2d_nhwc_hwc": "nHWc hwc nHWc hw",
    "depthwise_conv_2d_nchw_chw": "ncHW chw ncHW hw",
    "depthwise_conv_2d_nhwc_hwcm": "nHWc hwcm nHWcm hw",
    "depthwise_conv_3d_ndhwc_dhwc": "nDHWc dhwc nDHWc dhw",
}
_POOLS = {
    ew.add: {"nhwc_sum": "nHWc hw nHWc hw", "nchw_sum": "ncHW hw ncHW hw"},
    ew.maximum: {"nhwc_max": "nHWc hw nHWc hw", "nchw_max": "ncHW hw ncHW hw"},
    ew.minimum: {"nhwc_min": "nHWc hw nHWc hw"},
}
#: These take `indexing_maps`, so either operand may be transposed.
_FLEXIBLE = ("matmul", "batch_matmul")


def printed(form: Form, operands: str, extra: str, arrow: str) -> str:
    """A named op's text after its name. In `syntax`, `|` parts the attributes."""
    before, inherent, after = form.syntax.split("|")
    if after:  # these have no result type, and their attributes come last
        return f"{operands} {after} {{{extra}}}"
    return (
        f"{before} {{{', '.join(filter(None, [inherent, extra]))}}} {operands}{arrow}"
    )


def _single(form: Form) -> Value:
    require(len(form.body) == 1, "it has several outputs")
    require(not form.checks, "its body asserts")
    return form.body[0]


def _rebuilt(
    form: Form,
    operands: Sequence[Value],
    items: Sequence[Value],
    body: Callable[..., Value],
) -> Named:
    """The form with these scalars of its body as its inputs, in this order."""
    maps, inputs = [], []
    for item in items:
        read = item.op is leaf and isinstance(item.key, Operand)
        require(read or item.is_constant, "its body holds more than one op")
        position = item.key.position if read else len(form.maps)
        require(position not in form.outputs, "its body reads its output")
        inputs.append(operands[position] if read else item)
        maps.append(
            form.maps[position] if position < form.inputs else AffineMap(form.loops, ())
        )
    used = operands_in(items)
    require(used >= set(range(form.inputs)), "its body leaves an input unread")
    result = body(*(argument(i, x.element) for i, x in enumerate(inputs)))
    changed = form._replace(
        maps=(*maps, form.maps[-1]), inputs=len(maps), body=(result,)
    )
    return changed, [*inputs, operands[form.inputs]]


def _parallel(form: Form) -> Form:
    """The form with its loops in the order of its output's axes."""
    order = form.maps[-1].permutation
    require(order is not None and not form.reductions, "not every loop is parallel")
    back = AffineMap.select(
        form.loops, [(order or ()).index(i) for i in range(form.loops)]
    )
    return form._replace(maps=tuple(m.after(back) for m in form.maps))


def _elementwise(form: Form, operands: Sequence[Value]) -> tuple[Named, str, str]:
    """A body of one op, and that op's name and its category's kind."""
    v = _single(form)
    require(v.op in ew.KINDS and not v.attrs, "its body is not one elementwise op")
    names = ew.KINDS[v.op].named, ew.KINDS[v.op].category
    items, body, element = v.args, v.op, v.args[-1].element
    if element.kind == "bool" and v.op is not ew.select:
        # On i1, Linalg's add is `or`, and it has nothing else but mul.
        name = {ew.or_: "add", ew.and_: "mul", ew.mul: "mul"}.get(v.op, "")
        names = name, name
    elif element.is_float and v.op is ew.div and splat_of(items[0]) == 1:
        names, items = ("reciprocal", "reciprocal"), items[1:]
        body = lambda x: ew.div(v.args[0], x)  # type: ignore[assignment]  # noqa: E731
    elif element.is_float and v.op is ew.mul and items[0] is items[1]:
        names, items = ("square", "square"), items[1:]
        body = lambda x: ew.mul(x, x)  # type: ignore[assignment]  # noqa: E731
    elif not element.is_float and (len(items) == 1 or v.op is ew.power):
        names = "", ""
    require(element.name != "index", "Linalg's elementwise ops take no index")
    require(len(set(items)) == len(items), "its body uses one argument twice")
    return _rebuilt(_parallel(form), operands, items, body), *names


def as_elementwise(form: Form, operands: Sequence[Value]) -> Named:
    (form, operands), name, _ = _elementwise(form, operands)
    require(name, "no named op has this body")
    plain = form.loops and all(m.is_identity for m in form.maps)
    require(plain, "a named op needs identity maps")
    return form._replace(name=f"linalg.{name}", syntax="||"), operands


def as_category(form: Form, operands: Sequence[Value]) -> Named:
    (form, operands), _, kind = _elementwise(form, operands)
    require(kind, "no kind has this body")
    projections = [m.projection for m in form.maps]
    plain = all(p is not None and None not in p for p in projections)
    require(plain, "a map is no projected permutation")
    syntax = f"kind=#linalg.elementwise_kind<{kind}> indexing_maps = {list(form.maps)}"
    return form._replace(name=CATEGORY, syntax=f"{syntax}||"), operands


def as_movement(form: Form, operands: Sequence[Value]) -> Named:
    """A copy, a fill, a transpose or a broadcast."""
    item = _single(form)
    form, operands = _rebuilt(_parallel(form), operands, [item], lambda x: x)
    loops = [i for i in form.maps[0].projection or () if i is not None]
    require(len(loops) == operands[0].rank, "its map is no projected permutation")
    if not loops and (operands[0].is_constant or is_scalar(operands[0])):
        name, syntax = "fill", "||"
    elif not form.loops:
        raise Declined("it has no loops")
    elif form.maps[0].is_identity:
        name, syntax = "copy", "||"
    elif len(loops) == form.loops:
        perm = [loops.index(i) for i in range(form.loops)]
        name, syntax = "transpose", f"||permutation = {perm}"
    else:
        require(loops == sorted(loops), "it both permutes and broadcasts")
        require(loops or is_tensor(operands[0]), "its input may be a scalar")
        added = [i for i in range(form.loops) if i not in loops]
        name, syntax = "broadcast", f"||dimensions = {added}"
    return form._replace(name=f"linalg.{name}", syntax=syntax), operands


def _kind_of(x: Value) -> str | None:
    return getattr(getattr(x.key, "type", None), "kind", None) if x.op is leaf else None


def is_scalar(x: Value) -> bool:
    return _kind_of(x) == "scalar"


def is_tensor(x: Value) -> bool:
    return _kind_of(x) in ("tensor", "memref")


def _fit(
    layout: str, maps: Sequence[AffineMap], reorder: bool
) -> list[tuple[int, int]]:
    """The stride and dilation of each sliding axis, if the maps have this layout."""
    image, *rest, summed = layout.split(" ")
    loops: dict[str, int | None] = {}
    for i, (letters, indexing) in enumerate(zip([image, *rest], maps, strict=True)):
        require(len(letters) == len(indexing.results), "")
        for letter, result in zip(letters, indexing.results, strict=True):
            if i or letter.islower():
                require(loops.setdefault(letter, result.single) == result.single, "")
    require(
        sorted(map(str, loops.values())) == sorted(map(str, range(maps[0].rank))), ""
    )
    order = [loops[letter] or 0 for letter in summed]
    require(reorder or order == sorted(order), "")
    steps = []
    for letter, result in zip(image, maps[0].results, strict=True):
        if letter.isupper():
            step, tap = loops[letter] or 0, loops[letter.lower()] or 0
            stride, dilation = ((result.linear or {}).get(i, 0) for i in (step, tap))
            slide = (
                Affine.loop(step).times(stride).plus(Affine.loop(tap).times(dilation))
            )
            require(result == slide and min(stride, dilation) > 0, "")
            steps.append((stride, dilation))
    return steps


def _layouts(name: str, layout: str) -> list[str]:
    if name not in _FLEXIBLE:
        return [layout]
    a, b, rest = layout.split(" ", 2)
    turned = [(x, x[:-2] + x[:-3:-1]) for x in (a, b)]
    return [f"{x} {y} {rest}" for x in turned[0] for y in turned[1]]


def _attributes(
    name: str, layout: str, steps: list[tuple[int, int]], unsigned: bool
) -> str:
    require(not unsigned or name in _FLEXIBLE, "")
    if name in _FLEXIBLE:
        *operands, summed = layout.split(" ")
        loops = operands[2] + summed
        maps = [AffineMap.select(len(loops), map(loops.index, x)) for x in operands]
        cast = "cast = #linalg.type_fn<cast_unsigned>" * unsigned
        return f"indexing_maps = {maps}|{cast}|"
    if name.count("_") < 2 or not steps:
        require(all(step == (1, 1) for step in steps), "")
        return "||"
    strides, dilations = (
        f"dense<{list(part)}> : tensor<{len(steps)}xi64>"
        for part in zip(*steps, strict=True)
    )
    return f"|strides = {strides}, dilations = {dilations}|"


def as_sum(form: Form, operands: Sequence[Value], reorder: bool = False) -> Named:
    """A matmul, a convolution or a pooling; `reorder` lets a float sum change order."""
    v = _single(form)
    own = argument(form.inputs, v.element)
    require(form.inputs == 2 and len(operands) == 3, "it has not two inputs")
    require(own in v.args and len(v.args) == 2, "it does not accumulate")
    require(
        v.element.kind != "bool" and v.element.name != "index", "it is not on numbers"
    )
    term = v.args[1 - v.args.index(own)]
    is_product = v.op is ew.add and term.op is ew.mul
    items = term.args if is_product else (term,)
    casts = {x.op for x in items if x.op in (ew.cast, ew.cast_unsigned)}
    read = {x.args[0] if x.op in casts else x for x in items}
    wanted = {argument(i, operands[i].element) for i in range(len(items))}
    require(read == wanted and len(casts) < 2, "its body is no product of its inputs")
    pools = {f"pooling_{k}": layout for k, layout in _POOLS.get(v.op, {}).items()}
    for name, plain in (_PRODUCTS if is_product else pools).items():
        for layout in _layouts(name, plain):
            for a, b in [(0, 1), (1, 0)][: len(items)]:
                with contextlib.suppress(Declined):
                    maps = (form.maps[a], form.maps[b], form.maps[2])
                    steps = _fit(layout, maps, reorder or v.element.is_integer)
                    syntax = _attributes(name, layout, steps, ew.cast_unsigned in casts)
                    found = form._replace(name=f"linalg.{name}", syntax=syntax)
                    return _ordered(found, operands, (a, b))
    raise Declined("no named op has these maps")


def _ordered(form: Form, operands: Sequence[Value], order: tuple[int, int]) -> Named:
    moved = {
        argument(old, operands[old].element): argument(new, operands[old].element)
        for new, old in enumerate(order)
    }
    maps = (*(form.maps[i] for i in order), form.maps[2])
    body = (substitute(form.body[0], moved),)
    return form._replace(maps=maps, body=body), [operands[i] for i in (*order, 2)]


def _accumulates(form: Form) -> bool:
    return form.reads(form.inputs)


def as_structural(form: Form, operands: Sequence[Value]) -> Named:
    """Any named op but an elementwise one."""
    return (as_sum if _accumulates(form) else as_movement)(form, operands)


def as_any_named(form: Form, operands: Sequence[Value]) -> Named:
    computes = _single(form).op in ew.KINDS and not _accumulates(form)
    return (as_elementwise if computes else as_structural)(form, operands)
