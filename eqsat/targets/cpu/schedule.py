"""Which terms of a chosen graph each dispatch computes. The rest are left to IREE."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from eqsat.errors import Declined, require
from eqsat.extract.dialect import Launch, Schedule
from eqsat.extract.work import passing, traffic
from eqsat.ir.sizes import is_static
from eqsat.ir.types import F32, I8, I16
from eqsat.ir.value import Op, Value
from eqsat.ir.walks import postorder
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling, winograd
from eqsat.ops.constants import splat_of
from eqsat.targets.cpu.costs import work_of
from eqsat.targets.cpu.forms import fits, formed
from eqsat.targets.cpu.kernels import attention, products, resizing, rows, windows
from eqsat.targets.cpu.kernels import winograd as transforms
from eqsat.targets.cpu.kernels.call import dispatch
from eqsat.targets.cpu.kernels.conversions import FLOATS
from eqsat.targets.cpu.kernels.epilogue import Epilogue, Group, Output, lanes_for
from eqsat.targets.cpu.kernels.functions import is_supported
from eqsat.targets.cpu.kernels.joined import views_under
from eqsat.targets.cpu.kernels.layouts import ONE_TO_ONE, VIEWS, placed
from eqsat.targets.cpu.kernels.prepared import matmul as prepared_matmul
from eqsat.targets.cpu.machine import machine
from eqsat.targets.cpu.ops import (
    checked_output,
    cropped_output,
    integer_product,
    matmul_in,
    multiplied,
    prepared,
)
from eqsat.targets.iree.ops import ATTENTIONS

#: The ops that a dispatch is built around, and what writes it from their operands.
_ROOTS: dict[Op[...], Callable[..., Value]] = {
    pr.matmul: products.matmul,
    matmul_in: products.matmul,
    integer_product: products.matmul,
    multiplied: prepared_matmul,
    pr.depthwise_conv: windows.depthwise,
    pr.grouped_conv: windows.grouped,
    reductions.pool: windows.pool,
    winograd.winograd_input: transforms.input_transform,
    cropped_output: transforms.output_transform,
    checked_output: transforms.checked_transform,
    **dict.fromkeys(ATTENTIONS, attention.attention),
    mv.take: resizing.picked,
    resampling.interpolate: resizing.picked,
}
#: It bounds the code of one dispatch.
_MOST_TERMS = 48
New = Mapping[Value, Value]


def _is_root(v: Value) -> bool:
    if not (v.op in _ROOTS and fits(v)):
        return False
    if v.op is pr.grouped_conv:
        return windows.has_narrow_groups(v)
    return _ROOTS[v.op] is not resizing.picked or resizing.picks_rows(v)


class _Kernel(NamedTuple):
    group: Group
    before: Sequence[Value]  #: the terms that it computes ahead of the group's root
    write: Callable[[New], Value]

    def written(self, new: New) -> Value:
        made, (root, steps, _) = self.write(new), self.group
        work = {**work_of([*self.before, root, *steps])}
        if (
            made.source.kind == "rows"
        ):  # no term pays for a pass, as each might be fused
            work |= passing(traffic(made))
        return dispatch.build(made.args, (*made.attrs[:-1], (*work.items(),)))


class _Plan:
    def __init__(self, roots: Sequence[Value]) -> None:
        self.terms = postorder(roots, constants=False)
        self._order = {term: i for i, term in enumerate(self.terms)}
        #: None stands for whatever reads a root.
        self._users: dict[Value, set[Value | None]] = defaultdict(set)
        for term in self.terms:
            for x in term.args:
                self._users[x].add(term)
        for root in roots:
            self._users[root].add(None)
        self._taken: set[Value] = set()
        self._scores: dict[Value, Group] = {}
        #: By the last term of each.
        self.kernels: dict[Value, _Kernel] = {}
        # Where two products meet, as at a residual, the later one takes the sum.
        for term in reversed(self.terms):
            if term.op is pr.matmul and self._takes_scores(term):
                continue
            if _is_root(term) and term not in self._taken:
                self._around(term)
        for term in reversed(self.terms):
            if term.op is prepared:
                self._preparing(term)
            elif (
                term not in self._taken
                and term.element in (*FLOATS, I8, I16)
                and term.op not in VIEWS
                and rows.goes_by_rows(term)
            ):
                with contextlib.suppress(Declined):
                    self._by_rows(term)

    def _cuts(self, root: Value) -> list[Group]:
        """The groups from a root on that only their last term leaves, the longest first."""
        inside, waiting, found = [root], set(self._users[root]), [Group(root)]
        while None not in waiting and len(inside) < _MOST_TERMS:
            v = min(filter(None, waiting), key=self._order.__getitem__)
            same = all(x.shape == v.shape for x in v.args if x in inside)
            if v in self._taken or not (
                v.op in ONE_TO_ONE or (is_supported(v) and same)
            ):
                break
            inside.append(v)
            if not (waiting := waiting - {v}):
                found.insert(0, Group(root, (*inside[1:],)))
            waiting |= self._users[v]
        return found

    def _pads(self, last: Value) -> Iterator[Value]:
        for v in sorted(filter(None, self._users[last]), key=self._order.__getitem__):
            if v.op is mv.pad and not v.interior and splat_of(v.args[1]) is not None:
                # A dispatch over no elements would not run, and so write no border.
                padded = [n for n, m in zip(last.shape, v.shape, strict=True) if n != m]
                if is_static(padded) or self._only_windows_read(v):
                    yield v

    def _only_windows_read(self, image: Value) -> bool:
        return all(
            v and v.op in (mv.view, winograd.winograd_input, *pr.CONVOLUTIONS)
            for v in self._users[image]
        )

    def _longest(self, root: Value, lanes: int) -> Group:
        for cut in self._cuts(root):
            for pad in (*self._pads(cut.last), None):
                with contextlib.suppress(Declined):
                    Output(group := cut._replace(pad=pad), {}, lanes)
                    return group
        return Group(root)

    def _take(
        self, group: Group, write: Callable[[New], Value], before: Sequence[Value] = ()
    ) -> None:
        self._taken.update((*before, group.root, *group.steps))
        self.kernels[group.last] = _Kernel(group, before, write)

    def _around(self, root: Value) -> None:
        group = self._longest(root, lanes := lanes_for(root.shape[-1]))

        def write(new: New) -> Value:
            operands: list[Value | attention.Scores] = [
                new.get(x, x) for x in root.args
            ]
            if scores := self._scores.get(root):
                queries, keys = (new.get(x, x) for x in scores.root.args)
                operands[0] = attention.Scores(
                    queries, keys, Epilogue(scores, new, lanes)
                )
            return _ROOTS[root.op](Output(group, new, lanes), *operands)

        self._take(group, write)
        if root.op in ATTENTIONS:
            self._read_in_place(root.args[1])

    def _read_in_place(self, x: Value) -> None:
        """Heads that share their keys or values need no copy of each."""
        views, base = views_under(x)[:-1], placed(x).base
        if base not in views and all(len(self._users[v]) == 1 for v in views):
            self._taken.update(views)

    def _takes_scores(self, product: Value) -> bool:
        """Leave a product to the attention that alone reads it, if there is one."""
        plain = all(x.element is F32 and 0 not in x.shape for x in product.args)
        for cut in self._cuts(product) if plain else ():
            user, *others = self._users[cut.last]
            in_place = cut.last.shape == product.shape and all(
                v.op is not mv.transpose for v in cut.steps
            )
            if (
                user in self._taken
                and user
                and user.op in ATTENTIONS
                and user.args[1] is not cut.last
                and in_place
                and not others
            ):
                with contextlib.suppress(Declined):
                    Epilogue(cut, {}, lanes_for(user.shape[-1]))
                    self._scores[user] = cut
                    last = next(
                        k for k, x in self.kernels.items() if x.group.root is user
                    )
                    self.kernels[last] = self.kernels[last]._replace(
                        before=(product, *cut.steps)
                    )
                    self._taken.update((product, *cut.steps))
                    self._read_in_place(product.args[1])
                    return True
        return False

    def _rows_before(self, root: Value) -> list[Value]:
        """The terms that only this one's rows need, operands first, and then itself."""
        inside, waiting = {root}, set(root.args)
        count = rows.row_count(root.args[0] if root.op is prepared else root)
        while (waiting := waiting & self._order.keys()) and len(inside) < _MOST_TERMS:
            waiting.remove(v := max(waiting, key=self._order.__getitem__))
            alone = v not in self._taken and self._users[v] <= inside
            if alone and rows.goes_by_rows(v) and rows.row_count(v) == count:
                inside.add(v)
                waiting.update(v.args)
        return sorted(inside, key=self._order.__getitem__)

    def _preparing(self, root: Value) -> None:
        terms = self._rows_before(root)
        if terms[:-1] and rows.lanes_of(terms[:-1]) < machine().lanes:
            terms = [root]
        self._take(
            Group(root), functools.partial(rows.prepared_rows, terms), terms[:-1]
        )

    def _by_rows(self, root: Value) -> None:
        terms = self._rows_before(root)
        group = self._longest(root, rows.lanes_of(terms))
        plain = not group.pad and all(
            v.op not in (reductions.reduce, mv.concat) for v in terms
        )
        operands = (
            x
            for v in terms
            for x in v.args
            if x not in terms and x.type.size == root.type.size
        )
        require(not (plain and any(map(self._is_for_iree, operands))), "IREE fuses it")
        self._take(group, functools.partial(rows.by_rows, group, terms), terms[:-1])

    def _is_for_iree(self, x: Value) -> bool:
        """Whether IREE will make x, with a gather or the like, for one user."""
        while x.op in VIEWS:
            x = x.args[0]
        makes = x.args and not (
            x.is_constant or x in self._taken or rows.goes_by_rows(x)
        )
        return bool(makes) and len(self._users[x]) == 1


