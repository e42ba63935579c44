"""Functions, calls, branches and loops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from eqsat.errors import Unsupported
from eqsat.formats.mlir.linalg.lift_tensors import slice_geometry
from eqsat.formats.mlir.program import Block, Operation, Ssa
from eqsat.ir.sizes import Dim
from eqsat.ops.constants import dtype_source
from eqsat.targets.numpy.lowering.lines import TICK, Lowerer, slots, statement

Exit = Callable[[Operation], None]
_BRANCHES = ("cf.br", "cf.cond_br", "cf.switch")
_EXITS = (
    *("func.return", "memref.alloca_scope.return"),
    *("linalg.yield", "tensor.yield", "tosa.yield", "scf.yield"),
    *("scf.condition", "scf.reduce", "scf.reduce.return", "scf.forall.in_parallel"),
)
#: What may end a block, or stand in the region of an op that does.
TERMINATORS = (*_BRANCHES, *_EXITS, "tensor.parallel_insert_slice")


def _signless(b: Lowerer, variables: Sequence[Ssa]) -> None:
    """Take values from outside a function, where unsigned types are NumPy's."""
    for ssa in variables:
        if ssa.type.unsigned and ssa.type.element:
            name = b.name(ssa)
            b.emit(f"{name} = wrap({name}, {ssa.type.element.bits})")
    b.declare(variables)


def function(b: Lowerer) -> None:
    """Lower the lowerer's function."""
    op = b.function
    arguments = op.body.arguments
    b.names.update({ssa: f"arg{i}" for i, ssa in enumerate(arguments)})

    def leave(last: Operation) -> None:
        parts = []
        for i, ssa in enumerate(last.operands):
            part = f"{{{i}}}" if ssa.type.kind == "memref" else f"fresh({{{i}}})"
            if ssa.type.unsigned and ssa.type.element:
                part = f"unsigned({part}, {ssa.type.element.bits})"
            parts.append(part)
        b.emit(f"return {', '.join(parts)}".strip(), *last.operands)

    header = f"def {b.symbols.names[op]}({', '.join(map(b.name, arguments))}):"
    b.emit('@np.errstate(all="ignore")')
    with b.at(op), b.nested(header):
        types = ", ".join(ssa.type.text for ssa in arguments)
        summary = _escaped(f"@{op.attributes['sym_name']}({types})")
        b.emit('"""{0}"""', summary)
        _signless(b, arguments)
        region(b, op.regions[0], leave)


def _escaped(text: str) -> str:
    return text.encode("unicode_escape").decode().replace('"', '\\"')


@statement("func.call")
def _call(b: Lowerer, op: Operation) -> None:
    callee = b.symbols.find(b.function, op.attributes["callee"])
    if callee not in b.symbols.names:
        raise Unsupported(f"@{op.attributes['callee']} has no body")
    b.callees.append(callee)
    targets = ", ".join(map(b.name, op.results)) + " = " * bool(op.results)
    b.emit(TICK)
    call = f"{b.symbols.names[callee]}({slots(len(op.operands))})"
    b.emit(targets + call, *op.operands)
    _signless(b, op.results)


def region(b: Lowerer, blocks: Sequence[Block], leave: Exit) -> None:
    """Lower blocks whose first has its arguments; `leave` lowers the ways out."""
    if len(blocks) == 1:
        _leave(b, b.run(blocks[0]), leave)
        return
    label = f"block{blocks[0].operations[0].id}"
    used = {
        block: {v for op in block.operations for v in (*op.operands, *op.captures)}
        for block in blocks
    }
    order = [0]  # a block comes after those that dominate it
    b.emit(f"{label} = 0")
    with b.nested("while True:"):
        b.emit(TICK)
        for i in order:
            with b.nested(f"if {label} == {i}:"):
                b.declare(blocks[i].arguments if i else ())
                last = b.run(blocks[i])
                others = [used[other] for other in blocks if other is not blocks[i]]
                own = (r for op in blocks[i].operations for r in op.results)
                b.pin([r for r in own if any(r in each for each in others)])
                order += [j for j in dict.fromkeys(last.successors) if j not in order]
                if last.successors:
                    with b.at(last):
                        _branch(b, last, blocks, label)
                else:
                    _leave(b, last, leave)
                    if last.name != "func.return":
                        b.emit("break")


def _leave(b: Lowerer, last: Operation, leave: Exit) -> None:
    with b.at(last):
        if last.name not in _EXITS:
            raise Unsupported("it is not known")
        leave(last)


def _branch(b: Lowerer, op: Operation, blocks: Sequence[Block], label: str) -> None:
    if op.name not in _BRANCHES:
        raise Unsupported("it is not known")
    headers = ["else:"] * len(op.successors)
    if op.name == "cf.cond_br":
        headers[0] = "if {0}:"
    elif len(headers) > 1:
        cases = op.attributes["case_values"]
        if isinstance(cases, str):
            cases = (
                cases[cases.index("<") + 1 : cases.index(">")].strip("[]").split(",")
            )
        else:
            cases = cases.array.tolist()
        cases = [int(case) for case in cases]
        headers = [f"if {{0}} not in {cases}:", *(f"elif {{0}} == {c}:" for c in cases)]
    b.pin(op.operands)
    rest = iter(op.operands[op.name != "cf.br" :])
    for header, target in zip(headers, op.successors, strict=True):
        arguments = blocks[target].arguments
        lone = len(headers) == 1
        with contextlib.nullcontext() if lone else b.nested(header, op.operands[0]):
            b.assign(arguments, [next(rest) for _ in arguments])
            b.emit(f"{label} = {target}")


