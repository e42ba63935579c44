"""What a rule learns when it looks at the op, the operands or an attribute of a term."""

from __future__ import annotations

from typing import Any

from eqsat.errors import require
from eqsat.ir.value import Op, Trait
from eqsat.ops.constants import leaf
from eqsat.prover.cases import Varying
from eqsat.prover.left import Left
from eqsat.prover.paths import NoProof
from eqsat.prover.symbols import Symbolic, Unknown
from eqsat.prover.tensors import Operand, Tensor


class Origin(Symbolic):
    """The op of a pattern's operand. If a rule finds it to be some op, it becomes that."""

    def __init__(self, x: Operand, left: Left) -> None:
        self._x, self._left, self.path = x, left, x.path

    def compared(self, kind: str, other: Any) -> Any:
        x = self._x
        if kind not in ("Eq", "NotEq") or not isinstance(other, Op):
            return Unknown(self.path)
        if other not in x.answers:
            is_free = not any(
                found for op, found in x.answers.items() if isinstance(op, Op)
            )
            x.answers[other] = is_free and self.path.choose([False, True])
            if x.answers[other] and other is not leaf:
                self._left.become(x, other)
                _require_plain(x, self._left)
        return x.answers[other] == (kind == "Eq")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise NoProof("it looks at how an operand was made")


def _require_plain(x: Operand, left: Left) -> None:
    """An operand was built as it is, so its simplifier had nothing to offer.

    Otherwise a broadcast could be of a broadcast, and so on without end.
    """
    assert x.same_as and x.same_as.made
    op, args, attrs = x.same_as.made
    if op.simplifier and not left.is_simplifying:
        left.is_simplifying = True
        simpler = x.world.call(op.simplifier, *op.arguments(args, attrs))
        left.is_simplifying = False
        require(simpler is None, "no such term is built")


def _simplified(x: Tensor, left: Left) -> Tensor:
    """The term that was really built."""
    if isinstance(x, Operand):
        return x.same_as or x
    if not x.made:
        raise NoProof("it looks at how a constant was made")
    op, args, attrs = x.made
    if x.is_plain or (Trait.PRODUCT in op.traits and x.form in left.forms):
        return x
    op = x.world.cases.split(op)
    if Trait.RETYPES in op.traits and x.world.call(lambda: x.type == args[0].type):
        return _simplified(args[0], left)
    if op.simplifier and (
        simpler := x.world.call(op.simplifier, *op.arguments(args, attrs))
    ):
        return _simplified(simpler, left)
    x.is_plain = True
    return x


def look(left: Left, x: Tensor, name: str) -> Any:
    x = _simplified(x, left)
    if isinstance(x, Operand):
        if name == "op":
            return Origin(x, left)
        if x.answers.get(leaf) and name == "key":
            return Unknown(x.path)
        raise NoProof("it looks at how an operand was made")
    assert x.made
    op, args, attrs = x.made
    if name in (known := {"op": op, "args": args, "attrs": attrs}):
        return known[name]
    if isinstance(op, Varying) or name not in op.attr_names:
        raise NoProof(f"a term's {name} is not modelled")
    return attrs[op.attr_names.index(name)]
