"""An equation as the source of a rule, with the fewest guards under which it holds."""

from __future__ import annotations

import itertools
import os
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eqsat import ops
from eqsat.discovery.trees import Equation, Tree, built, leaves_of, nodes_of
from eqsat.ir.value import Op, Trait

_NAMES = string.ascii_lowercase
_SIGNS = {ops.add: "+", ops.sub: "-", ops.mul: "*", ops.div: "/", ops.matmul: "@"}
#: The error that a relaxed rule states, in epsilons.
_ERROR = 4


def name_of(op: Op[...]) -> str:
    """As the file calls it."""
    own = f"own_{op.name}" if op.name in (*_NAMES, *ops.__all__) else op.name
    return next((name for name in ops.__all__ if getattr(ops, name) is op), own)


def _attribute(attr: Any) -> str:
    return name_of(attr) if isinstance(attr, Op) else repr(attr)


def text_of(tree: Tree, is_inner: bool = False) -> str:
    if isinstance(tree, int):
        return _NAMES[tree]
    (op, attrs, _), args = tree
    if sign := _SIGNS.get(op):
        text = f" {sign} ".join(text_of(x, True) for x in args)
        return f"({text})" if is_inner else text
    operands = ", ".join(map(text_of, args))
    parts = [f"[{operands}]" if op.variadic else operands, *map(_attribute, attrs)]
    return f"{name_of(op)}({', '.join(parts)})"


class Draft(NamedTuple):
    equation: Equation
    name: str
    is_exact: bool
    in_floats: bool  #: whether it takes only f32 and f64
    in_one_shape: bool  #: whether it declines where an operand is broadcast
    #: Lines for its docstring, such as its verdict.
    notes: tuple[str, ...] = ()

    @property
    def statement(self) -> str:
        return " = ".join(map(text_of, self.equation))

    def _guards(self, way: Equation) -> Iterator[str]:
        nodes = [*nodes_of(way.left), *nodes_of(way.right)]
        if any(Trait.ELEMENTWISE not in n.letter.op.traits for n in nodes):
            yield 'require(a.rank == 2, "it is not on matrices")'
        if self.in_floats:
            yield 'require(a.element.name in ("f32", "f64"), "it is not in f32 or f64")'
        # An empty product is 0, which an infinity on one side alone would make NaN.
        if any(n.letter.op is ops.matmul for n in nodes) and not self.is_exact:
            names = dict.fromkeys(_NAMES[i] for i in leaves_of(way.left))
            sizes = " + ".join(f"{name}.shape" for name in names)
            yield f'require(all(int(n) for n in {sizes}), "it is empty")'
        pairs = (
            " == ".join(f"{text_of(x, True)}.shape" for x in dict.fromkeys(node.args))
            for node in nodes
            if Trait.ELEMENTWISE in node.letter.op.traits
            and len({built(x).shape for x in node.args}) < len({*node.args}) > 1
        )
        for same in dict.fromkeys(pairs) if self.in_one_shape else ():
            yield f'require({same}, "an operand is broadcast")'

    def _function(self, way: Equation, function: str) -> Iterator[str]:
        left = leaves_of(way.left)
        options = [text_of(way.left), f'name="{self.name}"']
        if not self.is_exact:
            used = [node.letter.op for side in way for node in nodes_of(side)]
            factors = ops.matmul in used or {ops.add, ops.mul} <= {*used}
            options += [f"error={_ERROR}", *["sums_factors=True"] * factors]
        parameters = ", ".join(f"{_NAMES[i]}: Value" for i in dict.fromkeys(left))
        kind = "Exact." if self.is_exact else "Relaxed."
        yield f"@rule({', '.join(options)})"
        yield f"def {function}({parameters}) -> Value:"
        yield f'    """`{" = ".join(map(text_of, way))}`\n'
        yield from (f"    {_as_text(line)}" for line in (kind, *self.notes))
        yield '    """'
        yield from (f"    {line}" for line in self._guards(way))
        yield f"    return {text_of(way.right)}"

    @property
    def source(self) -> str:
        stem = self.name.replace("-", "_")
        ways = zip(self.equation.ways, (stem, f"{stem}_back"), strict=False)
        return "\n\n\n".join("\n".join(self._function(*way)) for way in ways)


def _as_text(line: str) -> str:
    """Within a docstring. A model's layer may have any name."""
    return line.encode("unicode_escape").decode().replace('"', "'")


def drafts_of(equation: Equation, taken: Sequence[str]) -> list[Draft]:
    """From the one that claims the most to the one that claims the least."""
    words = [n.letter.op.name for n in reversed([*nodes_of(equation.left)])]
    stem = re.sub(
        r"[\W_]+", "-", "-of-".join(words[:2]) if words[1:] else f"{words[0]}-law"
    )
    numbered = (f"{stem}-{i}" for i in itertools.count(2))
    name = next(x for x in itertools.chain([stem], numbered) if x not in taken)
    ways = (True, False), (False, False), (False, True)
    # Parts of a concat are seldom drawn so that both sides fit and yet differ.
    joins = any(node.letter.op.variadic for x in equation for node in nodes_of(x))
    shapes = [True] if joins else [False, True]
    every = (Draft(equation, name, *way, shaped) for way in ways for shaped in shapes)
    return [*{draft.source: draft for draft in every}.values()]


def file_of(drafts: Sequence[Draft], title: str, folder: Path) -> str:
    """A user's op is loaded from its file, by the way there from `folder`."""
    if not drafts:
        return f'"""{_as_text(title)}"""\n\n__all__ = []\n'
    nodes = [n for draft in drafts for side in draft.equation for n in nodes_of(side)]
    used = {
        x for n in nodes for x in (n.letter.op, *n.letter.attrs) if isinstance(x, Op)
    }
    own = sorted((op for op in used if op.mlir_name), key=name_of)
    called = sorted(
        name_of(op)
        for op in used.difference(own)
        if op not in _SIGNS or any(op in n.letter.attrs for n in nodes)
    )
    count = max(max(leaves_of(x.equation.left)) + 1 for x in drafts)
    lines = [f'"""{_as_text(title)}"""', ""]
    lines += ["import runpy", "from pathlib import Path", ""] if own else []
    lines += ["from eqsat import Value, require, rule, variables"]
    lines += [f"from eqsat.ops import {', '.join(called)}"] if called else []
    lines += [""]
    for op in own:
        path = os.path.relpath(op.type_rule.__code__.co_filename, folder)
        found = f"runpy.run_path(str(Path(__file__).parent / {path!r}))"
        lines += [f"{name_of(op)} = {found}[{op.type_rule.__name__!r}]"]
    lines += [
        f'[{", ".join(_NAMES[:count])}] = variables("{" ".join(_NAMES[:count])}")'
    ]
    return "\n\n\n".join(["\n".join(lines), *(draft.source for draft in drafts)]) + "\n"
