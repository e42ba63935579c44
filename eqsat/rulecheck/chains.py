"""The chain of rules that leads from one term to an equal one.

egglog keeps no record of why it merged two e-classes. So each match that fired is made
an equation again, and a congruence closure over those notes a reason for every merge.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from eqsat.egraph.graph import Answer
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.snapshot import Match, Snapshot
from eqsat.egraph.symbols import Head, is_atom
from eqsat.errors import Declined
from eqsat.extract.detours import guided_by
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import splat_of
from eqsat.search.extraction import Extraction

#: A side of a step is cut off after this many characters.
_WIDTH = 150
#: A match is tried on at most this many choices of operands in a round.
_CHOICES = 64


class Step(NamedTuple):
    rule: str
    left: str
    right: str
    eclass: int  #: of its left side
    backwards: bool = False  #: whether the chain goes from its right side to its left

    def __str__(self) -> str:
        if self.backwards:
            return f"{self.rule}, backwards: {self.right} => {self.left}"
        return f"{self.rule}: {self.left} => {self.right}"


#: Two terms are equal by a step, by having equal operands, or as the reader said.
_CONGRUENT, _READ = "congruent", "read"
Reason = Step | str


class _Closure:
    """Terms by number. Those that are equal form a tree, with a reason on each edge."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, ...], int] = {}
        self._terms: list[tuple[int, ...]] = []
        self._leader: list[int] = []
        self._members: dict[int, list[int]] = {}
        self._users: dict[int, list[int]] = defaultdict(list)
        self._signatures: dict[tuple[int, ...], int] = {}
        #: For a term: its parent, the reason, and whether that leads to the parent.
        self._edges: dict[int, tuple[int, Reason, bool]] = {}

    def term(self, head: Head, operands: Sequence[int]) -> int:
        key = id(head), *operands
        if key not in self._numbers:
            number = self._numbers[key] = len(self._terms)
            self._terms.append(key)
            self._leader.append(number)
            self._members[number] = [number]
            for operand in operands:
                self._users[operand].append(number)
            self.merge(number, self._twin(number), _CONGRUENT)
        return self._numbers[key]

    def find(self, head: Head, operands: Sequence[int]) -> int | None:
        """A term that is known to equal this one, without making one."""
        return self._signatures.get((id(head), *self.leaders(operands)))

    def leaders(self, terms: Iterable[int]) -> tuple[int, ...]:
        return tuple(self._leader[x] for x in terms)

    def _twin(self, term: int) -> int:
        head, *operands = self._terms[term]
        signature = head, *(self._leader[x] for x in operands)
        return self._signatures.setdefault(signature, term)

    def merge(self, first: int, second: int, reason: Reason) -> None:
        waiting = [(first, second, reason)]
        while waiting:
            a, b, reason = waiting.pop()
            if self._leader[a] == self._leader[b]:
                continue
            sizes = [len(self._members[self._leader[x]]) for x in (a, b)]
            small, large = (a, b) if sizes[0] <= sizes[1] else (b, a)
            self._hang(small, (large, reason, small == a))
            moved = self._members.pop(self._leader[small])
            self._members[self._leader[large]] += moved
            for member in moved:
                self._leader[member] = self._leader[large]
            users = (user for member in moved for user in self._users[member])
            waiting += ((user, self._twin(user), _CONGRUENT) for user in users)

    def _hang(self, term: int, edge: tuple[int, Reason, bool]) -> None:
        """Make a term the root of its tree, and then give it this edge."""
        while old := self._edges.get(term):
            self._edges[term] = edge
            term, edge = old[0], (term, old[1], not old[2])
        self._edges[term] = edge

    def _upwards(self, term: int) -> list[int]:
        path = [term]
        while path[-1] in self._edges:
            path.append(self._edges[path[-1]][0])
        return path

    def _edges_between(self, a: int, b: int) -> Iterator[tuple[int, int, Reason]]:
        up, down = self._upwards(a), self._upwards(b)
        while up[1:] and down[1:] and up[-2] == down[-2]:
            up, down = up[:-1], down[:-1]
        for x, y in itertools.pairwise([*up, *down[-2::-1]]):
            rises = x in up[:-1]
            _, reason, to_parent = self._edges[x if rises else y]
            if isinstance(reason, Step):
                reason = reason._replace(backwards=rises != to_parent)
            yield x, y, reason

    def steps(self, pairs: Sequence[tuple[int, int]]) -> list[Step] | None:
        """A step on a term that is used twice is given once."""
        if any(self._leader[a] != self._leader[b] for a, b in pairs):
            return None
        found, seen = list[Step](), set[frozenset[int]]()
        stack: list[tuple[int, int, Reason | None]] = [(*p, None) for p in pairs[::-1]]
        while stack:
            a, b, reason = stack.pop()
            if reason is None:
                stack += [*self._edges_between(a, b)][::-1]
            elif (edge := frozenset((a, b))) not in seen:
                seen.add(edge)
                if isinstance(reason, Step):
                    found.append(reason)
                elif reason == _CONGRUENT:
                    operands = zip(self._terms[a][1:], self._terms[b][1:], strict=True)
                    stack += [(x, y, None) for x, y in operands][::-1]
        return found


