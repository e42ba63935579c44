"""One description for every structured op, named or generic: maps and a scalar body."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eqsat.errors import Unsupported
from eqsat.formats.mlir.flags import may_trap
from eqsat.formats.mlir.program import Block, Operation, Ssa
from eqsat.formats.mlir.scope import Scope, type_of
from eqsat.ir.affine import AffineMap
from eqsat.ir.types import INDEX, Element, Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ir.walks import postorder, rebuild
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import extent, leaf
from eqsat.ops.movement import gather, reshape

GENERIC = "linalg.generic"
# The attributes that a `Form` states in its own way.
STATED = (
    "indexing_maps iterator_types operandSegmentSizes kind cast strides dilations "
    "permutation dimensions doc library_call linalg.memoized_indexing_maps"
)


@dataclass(frozen=True)
class Operand:
    """Keys the leaf that stands for an operand in a body."""

    position: int


@dataclass(frozen=True)
class Loop:
    """Keys the leaf that stands for `linalg.index`."""

    loop: int


def argument(position: int, element: Element) -> Value:
    return leaf(Operand(position), Type((), element))


def index(loop: int) -> Value:
    return leaf(Loop(loop), Type((), INDEX))


class Form(NamedTuple):
    """A structured op. Its operands are the inputs, the outputs, then what it captures.

    The body is terms of rank 0 over `argument` and `index`. A captured tensor is a
    leaf of its own rank, which the body gathers from.
    """

    maps: tuple[AffineMap, ...]
    inputs: int
    reductions: tuple[int, ...]
    body: tuple[Value, ...]
    name: str = GENERIC
    syntax: str = ""  #: a named op's attributes: see `named.printed`
    extra: tuple[tuple[str, str], ...] = ()  #: discardable attributes, as printed
    checks: tuple[tuple[Value, str], ...] = ()

    @property
    def loops(self) -> int:
        return self.maps[0].rank

    @property
    def outputs(self) -> range:
        return range(self.inputs, len(self.maps))

    @property
    def generic(self) -> Form:
        return self._replace(name=GENERIC, syntax="")

    def reads(self, position: int) -> bool:
        return position in operands_in([*self.body, *(c for c, _ in self.checks)])

    def __repr__(self) -> str:
        return self.name


def leaves(terms: Sequence[Value]) -> list[Value]:
    return [v for v in postorder(terms, constants=False) if v.op is leaf]


def operands_in(terms: Sequence[Value]) -> set[int]:
    return {v.key.position for v in leaves(terms) if isinstance(v.key, Operand)}


def uses_index(terms: Sequence[Value]) -> bool:
    return any(isinstance(v.key, Loop) for v in leaves(terms))


@op
def structured(
    operands: Sequence[Value],
    form: Form,
    result: Type,
    origin: Operation | bool = False,
) -> Type:
    """A structured op itself, as opposed to its meaning.

    `origin` is the input's op that this is, True to write the form under the name that
    it has, or False to let the dialect name it.
    """
    return result


structured.foldable = False
structured.declare(Trait.SUMS)


def with_body(v: Value, change: Callable[[Value], Value]) -> Value:
    """A structured op with a change to each term of its body. It stays if none changes."""
    built = rebuild(postorder(v.form.body, constants=False), {}, change)
    body = tuple(built.get(term, term) for term in v.form.body)
    if body == v.form.body:
        return v
    return structured(v.args, v.form.generic._replace(body=body), v.type)


class Body(Scope):
    """Lifts a scalar region. Values from outside become further operands."""

    def __init__(self, outer: Scope, operands: int) -> None:
        super().__init__()
        self._outer = outer
        self._operands = operands
        self.captured: list[Ssa] = []
        self.checks: list[tuple[Value, str]] = []

    def value(self, ssa: Ssa) -> Value:
        if ssa not in self.values:
            found = self._outer.value(ssa)
            if ssa.type.kind != "scalar" or not found.is_constant:
                position = Operand(self._operands + len(self.captured))
                found = leaf(position, found.type)
                self.captured.append(ssa)
            self.values[ssa] = found
        return self.values[ssa]

    def run(self, block: Block, reached: Value | None = None) -> list[Value]:
        """What the block yields. `reached` is the condition under which it runs."""
        *inner, last = block.operations
        for each in inner:
            if reached and each.name == "cf.assert":
                holds = ew.or_(ew.xor(reached, 1), self.value(each.operands[0]))
                self.checks.append((holds, each.attributes["msg"]))
                continue
            if each.name == "scf.if":
                found = self._branches(each, reached)
            elif reached and may_trap(each):
                found = self._guarded(each, reached)
            else:
                found = self._results(each)
            self.values.update(zip(each.results, found, strict=True))
        return [self.value(v) for v in last.operands]

    def _branches(self, each: Operation, reached: Value | None) -> Sequence[Value]:
        condition = self.value(each.operands[0])
        then, otherwise = (
            self.run(region[0], ew.and_(reached, c) if reached else c) if region else []
            for region, c in zip(
                each.regions, (condition, ew.xor(condition, 1)), strict=True
            )
        )
        return [ew.select(condition, *two) for two in zip(then, otherwise, strict=True)]

    def _guarded(self, each: Operation, reached: Value) -> Sequence[Value]:
        """Terms compute both branches, so the idle one divides by 1 and reads at 0."""
        harmless = int(each.operands[0].type.kind == "scalar")
        given = {v: self.value(v) for v in each.operands[1:] if v.type.kind == "scalar"}
        self.values.update({v: ew.select(reached, given[v], harmless) for v in given})
        found = self._results(each)
        self.values.update(given)
        return found

    def _results(self, each: Operation) -> Sequence[Value]:
        if each.name == "linalg.index":
            return [index(each.attributes["dim"])]
        if each.name == "memref.load" and each.operands[1:]:
            return [gather([self.value(v) for v in each.operands])]
        if each.regions or any(v.type.kind != "scalar" for v in each.results):
            raise Unsupported(f"its body holds {each.name}")
        lifted = self.lift(each)
        self.checks += lifted.checks
        return [r for r in lifted.results if r]


def read_form(scope: Scope, op: Operation) -> tuple[Form, list[Ssa]]:
    """The form of a structured op, and all its operands."""
    maps = op.indexing_maps
    assert maps is not None
    body = Body(scope, len(maps))
    for i, ssa in enumerate(op.body.arguments):
        if ssa.type.kind != "scalar":
            raise Unsupported(f"its elements are {ssa.type}")
        body.values[ssa] = argument(i, type_of(ssa).element)
    results = tuple(body.run(op.body))
    inputs = len(maps) - len(results)
    written = {i for m in maps[inputs:] for r in m.results for i in r.loops}
    kinds = op.attributes.get("iterator_types")
    reductions = tuple(
        i
        for i in range(maps[0].rank)
        if (kinds[i] != "parallel" if kinds else i not in written)
    )
    extra = tuple((k, v) for k, v in op.printed.items() if k not in STATED.split())
    form = Form(
        maps, inputs, reductions, results, op.name, "", extra, tuple(body.checks)
    )
    return form, [*op.operands, *body.captured]


def instantiate(
    terms: Sequence[Value], bound: Mapping[Value, Value], rank: int
) -> list[Value]:
    """Scalar terms as tensors of this rank, with tensors in place of their leaves."""
    built = dict(bound)
    for term in postorder(terms, bound, constants=False):
        if term.op in (extent, reshape):  # a size, or all of a tensor of one element
            whole = built.get(term.args[0], term.args[0]) if term.args else term
            built[term] = reshape(whole, [1] * rank)
        else:
            args = [built.get(a) or reshape(a, [1] * rank) for a in term.args]
            built[term] = term.op.build(tuple(args), term.attrs)
    return [built.get(t) or reshape(t, [1] * rank) for t in terms]
