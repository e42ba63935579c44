"""`eqsat rules discover`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eqsat import cores, files, ops, scratch
from eqsat import rules as catalogue
from eqsat.cli import options
from eqsat.cli.terminal import say
from eqsat.discovery import Discovery
from eqsat.discovery.drafts import Draft, file_of
from eqsat.discovery.savings import Costly
from eqsat.discovery.trees import Letter, letters_of
from eqsat.egraph.rule import Rule
from eqsat.errors import Error, unknown
from eqsat.extract.costs import Costs
from eqsat.ir.value import Op
from eqsat.optimizing import optimize
from eqsat.report import duration
from eqsat.search.settings import amount
from eqsat.targets import find_target

_LARGEST = 6
#: A find must save this share of a model's time.
_WORTHWHILE = 1e-3


def _letters(names: Sequence[str], own: Sequence[Any]) -> list[Letter]:
    known = {name.rstrip("_"): getattr(ops, name) for name in ops.__all__}
    known |= {key: x for x in own if isinstance(x, Op) for key in (x.name, x.mlir_name)}
    known = {name: op for name, op in known.items() if name and isinstance(op, Op)}
    for name in (name for name in names if name.rstrip("_") not in known):
        raise unknown("op", name, sorted(known))
    chosen = dict.fromkeys(known[name.rstrip("_")] for name in names)
    return [letter for op in chosen for letter in letters_of(op)]


def _costly(args: Namespace, known: Sequence[Rule]) -> Costly:
    target, module = find_target(args.target), options.module_at(args.input)
    result = optimize(module, target=target, rules=known, validate=False)
    dialect = result._original._document.dialect_of(next(iter(result._chosen)))
    return Costly(result, Costs(target, dialect))


def _with_saving(draft: Draft, model: Costly) -> Draft:
    seconds, places = model.saving(draft.equation)
    share = f"{seconds / model.seconds:.1%}"
    note = f"It would save {duration(seconds)} ({share}), estimated, at {places} of the model's terms."
    return draft._replace(notes=(*draft.notes, note))


def discover(args: Namespace) -> None:
    if bool(args.input) == bool(args.ops):
        raise Error("give either a model or --ops")
    if not 1 <= args.size <= _LARGEST:
        raise Error(f"the size must be from 1 to {_LARGEST}, but is {args.size}")
    if (output := Path(args.output)).suffix != ".py":
        raise Error(f"{output}: the name must end in .py")
    files.check_writable(output)
    own = [x for path in args.load_rules for x in catalogue.run_file(path).values()]
    loaded = [x for x in own if isinstance(x, Rule)]
    named: Sequence[str | Rule] = (
        ["default", *loaded] if args.rules is None else catalogue.names_in(args.rules)
    )
    known = catalogue.select(named, loaded)
    with scratch.folder() as folder:
        search = Discovery(
            known, folder, amount("the time limit", args.time_limit) or 0
        )
        if model := args.input and _costly(args, known):
            letters, least = model.letters(), _WORTHWHILE * model.seconds
            search.search(letters, args.size, lambda x: model.saving(x)[0] > least)
        else:
            letters = _letters(catalogue.names_in(args.ops), own)
            search.search(letters, args.size)
        drafts = [
            _with_saving(x, model) if model else x
            for x in search.checked(cores.usable())
        ]
    over = ", ".join(dict.fromkeys(letter.op.name for letter in letters))
    scope = f"over {over or 'no op'}, of up to {args.size} ops"
    scope += ", as far as the time limit allowed" if search.is_cut_short else ""
    title = f"What `eqsat rules discover` found {scope}."
    files.write_text(output, file_of(drafts, title, output.resolve().parent))
    if not args.quiet:
        for draft in drafts:
            say("\n  ".join([f"{draft.name}: {draft.statement}", *draft.notes]))
        say(f"wrote {len(drafts)} rules to {output}, {scope}")
