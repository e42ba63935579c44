"""Structured ops that terms alone do not cover: on memrefs, or by plain loops."""

from __future__ import annotations

from eqsat.errors import Unsupported
from eqsat.formats.mlir.linalg.form import Form
from eqsat.formats.mlir.linalg.loops import extents
from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.scope import STRUCTURED
from eqsat.ir.affine import Affine
from eqsat.ir.sizes import Size, Symbol, render
from eqsat.targets.numpy.lowering.control import region
from eqsat.targets.numpy.lowering.lines import TICK, Lowerer, slots, statement


@statement(STRUCTURED)
def _structured(b: Lowerer, op: Operation) -> None:
    outputs = op.operands[-len(op.body.operations[-1].operands) :]
    try:
        lifted = b.lift(op)
    except Unsupported:
        lifted = None
    terms = [term for term in lifted.results if term] if lifted else []
    # A result that nothing reads needs no term, such as the argmax of a softmax.
    results = zip(op.results or outputs, lifted.results if lifted else (), strict=False)
    if lifted is None or any(v in b.used and not term for v, term in results):
        _loops(b, op)
    elif op.results:
        b.accept(op, lifted)
        if any(v.type.kind == "memref" for v in (*op.operands, *op.captures)):
            b.pin(op.results)
    else:
        b.check(lifted)
        targets = ", ".join(f"{b.name(v)}[...]" for v in outputs)
        parts = slots(len(terms))
        if len(terms) > 1:
            parts = f"map(fresh, [{parts}])"
        b.emit(f"{targets} = {parts}", *terms)


def _loops(b: Lowerer, op: Operation) -> None:
    """Run the body once for each point, in order."""
    maps = op.indexing_maps
    assert maps is not None
    inputs = len(maps) - len(op.body.operations[-1].operands)
    b.pin([*op.operands, *op.captures])
    for result, ssa in zip(op.results, op.operands[inputs:], strict=False):
        b.define(result, "fresh({0})", ssa)
    arrays = [*op.operands[:inputs], *(op.results or op.operands[inputs:])]
    shape = extents(Form(maps, inputs, (), ()), [b.value(v).shape for v in op.operands])
    outer, b.loops = b.loops, [f"i{op.id}_{i}" for i in range(len(shape))]
    places = [
        f"[position({', '.join(_subscript(r, b.loops) for r in m.results)})]"
        for m in maps
    ]

    def store(last: Operation) -> None:
        targets = zip(arrays[inputs:], places[inputs:], strict=True)
        left = ", ".join(b.name(array) + place for array, place in targets)
        b.emit(f"{left} = {slots(len(last.operands))}", *last.operands)

    with b.nested(f"for [{', '.join(b.loops)}] in np.ndindex({tuple(shape)}):"):
        b.emit(TICK)
        for argument, array, place in zip(
            op.body.arguments, arrays, places, strict=False
        ):
            b.define(argument, "{0}" + place * (array.type.kind != "scalar"), array)
        region(b, op.regions[0], store)
    b.loops = outer


def _subscript(index: Affine, loops: list[str]) -> str:
    """Source for an index, from the names of the loops."""
    unknowns = [Size.of(Symbol(i, None)) for i in range(len(loops))]
    return render(index.evaluate(unknowns), lambda symbol: loops[symbol.source])


@statement("linalg.index")
def _index(b: Lowerer, op: Operation) -> None:
    b.define(op.results[0], f"np.int64({b.loops[op.attributes['dim']]})")