def _launches(roots: Sequence[Value], origins: dict[Value, Value]) -> list[Launch]:
    """A kernel with no origin of its own, such as one that packs, has its user's."""
    terms = [v for v in postorder(roots, constants=False) if v.op is dispatch]
    for v in reversed(terms):
        for x in v.args if v in origins else ():
            origins.setdefault(x, origins[v])
    return [Launch(v.source.name, v.source.kind, v, origins.get(v)) for v in terms]


def schedule(roots: Sequence[Value]) -> Schedule:
    """An equal term for each one under the roots, over dispatches where they serve."""
    forms = formed(roots)
    plan, new = _Plan([forms.get(root, root) for root in roots]), dict[Value, Value]()
    chosen = {form: term for term, form in forms.items()}
    origins, declined = dict[Value, Value](), list[tuple[Value, str]]()
    for term in plan.terms:
        if term not in new:
            new[term] = term.op.build(
                tuple(new.get(x, x) for x in term.args), term.attrs
            )
        if kernel := plan.kernels.get(term):
            root, steps, pad = kernel.group
            origin = next((chosen[v] for v in (root, *steps) if v in chosen), root)
            try:
                new[pad or term] = made = kernel.written(new)
            except Declined as reason:
                declined.append((origin, str(reason)))
                continue
            origins[made] = origin
            if pad:
                new[term] = mv.slice_(made, pad.low, term.shape)
    found = Schedule({term: new.get(form, form) for term, form in forms.items()})
    found.launches = _launches([found.get(root, root) for root in roots], origins)
    found.declined = declined
    return found
