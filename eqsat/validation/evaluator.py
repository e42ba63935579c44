"""The plain evaluator: each op's own NumPy meaning, with no rule and no simplifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any

import numpy as np

from eqsat.errors import Declined, Unsupported
from eqsat.ir.data import compact
from eqsat.ir.exclusive import exclusive
from eqsat.ir.types import Array
from eqsat.ir.value import Trait, Value, expand, postorder, unsimplified
from eqsat.ops.constants import NAMESPACE, array_of

#: The sizes that are only known at run time, by their names in NumPy source.
Sizes = Mapping[str, Any]


class Evaluator:
    """Call it for the elements of one term, given those of its operands."""

    def __init__(self) -> None:
        self._code: dict[Value, CodeType] = {}

    def __call__(self, term: Value, operands: Sequence[Array], sizes: Sizes) -> Array:
        op = term.op
        if op.kernel:
            return np.asarray(op.kernel(*op.arguments(operands, term.attrs)))
        if not op.expression:
            known = dict(zip(term.args, operands, strict=True))
            return self.of(_definition(term), known, sizes)
        if Trait.ELEMENTWISE not in op.traits or not term.rank:
            return self._expression(term, operands, sizes)
        # What only repeats along an axis is computed once.
        found = self._expression(term, [compact(x) for x in operands], sizes)
        shape = np.broadcast(*operands).shape
        return found if found.shape == shape else np.broadcast_to(found, shape)

    def of(self, root: Value, known: Mapping[Value, Array], sizes: Sizes) -> Array:
        """The elements of a term, given those of some terms under it."""
        own: dict[Value, Array] = {}

        def array(term: Value) -> Array:
            source = own if term in own else known
            return source[term] if term in source else array_of(term)

        for term in postorder([root], known, constants=False):
            own[term] = self(term, [*map(array, term.args)], sizes)
        return array(root)

    def _expression(
        self, term: Value, operands: Sequence[Array], sizes: Sizes
    ) -> Array:
        names = {f"x{i}": array for i, array in enumerate(operands)}
        if term not in self._code:
            assert term.op.expression
            self._code[term] = compile(
                term.op.expression(term, *names), "<term>", "eval"
            )
        code = self._code[term]
        names |= {n: sizes[n] for n in code.co_names if n[0] == "n" and n in sizes}
        return np.asarray(eval(code, NAMESPACE, names))


def _definition(term: Value) -> Value:
    try:
        with exclusive(), unsimplified():
            found = expand(term)
    except Declined as reason:
        raise Unsupported(f"{term.op.name}: {reason}") from None
    if found is None:
        raise Unsupported(f"{term.op.name} has no meaning in NumPy")
    return found
