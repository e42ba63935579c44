"""A block of the input as neutral terms, and what may become of each of its ops."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from eqsat.errors import Unsupported
from eqsat.formats.mlir.lift import Lifted, Scope
from eqsat.formats.mlir.linalg.form import Form, read_form
from eqsat.formats.mlir.program import Block, Operation, Ssa
from eqsat.formats.mlir.shapes import as_size, holds
from eqsat.ir.sizes import Dim
from eqsat.ir.value import Value, postorder
from eqsat.ops.constants import empty, is_float_zero, leaf, literal
from eqsat.ops.movement import broadcast, reshape
from eqsat.pipeline.settings import Settings

#: Ops whose regions run in order, as a function's do.
_ENTERED = (
    "scf.",
    "affine.for",
    "affine.if",
    "memref.alloca_scope",
    "tosa.cond_if",
    "tosa.while_loop",
)
MEMREF_RESHAPES = ("memref.collapse_shape", "memref.expand_shape")


class Role(enum.Enum):
    PINNED = enum.auto()  #: unknown, or with effects: it stays, in its order
    SEALED = enum.auto()  #: it stays as it is if anything uses it
    FREE = enum.auto()  #: the same, for a constant, an empty tensor or a shape
    VALUE = enum.auto()  #: it may be replaced by equal terms


@dataclass(frozen=True, eq=False)
class Step:
    """One op of the block."""

    position: int
    op: Operation
    role: Role
    results: Sequence[Value | None] = ()
    #: The terms that it adds to those of earlier ops' results.
    own: Sequence[Value] = ()
    #: False where its terms assume the contents of an empty tensor.
    faithful: bool = True

    @property
    def operands(self) -> tuple[Ssa, ...]:
        return (*self.op.operands, *self.op.captures)


class Lifting(Scope):
    def __init__(
        self,
        block: Block,
        escaping: Sequence[Ssa],
        outer: Mapping[Ssa, Value],
        settings: Settings,
    ) -> None:
        """`escaping` are used by other blocks; `outer` has the constants around it."""
        captured = [v for op in block.operations for v in (*op.operands, *op.captures)]
        super().__init__({v: outer[v] for v in captured if v in outer})
        self.block, self.settings = block, settings
        self.used = {*captured, *escaping}
        #: The values that must be there, whatever is chosen.
        self.roots, self.escaping = list(escaping), escaping
        self.steps: list[Step] = []
        self.producers: dict[Ssa, Step] = {}
        self._results: set[Value] = set()
        for op in block.operations:
            step = self._step(op)
            self.steps.append(step)
            self.producers.update(dict.fromkeys(op.results, step))
            if step.role is not Role.VALUE:
                self.roots += step.operands

    def size(self, ssa: Ssa) -> Dim:
        if as_size(self.value(ssa)) is None:  # new ops will name this very value
            self.roots.append(ssa)
        return super().size(ssa)

    def _step(self, op: Operation) -> Step:
        position = len(self.steps)
        if op.name in MEMREF_RESHAPES:
            return Step(position, op, Role.SEALED)
        if _touches_memory(op) or op is self.block.operations[-1]:
            return Step(position, op, Role.PINNED)
        try:
            lifted = self.lift(op)
        except Unsupported:
            return Step(position, op, Role.PINNED)
        results = list(zip(op.results, lifted.results, strict=True))
        checks = not all(holds(condition) for condition, _ in lifted.checks)
        if checks or self._is_sealed(op, lifted):
            # It stays as it is, but its sizes are known.
            self.values.update({v: leaf(v, t.type) for v, t in results if t})
            return Step(position, op, Role.PINNED if checks else Role.SEALED)
        terms = [term for _, term in results if term]
        self._results.update(map(self.value, (*op.operands, *op.captures)))
        own = postorder(terms, self._results, constants=False)
        self._results.update(terms)
        self.values.update({ssa: term for ssa, term in results if term})
        role = (
            Role.FREE if len(terms) == 1 and self._is_free(op, terms[0]) else Role.VALUE
        )
        return Step(position, op, role, lifted.results, own, not lifted.assumes_zero)

    def _is_sealed(self, op: Operation, lifted: Lifted) -> bool:
        pairs = zip(op.results, lifted.results, strict=True)
        if any(term is None and ssa in self.used for ssa, term in pairs):
            return True
        settings = self.settings
        fixed = lifted.whole or (settings.numerics.exact and not lifted.exact)
        return fixed and settings.target.keeps(op)

    def _is_free(self, op: Operation, term: Value) -> bool:
        if op.results[0].type.kind == "shape":
            return True
        if not self.settings.target.keeps(op):
            return False
        if op.name == "tensor.empty" or not (op.operands or op.regions):
            return term.op is empty or term.is_constant
        if op.name == "tosa.identity":
            return is_float_zero(term)  # it hides a factor from upstream's folder
        given = [self.value(v) for v in (*op.operands, *op.captures)]
        read = [v for v in given if v.op is not empty]
        if term.op is not broadcast or not all(v.is_constant for v in (term, *read)):
            return False
        # A fill or a broadcast says in a few bytes what a constant would spell out.
        return any(
            _repeated(v) is _repeated(term) and v.type.size < term.type.size
            for v in read
        )

    def form(self, op: Operation) -> tuple[Form, list[Ssa]] | None:
        """The form and operands of a structured op that can be written again from them."""
        if op.indexing_maps is None or any(o.regions for o in op.body.operations):
            return None
        types = [v.type for v in op.operands]
        if not all(t.element and t.element_text == t.element.name for t in types):
            return None
        try:
            form, operands = read_form(self, op)
        except Unsupported:
            return None
        return (form, operands) if len(form.body) == 1 else None

    def constants(self) -> dict[Ssa, Value]:
        return {ssa: term for ssa, term in self.values.items() if term.is_constant}


def _touches_memory(op: Operation) -> bool:
    values = (*op.operands, *op.results, *op.captures)
    return op.name != "memref.dim" and any(v.type.kind == "memref" for v in values)


def _repeated(term: Value) -> Value:
    """What a term only repeats and reshapes."""
    while term.op in (broadcast, reshape):
        term = term.args[0]
    return reshape(term, ()) if term.op is literal and term.type.size == 1 else term


def liftings(
    op: Operation, settings: Settings, outer: Mapping[Ssa, Value] | None = None
) -> Iterator[Lifting]:
    """Every block that rules may work in, inner ones before those that hold them."""
    for region in op.regions:
        for block in region:
            others = [o for b in region if b is not block for o in b.operations]
            used = dict.fromkeys(v for o in others for v in (*o.operands, *o.captures))
            escaping = (
                [v for o in block.operations for v in o.results if v in used]
                if used
                else []
            )
            lifting = Lifting(block, escaping, outer or {}, settings)
            inner = [o for o in block.operations if o.regions and _is_entered(o)]
            constants = lifting.constants() if inner else {}
            for each in inner:
                yield from liftings(each, settings, constants)
            yield lifting


def _is_entered(op: Operation) -> bool:
    return op.name.startswith(_ENTERED) and not op.name.endswith(
        (".in_parallel", ".reduce")
    )
