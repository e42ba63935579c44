"""The terms that a format can write for a target, and how any other becomes those."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from eqsat.errors import Declined, Unsupported
from eqsat.ir.value import Value, expand
from eqsat.ir.walks import in_build_order, postorder, rebuild
from eqsat.ops.constants import leaf


class Launch(NamedTuple):
    """One run of a kernel."""

    name: str  #: as the back end's profile has it. Equal layers share one.
    kind: str
    term: Value
    origin: Value | None  #: the term of the chosen graph that it is built around


class Schedule(dict[Value, Value]):
    """An equal term for each one under some roots, and the kernels that those run."""

    launches: Sequence[Launch] = ()
    #: Each term that no kernel computes after all, with the kernel's reason.
    declined: Sequence[tuple[Value, str]] = ()


@dataclass(frozen=True)
class Dialect:
    name: str
    #: The term itself if it can be written, else an equal term that is nearer to that.
    #: It raises `Unsupported` or `Declined` where the op's definition should be used.
    #: It is given no leaf and no constant.
    lower: Callable[[Value], Value]
    _: KW_ONLY
    #: Given a block's legal terms, operands first, and those that must stay: for each
    #: term that absorbs others, an equal term over the operands of those.
    fuse: Callable[[Sequence[Value], Set[Value]], Mapping[Value, Value]] | None = None
    #: An equal term that the back end gets right. It is given each final term.
    mend: Callable[[Value], Value] = lambda term: term
    #: Given a block's roots, an equal term for each under them, in the back end's own ops.
    schedule: Callable[[Sequence[Value]], Mapping[Value, Value]] | None = None
    #: Whether a term costs what the ops do that `lower` makes of it.
    priced_lowered: bool = False

    def step(self, value: Value) -> Value:
        if value.op.mlir_name:
            return value
        try:
            return self.lower(value)
        except (Unsupported, Declined):
            definition = expand(value)
            if definition is None:
                raise Unsupported(f"{self.name} has no {value.op.name}") from None
            return definition

    def legalize(self, value: Value, done: set[Value]) -> Value:
        """`value`, whose operands are legal, in ops that can be written.

        `done` holds the terms known to be legal, and gains the new ones.
        """
        if value in done or value.is_constant or value.op is leaf:
            return value
        lowered = self.step(value)
        if lowered is value:
            done.add(value)
            return value
        terms = in_build_order(postorder([lowered], done, constants=False))
        built = rebuild(terms, {}, lambda term: self.legalize(term, done))
        return built.get(lowered, lowered)

    def can_write(self, value: Value) -> bool:
        try:
            self.legalize(value, set(value.args))
        except (Unsupported, Declined):
            return False
        return True

    def finished(
        self, roots: Sequence[Value], written: Container[Value], fuse: bool
    ) -> dict[Value, Value]:
        """Each legal term between `written` and `roots`, once fused and mended."""
        terms = postorder(roots, written, constants=False)
        joined = self.fuse(terms, set(roots)) if fuse and self.fuse else {}
        final: dict[Value, Value] = {}
        for term in terms:
            new = joined.get(term, term)
            args = tuple(final.get(a, a) for a in new.args)
            again = new.op.build(args, new.attrs) if joined or args != new.args else new
            final[term] = self.mend(again)
        return final
