"""What a release promises: public names and flags keep working, and stored files open."""

import dataclasses
import inspect
import json
import runpy
import sqlite3

import pytest
from helpers import NETWORK, ROOT

import eqsat
from eqsat import report, rules
from eqsat.cli.arguments import parser
from eqsat.targets import profile
from eqsat.tuning.cache import Cache

STORED = ROOT / "tests" / "stored"


def _parameters(name, item):
    yield name
    plain = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    signature = getattr(item, "signature", None) or inspect.signature(item)
    for i, p in enumerate(signature.parameters.values()):
        default = "" if p.default is p.empty else f"={p.default!r}"
        yield f"{name}: {i if p.kind in plain else '*'} {p.name}{default}"


def _members(name, item):
    fields = dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()
    names = getattr(item, "_fields", None) or {*dir(item), *(f.name for f in fields)}
    for key in sorted(n for n in names if not n.startswith("_")):
        member = getattr(item, key)
        if inspect.ismethod(member):
            yield from _parameters(f"{name}.{key}", member)
        else:
            yield f"{name}.{key}"


def surface():
    """A line for each thing that a user's program may rely on."""
    for module in (eqsat, eqsat.ops, eqsat.testing):
        for name in module.__all__:
            item, full = getattr(module, name), f"{module.__name__}.{name}"
            yield from [full] if inspect.isclass(item) else _parameters(full, item)
    result = eqsat.optimize(eqsat.load(NETWORK), target="numpy")
    rewrite = next(r for r in result.rewrites if r.alternatives)
    yield from _members("module", result.module)
    yield from _members("result", result)
    yield from _members("rewrite", rewrite)
    yield from _members("alternative", rewrite.alternatives[0])
    yield from _members("egraph", result.egraph())
    yield from _members("node", result.egraph().nodes[0])
    yield from _members(
        "compiled", eqsat.compile(NETWORK, target="numpy", measure=False)
    )
    yield from _members("builder", eqsat.Builder())
    yield from _members("equivalence", eqsat.equivalent(*[result.module] * 2))
    for command in runpy.run_path(str(ROOT / "docs/generate.py"))["commands"](parser()):
        for action in command._actions:
            yield from (f"{command.prog} {flag}" for flag in action.option_strings)
    yield from (f"rule {r.family} {r.name}" for r in rules.built_in())


def test_the_public_surface_is_the_pinned_one():
    pinned = (ROOT / "tests" / "public.txt").read_text().splitlines()
    assert set(surface()) == set(pinned)


def _keys(data, path=""):
    if isinstance(data, dict):
        for key, value in data.items():
            yield from (f"{path}.{key}", *_keys(value, f"{path}.{key}"))
    elif isinstance(data, list):
        yield from (key for value in data for key in _keys(value, path))


def test_a_stored_report_still_opens_and_no_key_has_gone(tmp_path):
    stored = json.loads((STORED / "report-1.json").read_text())
    report.save(stored, tmp_path / "r.html")
    assert (
        stored["functions"][0]["places"][0]["op"] in (tmp_path / "r.html").read_text()
    )
    fresh = eqsat.optimize(eqsat.load(NETWORK), target="numpy").report()
    assert fresh["version"] == 1 and set(_keys(stored)) <= set(_keys(fresh))


def test_a_stored_profile_opens_whole():
    stored = json.loads((STORED / "profile-1.json").read_text())
    for target, rates in stored["rates"].items():
        assert (
            rates.items()
            <= profile.rates_for(target, STORED / "profile-1.json").items()
        )


def test_a_stored_tuning_cache_opens_whole(tmp_path):
    db = sqlite3.connect(tmp_path / "tuning.sqlite")
    db.executescript((STORED / "tuning-1.sql").read_text())
    found = Cache(tmp_path / "tuning.sqlite").get("some CPU", "some layer")
    assert found == {"direct": 0.002, "winograd-f4x3": 0.001}
    db.execute("PRAGMA user_version = 99")
    db.close()
    with pytest.raises(eqsat.Error, match="a newer eqsat"):
        Cache(tmp_path / "tuning.sqlite").get("some CPU", "some layer")
