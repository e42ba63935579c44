"""A file within a budget, for the runtime of its own format."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from eqsat.egraph.rule import Rule
from eqsat.formats import Document, Runtime
from eqsat.precision import Search
from eqsat.precision.account import Account, settled
from eqsat.precision.budget import Budget
from eqsat.precision.places import Plan, changes
from eqsat.precision.samples import Samples
from eqsat.targets.backend import Runner
from eqsat.targets.target import Target


class NarrowFile(NamedTuple):
    document: Document
    account: Account


def _call(
    runtime: Runtime, run: Runner, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    results = run(runtime.accept(runtime.in_order(args, kwargs)))
    return results[0] if len(results) == 1 else tuple(results)


def samples_for(runtime: Runtime, budget: Budget) -> Samples:
    runtime.require_numbers()
    return Samples(functools.partial(_call, runtime), budget)


def narrowed(
    given: Runtime,
    wide: Document,
    samples: Samples,
    target: Target,
    rules: Collection[Rule],
) -> NarrowFile:
    """`wide` is equal to the `given` model. Each file is run as its users will run it."""
    with given.opened() as run:
        cases = samples.cases(run)
    products = wide.products()
    search = Search[Document](
        products.graph, target, rules, samples, cases, products.weights
    )
    with contextlib.ExitStack() as sessions:

        def opened(document: Document) -> tuple[Document, Runner]:
            assert document.runtime
            sessions.close()
            return document, sessions.enter_context(document.runtime.opened(True))

        def build(plan: Plan) -> tuple[Document, Runner]:
            return opened(products.changed(changes(plan)))

        found = search.within(build)
        account = settled(search, found, lambda: opened(wide)[1], wide.name)
    return NarrowFile(found.program if found else wide, account)
