"""Prove the built-in rules, and keep the outcomes in proofs.json for the catalogue.

`python docs/proofs.py [SECONDS [RULE ...]]` gives each rule so much CPU time.
"""

import functools
import hashlib
import json
import sys
import time
from pathlib import Path

from eqsat import rules
from eqsat.rulecheck.verdicts import on_every_core

PATH = Path(__file__).with_name("proofs.json")


def _by_name():
    found = {}
    for rule in rules.built_in():
        found.setdefault(rule.name, []).append(rule)
    return found


def _digest(forms):
    """Of the rule's files, so that a rule that was edited since is not called proved."""
    files = sorted({rule.function.__code__.co_filename for rule in forms})
    text = "".join(Path(file).read_text(encoding="utf-8") for file in files)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _kept():
    return json.loads(PATH.read_text(encoding="utf-8")) if PATH.exists() else {}


def sentence(name, forms):
    found = _kept().get(name)
    if not found or found["source"] != _digest(forms):
        return "Only tested: `make proofs` has not run on it since it changed."
    return f"{'Proved' if found['proved'] else 'Only tested, since'} {found['text']}."


def tally():
    said = [sentence(*item) for item in _by_name().items()]
    return f"{sum(text.startswith('Proved') for text in said)} of {len(said)}"


def _proved(seconds, name):
    from eqsat.prover import prove

    forms, start = _by_name()[name], time.process_time()
    proof = prove(forms, seconds, time.process_time)
    found = {"proved": proof.holds, "text": proof.text, "source": _digest(forms)}
    return found, time.process_time() - start


def main(seconds=900, *names):
    known = _by_name()
    names = names or [*known]
    outcomes = on_every_core(functools.partial(_proved, float(seconds)), names)
    for name, (found, spent) in zip(names, outcomes, strict=True):
        kept = {n: x for n, x in (_kept() | {name: found}).items() if n in known}
        PATH.write_text(json.dumps(kept, indent=1, sort_keys=True) + "\n", "utf-8")
        print(f"{name} ({spent:.1f} s): {sentence(name, known[name])}", flush=True)
    print(tally(), "are proved")


if __name__ == "__main__":
    main(*sys.argv[1:])