def _yields(b: Lowerer, blocks: Sequence[Block], variables: Sequence[Ssa]) -> None:
    """Lower a region that ends by setting these variables."""
    if blocks:
        region(b, blocks, lambda last: b.assign(variables, last.operands))


def _given(b: Lowerer, block: Block, values: Sequence[Ssa]) -> None:
    for argument, ssa in zip(block.arguments, values, strict=False):
        if ssa.type.kind == "memref":
            b.define(argument, "{0}", ssa)
        else:
            b.values[argument] = b.value(ssa)


@statement("scf.execute_region", "memref.alloca_scope")
def _execute(b: Lowerer, op: Operation) -> None:
    b.pin(op.captures)
    _yields(b, op.regions[0], op.results)
    b.declare(op.results)


@statement("scf.if", "tosa.cond_if")
def _if(b: Lowerer, op: Operation) -> None:
    b.pin([*op.operands, *op.captures])
    for header, blocks in zip(("if {0}:", "else:"), op.regions, strict=True):
        if blocks:
            with b.nested(header, op.operands[0]):
                _given(b, blocks[0], op.operands[1:])
                _yields(b, blocks, op.results)
    b.declare(op.results)


@statement("scf.index_switch")
def _switch(b: Lowerer, op: Operation) -> None:
    b.pin([*op.operands, *op.captures])
    cases = list(op.attributes["cases"])
    headers = [f"if {{0}} not in {cases}:", *(f"elif {{0}} == {c}:" for c in cases)]
    for header, blocks in zip(headers, op.regions, strict=True):
        with b.nested(header, op.operands[0]):
            _yields(b, blocks, op.results)
    b.declare(op.results)


def _counter(b: Lowerer, ssa: Ssa, source: str) -> None:
    element = ssa.type.element
    assert element
    b.define(ssa, f"{dtype_source(element)}({source})")


@statement("scf.for")
def _for(b: Lowerer, op: Operation) -> None:
    counter, *carried = op.body.arguments
    element = b.value(counter).element
    b.pin(op.captures)
    b.assign(carried, op.operands[3:])
    bounds, index = slots(3), f"i{op.id}"
    is_unsigned = "unsignedCmp" in op.attributes
    if is_unsigned:
        bounds = ", ".join(f"unsigned({{{i}}}, {element.bits})" for i in range(3))
    with b.nested(f"for {index} in range({bounds}):", *op.operands[:3]):
        b.emit(TICK)
        wrapped = f"wrap(np.uint64({index}), {element.bits})"
        _counter(b, counter, wrapped if is_unsigned else index)
        b.declare(carried)
        _yields(b, op.regions[0], carried)
    b.assign(op.results, carried)
    b.declare(op.results)


@statement("scf.while", "tosa.while_loop")
def _while(b: Lowerer, op: Operation) -> None:
    before, after = op.regions
    carried = before[0].arguments
    b.pin(op.captures)
    b.assign(carried, op.operands)
    with b.nested("while True:"):
        b.emit(TICK)
        b.declare(carried)
        last = b.run(before[0])
        passed = last.operands[1:] if op.name == "scf.while" else carried
        b.assign(op.results, passed)
        with b.nested("if not {0}:", last.operands[0]):
            b.emit("break")
        b.declare(op.results)
        _given(b, after[0], op.results)
        _yields(b, after, carried)
    b.declare(op.results)


@contextlib.contextmanager
def _grid(b: Lowerer, op: Operation, bounds: Sequence[Sequence[Dim]]) -> Iterator[None]:
    """Loops over the first arguments of the op's body, from starts, stops and steps."""
    with contextlib.ExitStack() as loops:
        for ssa, *each in zip(op.body.arguments, *bounds, strict=False):
            loops.enter_context(b.nested(f"for i{ssa.id}_0 in range{tuple(each)}:"))
            b.emit(TICK)
            _counter(b, ssa, f"i{ssa.id}_0")
        yield


@statement("scf.parallel")
def _parallel(b: Lowerer, op: Operation) -> None:
    *groups, initial = op.operand_groups()
    b.pin(op.captures)
    b.assign(op.results, initial)
    with _grid(b, op, [[b.size(v) for v in group] for group in groups]):
        last = b.run(op.body)
        for total, item, blocks in zip(
            op.results, last.operands, last.regions, strict=True
        ):
            b.declare([total])
            _given(b, blocks[0], [total, item])
            _yields(b, blocks, [total])
    b.declare(op.results)


@statement("scf.forall")
def _forall(b: Lowerer, op: Operation) -> None:
    *groups, initial = op.operand_groups()
    keys = "staticLowerBound", "staticUpperBound", "staticStep"
    bounds = [b.mixed(op.attributes[k], g) for k, g in zip(keys, groups, strict=True)]
    shared = op.body.arguments[len(bounds[0]) :]
    b.pin([*initial, *op.captures])
    _given(b, Block(shared, ()), initial)
    for result, ssa in zip(op.results, initial, strict=True):
        b.define(result, "fresh({0})", ssa)
    with _grid(b, op, bounds):
        for write in b.run(op.body).body.operations:
            with b.at(write):
                if write.name != "tensor.parallel_insert_slice":
                    raise Unsupported("it is not known")
                part, target = write.operands[:2]
                starts, sizes, steps = slice_geometry(b, write)
                whole = b.name(op.results[shared.index(target)])
                place = f"subview({whole}, {starts}, {sizes}, {steps})"
                b.emit(f"{place}[...] = {{0}}.reshape({sizes})", part)
