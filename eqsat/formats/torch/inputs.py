"""The shapes and values that a traced graph holds for."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from eqsat.formats.torch import Mismatch
from eqsat.formats.torch.tracing import user_inputs

aten = torch.ops.aten
Shapes = tuple[tuple[int, ...], ...]
Sizes = dict[sympy.Symbol, int]
_VIEWS = (aten.view.default, aten.reshape.default, aten.unsqueeze.default)


def _rows(node: Node) -> int | None:
    """The fewest rows of a table that an input is looked up in."""
    found = []
    for user in node.users:
        if user.target is aten.embedding.default and user.args[1] is node:
            found.append(user.all_input_nodes[0].meta["val"].shape[0])
        elif user.target in _VIEWS and user.args[0] is node:
            found.append(_rows(user))
    return min((n for n in found if isinstance(n, int)), default=None)


class Domain:
    """Describes the tensors among a program's inputs, whose names are given."""

    def __init__(self, program: ExportedProgram, names: Sequence[str]) -> None:
        nodes = [n for n in user_inputs(program) if torch.is_tensor(n.meta.get("val"))]
        fakes = [node.meta["val"] for node in nodes]
        self._names = names
        #: For each input that holds token ids or the like, what they must be less than.
        self.rows = [_rows(node) for node in nodes]
        self._shapes = [
            [sympy.sympify(getattr(getattr(n, "node", 0), "expr", n)) for n in x.shape]
            for x in fakes
        ]
        symbols = {s for shape in self._shapes for n in shape for s in n.free_symbols}
        # Tracing takes a size to be 2 or more, and yet PyTorch runs its graphs on 1.
        self._ranges = {
            s: (bounds.lower if bounds.lower > 2 else 1, bounds.upper)
            for s in sorted(symbols, key=str)
            for bounds in [fakes[0].fake_mode.shape_env.bound_sympy(s)]
        }
        guards = fakes[0].fake_mode.shape_env.guards if symbols else []
        self._guards = [g.expr for g in guards if g.expr.free_symbols <= symbols]
        self.sizes = functools.lru_cache(1024)(self._sizes)

    @property
    def is_static(self) -> bool:
        return not self._ranges

    def _axes(self, shapes: Shapes) -> Iterator[tuple[str, Any, int]]:
        for name, wanted, shape in zip(self._names, self._shapes, shapes, strict=True):
            fixed = zip(wanted, shape, strict=False)
            if len(wanted) != len(shape) or any(
                w.is_number and w != n for w, n in fixed
            ):
                text = ", ".join(str(w) if w.is_number else "any" for w in wanted)
                raise Mismatch(
                    f"{name} has shape {list(shape)}, but was compiled for [{text}];"
                    " see dynamic_shapes="
                )
            for axis, (size, n) in enumerate(zip(wanted, shape, strict=True)):
                if not size.is_number:
                    yield f"axis {axis} of {name}", size, n

    def _sizes(self, shapes: Shapes) -> Sizes:
        """The value of each dynamic size, or a `Mismatch` that names what does not fit."""
        sizes: Sizes = {}
        first: dict[sympy.Symbol, str] = {}
        for where, size, n in sorted(
            self._axes(shapes), key=lambda a: not a[1].is_Symbol
        ):
            for symbol in size.free_symbols - sizes.keys():  # as in `2 * n`
                solved = [s for s in sympy.solve(size - n, symbol) if s.is_Integer]
                ends = [size.subs(symbol, end) for end in self._ranges[symbol]]
                if not solved or not ends[0] <= n <= ends[1]:
                    top = f"to {ends[1]}" if ends[1].is_Integer else "up"
                    form = "" if size.is_Symbol else f", as {size.subs(symbol, 'n')}"
                    raise Mismatch(
                        f"{where} is {n}, but may be from {ends[0]} {top}{form}"
                    )
                sizes[symbol], first[symbol] = int(solved[0]), where
            if (wanted := size.subs(sizes)) != n:
                other = " and ".join(sorted(first[s] for s in size.free_symbols))
                raise Mismatch(
                    f"{where} is {n}, but must be {wanted} to go with {other}"
                )
        for guard in self._guards:
            if not any(
                guard.subs({s: max(n, least) for s, n in sizes.items()})
                for least in (1, 2)
            ):
                named = guard.subs(
                    {s: sympy.Symbol(f"({w})") for s, w in first.items()}
                )
                raise Mismatch(f"the model was traced for sizes where {named}")
        return sizes

    def other_shapes(self, example: Shapes) -> Iterator[Shapes]:
        """The least shapes, and some a little larger than the example's."""
        given = self.sizes(example)
        larger = (
            {s: n + step * (1 + i) for i, (s, n) in enumerate(given.items())}
            for step in (3, 2, 4, 8, 16, 32, -1, -2)
        )
        least = (
            {s: int(low) * factor for s, (low, _) in self._ranges.items()}
            for factor in (1, 2)
        )
        # Back ends work in tiles, and have gone wrong where the last is one short.
        ragged = [{s: n | 15 for s, n in given.items()}]
        for candidates in (least, larger, ragged) if given else ():
            for sizes in candidates:
                sizes = {s: min(n, self._ranges[s][1]) for s, n in sizes.items()}
                shapes = tuple(
                    tuple(int(n.subs(sizes)) for n in shape) for shape in self._shapes
                )
                try:
                    if self.sizes(shapes) != given:
                        yield shapes
                        break
                except Mismatch:
                    continue
