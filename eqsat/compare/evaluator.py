"""The plain evaluator: each op's own NumPy meaning, with no rule and no simplifier."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import CodeType
from typing import Any

import numpy as np

from eqsat.errors import Declined, Error, Unsupported
from eqsat.ir.data import compact
from eqsat.ir.exclusive import exclusive
from eqsat.ir.sizes import resolve
from eqsat.ir.types import Array
from eqsat.ir.value import Trait, Value, attrs_key, unsimplified
from eqsat.ir.walks import postorder
from eqsat.ops.constants import NAMESPACE, array_of, expression_code, leaf

#: The sizes that are only known at run time, by their names in NumPy source.
Sizes = Mapping[str, Any]


class Evaluator:
    """Call it for the elements of one term, given those of its operands."""

    def __init__(self) -> None:
        #: Terms whose elements are there already, for the inputs of the run to come.
        self.known: dict[Value, Array] = {}
        self._code: dict[Value, CodeType] = {}
        self._definitions: dict[Hashable, Value] = {}

    def __call__(self, term: Value, operands: Sequence[Array], sizes: Sizes) -> Array:
        op = term.op
        if op.kernel:
            return np.asarray(op.kernel(*op.arguments(operands, term.attrs)))
        if not op.expression:
            args, definition = self._definition(term)
            return self.of(definition, dict(zip(args, operands, strict=True)), sizes)
        if Trait.ELEMENTWISE not in op.traits or not term.rank:
            return self._expression(term, operands, sizes)
        # What only repeats along an axis is computed once.
        found = self._expression(term, [compact(x) for x in operands], sizes)
        shape = np.broadcast(*operands).shape
        return found if found.shape == shape else np.broadcast_to(found, shape)

    def of(self, root: Value, known: Mapping[Value, Array], sizes: Sizes) -> Array:
        """The elements of a term, given those of some terms under it."""
        terms, arrays = postorder([root], known, constants=False), dict(known)
        uses = collections.Counter(a for term in terms for a in term.args)
        for term in terms:
            arrays[term] = self.checked(term, arrays, sizes)
            release(term.args, uses, arrays)
        return arrays[root] if root in arrays else array_of(root)

    def checked(self, term: Value, known: Mapping[Value, Array], sizes: Sizes) -> Array:
        """One term on known operands. It is an `Error` if they do not suit it."""
        try:
            operands = [known[a] if a in known else array_of(a) for a in term.args]
            found = self(term, operands, sizes)
        except Error:
            raise
        except Exception as error:  # a user's op may raise anything
            raise Error(f"{term.op} failed: {error or type(error).__name__}") from error
        # NumPy cuts a slice short where it leaves its operand.
        if found.shape != tuple(
            resolve(n, lambda s: sizes[repr(s)]) for n in term.shape
        ):
            raise Error(f"{term.op} failed: it gives the shape {found.shape}")
        return found

    @exclusive()
    def _definition(self, term: Value) -> tuple[Sequence[Value], Value]:
        """Stand-ins for the operands, and the op over those. Like layers share them."""
        op, numbered = term.op, enumerate(term.args)
        args = tuple([x if x.is_constant else leaf(i, x.type) for i, x in numbered])
        if (key := (op, args, attrs_key(term.attrs))) not in self._definitions:
            if not op.definition:
                raise Unsupported(f"{op.name} has no meaning in NumPy")
            try:
                with unsimplified():
                    found = op.definition(*op.arguments(args, term.attrs))
            except Declined as reason:
                raise Unsupported(f"{op.name}: {reason}") from None
            self._definitions[key] = found
        return args, self._definitions[key]

    def _expression(
        self, term: Value, operands: Sequence[Array], sizes: Sizes
    ) -> Array:
        names = {f"x{i}": array for i, array in enumerate(operands)}
        if term not in self._code:
            assert term.op.expression
            self._code[term] = expression_code(term.op.expression(term, *names))
        code = self._code[term]
        names |= {n: sizes[n] for n in code.co_names if n[0] == "n" and n in sizes}
        return np.asarray(eval(code, NAMESPACE, names))


def release(
    terms: Iterable[Value], uses: dict[Value, int], arrays: dict[Value, Array]
) -> None:
    """Count a use of each term, and drop the arrays that have none left."""
    for term in terms:
        uses[term] -= 1
        if not uses[term]:
            arrays.pop(term, None)