def _cut(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH - 4]} ..."


def _named(term: Value, name: str = "constant") -> str:
    number = splat_of(term) if term.is_constant and term.type.size == 1 else None
    return name if number is None else f"{number:.7g}"


class Chains:
    """Says how terms of one saturated e-graph came to be equal."""

    def __init__(
        self, snapshot: Snapshot, equal: Sequence[tuple[Value, Value]] = ()
    ) -> None:
        self._snapshot, self._closure = snapshot, _Closure()
        heads = snapshot.symbols.heads
        self._nodes: dict[tuple[int | None, ...], int] = {
            (id(heads[n.head]), *n.children): n.eclass for n in snapshot.nodes
        }
        self._eclass: dict[int, int | None] = {}
        self._within: dict[int | None, list[int]] = defaultdict(list)
        self._loaded: dict[Value, int] = {}
        self._add(list(snapshot.classes), self._loaded)
        for a, b in equal:
            self._closure.merge(self._loaded[a], self._loaded[b], _READ)
        # These have fired already, so no rule is to decline now for its cost.
        with guided_by(lambda _: 0) as guide:
            guide.detours = math.inf
            self._replay(
                [m for m in snapshot.matches() if isinstance(m.outcome, Answer)]
            )

    def _term(self, head: Head, operands: Sequence[int]) -> int:
        number = self._closure.term(head, operands)
        if number not in self._eclass:
            eclass = self._nodes.get((id(head), *(self._eclass[x] for x in operands)))
            self._eclass[number] = eclass
            self._within[eclass].append(number)
        return number

    def _add(self, roots: Sequence[Value], known: dict[Value, int]) -> list[int]:
        symbols = self._snapshot.symbols
        terms = postorder(roots, known, constants=False)
        constants = (x for x in (*roots, *(a for t in terms for a in t.args)))
        for term in (*filter(is_atom, constants), *terms):
            if term not in known:
                head = symbols.heads[symbols.columns(term)[1]]
                operands = [] if is_atom(term) else [known[a] for a in term.args]
                known[term] = self._term(head, operands)
        return [known[root] for root in roots]

    def _replay(self, fired: Sequence[Match]) -> None:
        """A match names e-classes as they ended, so it waits for terms that it fits."""
        done: list[list[tuple[int, ...]]] = [[] for _ in fired]
        leaders, count = self._closure.leaders, -1
        while count < (count := sum(map(len, done))):
            for match, used in zip(fired, done, strict=True):
                for operands in self._operands(match):
                    if leaders(operands) not in map(leaders, used):
                        used.append(operands)
                        with contextlib.suppress(Declined):
                            self._equate(match, operands)

    def _operands(self, match: Match) -> Iterator[tuple[int, ...]]:
        """Each choice of operands on which the match's left side exists by now."""
        snapshot, closure = self._snapshot, self._closure
        options = [
            [self._term(snapshot.symbols.heads[snapshot.infos[c]], [])]
            if snapshot.infos[c] >= 0
            else [*{closure.leaders([x]): x for x in self._within[c][::-1]}.values()]
            for c in match.operands
        ]
        for operands in itertools.islice(itertools.product(*options), _CHOICES):
            terms = {f"v{i}": x for i, x in enumerate(operands)}
            for i, node in enumerate(match.query.nodes):
                found = closure.find(match.heads[i], [terms[x] for x in node.operands])
                if found is None:
                    break
                terms[f"n{i}"] = found
            else:
                yield operands

    def _equate(self, match: Match, given: Sequence[int]) -> None:
        query, snapshot = match.query, self._snapshot
        operands = [
            snapshot.symbols.operand(slot, snapshot.infos[eclass])
            for slot, eclass in enumerate(match.operands)
        ]
        right, _ = query.answer(match.heads, operands, Numerics(tolerance=math.inf))
        terms = {f"v{i}": x for i, x in enumerate(given)}
        names = (
            v if isinstance(v, str) else f"v{i}" for i, v in enumerate(query.variables)
        )
        texts = {
            f"v{i}": _named(x, name)
            for i, (x, name) in enumerate(zip(operands, names, strict=True))
        }
        known = dict(zip(operands, terms.values(), strict=True))
        written = dict(zip(operands, texts.values(), strict=True))
        for i, (node, head) in enumerate(zip(query.nodes, match.heads, strict=True)):
            terms[f"n{i}"] = self._term(head, [terms[x] for x in node.operands])
            parts = [texts[x] for x in node.operands]
            texts[f"n{i}"] = _cut(head.op.format(parts, head.attrs))
        for term in postorder(right, written, constants=False):
            parts = [written.get(a) or _named(a) for a in term.args]
            written[term] = _cut(term.op.format(parts, term.attrs))
        numbers = self._add(right, known)
        for i, eclass, term, number in zip(
            query.roots, match.roots, right, numbers, strict=True
        ):
            text = written.get(term) or _named(term)
            step = Step(query.rule.name, texts[f"n{i}"], text, eclass)
            self._closure.merge(terms[f"n{i}"], number, step)

    def between(
        self, left: Sequence[Value], right: Sequence[Value]
    ) -> list[Step] | None:
        """From terms that were loaded to others. None if no chain is known."""
        pairs = zip(left, right, strict=True)
        return self._closure.steps(
            [(self._loaded[a], self._loaded[b]) for a, b in pairs]
        )

    def to_choice(self, found: Extraction) -> list[Step] | None:
        """From the input to the program that was extracted."""
        chosen: dict[int, int] = {}
        stack = list(found.problem.roots)
        while stack:
            enode = found.choice[stack[-1]]
            if missing := [c for c in found.problem.children[enode] if c not in chosen]:
                stack += missing
            else:
                chosen[stack.pop()] = self._chosen(found, enode, chosen)
        roots = found.graph.roots
        pairs = [(self._loaded[r], chosen[found.class_of(r)]) for r in roots]
        return self._closure.steps(pairs)

    def _chosen(self, found: Extraction, enode: int, chosen: Mapping[int, int]) -> int:
        operands = [chosen[c] for c in found.problem.children[enode]]
        if enode not in found.kept:
            head = self._snapshot.symbols.heads[self._snapshot.nodes[enode].head]
            return self._term(head, operands)
        node, i = found.kept[enode]
        result = node.results[i]
        assert result
        return self._add([result], dict(zip(node.operands, operands, strict=True)))[0]


def chain_of(found: Extraction) -> list[Step] | None:
    """The steps from a block of the input to what was chosen for it."""
    classes = found.snapshot.classes
    spellings = [
        (node.results[0], spelled)
        for node in found.graph.nodes
        if node.spelling and node.results[0] and node.results[0] in classes
        if (spelled := node.spelled(node.operands)) in classes
        if classes[spelled] == classes[node.results[0]]
    ]
    return Chains(found.snapshot, spellings).to_choice(found)
