"""Going through a term's operands, and building it again over others."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from eqsat.ir.value import Value


def postorder(
    roots: Iterable[Value], known: Container[Value] = (), constants: bool = True
) -> list[Value]:
    """Every term under `roots`, operands first, without entering those in `known`.

    With `constants=False`, constants are left out too.
    """
    order: list[Value] = []
    seen: set[Value] = set()
    path: list[Value] = []
    # None follows the operands of the last term on the path.
    stack: list[Value | None] = [*roots]
    stack.reverse()
    while stack:
        if (value := stack.pop()) is None:
            order.append(path.pop())
        elif (constants or not value.is_constant) and not (
            value in seen or value in known
        ):
            seen.add(value)
            path.append(value)
            stack += None, *value.args[::-1]
    return order


def substitute(root: Value, replacements: Mapping[Value, Value]) -> Value:
    """`root` built again over other terms, in the order that it was first built."""
    terms = postorder([root], replacements, constants=False)
    return rebuild(in_build_order(terms), dict(replacements)).get(root, root)


def rebuild(
    terms: Iterable[Value],
    new: dict[Value, Value],
    change: Callable[[Value], Value] = lambda term: term,
) -> dict[Value, Value]:
    """Add to `new` what `change` makes of each term, built over its operands in there."""
    for term in terms:
        args = tuple([new.get(a, a) for a in term.args])
        new[term] = change(term.op.build(args, term.attrs))
    return new


def in_build_order(terms: Sequence[Value]) -> list[Value]:
    """`terms`, given operands first, sorted by age as far as that allows."""
    age: dict[Value, int] = {}
    for term in terms:
        age[term] = max([term.serial, *(age.get(a, 0) for a in term.args)])
    return sorted(terms, key=age.__getitem__)
