"""The cache of compiled programs: what makes a hit, and what it survives."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ROOT, assert_close, command, random

import eqsat
from eqsat import ops
from eqsat.compiling import cache, contest
from eqsat.targets.profile import cache_folder

X, W = random((4, 40)), random((40, 40))
QUICK = {"target": "numpy", "measure": False}


def product(weights=W):
    builder = eqsat.Builder()
    y = ops.matmul(builder.input(X.shape), builder.constant(weights))
    return builder.build(ops.mul(y, 3))


def entries():
    return sorted((cache_folder() / "compiled").iterdir())


@pytest.fixture
def misses(monkeypatch):
    found, run = [], contest.Contest.run
    monkeypatch.setattr(contest.Contest, "run", lambda *a: found.append(1) or run(*a))
    return found


def test_a_hit_needs_the_same_weights_and_options(misses):
    first, second = (eqsat.compile(product(), X, target="numpy") for _ in range(2))
    assert len(misses) == 1 and str(second) == str(first)
    assert second.speedup == first.speedup
    assert str(second.result.module) == str(first.result.module)
    assert_close(second(X), 3 * X @ W)

    other = W.copy()
    other[17, 5] += 1
    assert_close(eqsat.compile(product(other), X, **QUICK)(X), 3 * X @ other)
    for options in (
        {},
        {"rules": "-fold-scale"},
        {"numerics": "exact"},
        {"threads": 7},
    ):
        eqsat.compile(product(), X, **QUICK, **options)
    assert len(misses) == 6


@pytest.mark.needs("torch")
def test_a_pytorch_model_is_known_by_its_graph_and_weights(misses):
    import torch

    model, x = (
        torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()),
        torch.randn(2, 4),
    )
    stale = [eqsat.compile(model, x, **QUICK) for _ in range(2)][1]
    assert len(misses) == 1
    for change in (
        lambda: model[0].weight.data[1, 2].add_(1),
        lambda: model.append(torch.nn.Tanh()),
    ):
        change()
        assert_close(
            eqsat.compile(model, x, **QUICK)(x).numpy(), model(x).detach().numpy()
        )
    assert len(misses) == 3
    with pytest.raises(eqsat.Error, match="weights of Sequential have changed"):
        print(stale.result)


@pytest.mark.parametrize("name", ["entry.json", "program.py", "program.weights.npz"])
def test_a_damaged_entry_is_compiled_again(misses, name):
    eqsat.compile(product(), X, **QUICK)
    os.truncate(entries()[0] / name, 100)
    for _ in range(2):
        assert_close(eqsat.compile(product(), X, **QUICK)(X), 3 * X @ W)
    assert len(misses) == 2


def test_the_least_recently_used_go_first_and_so_do_old_drafts(misses, monkeypatch):
    kept = eqsat.compile(product(), X, **QUICK)
    size = sum(file.stat().st_size for file in entries()[0].iterdir())
    monkeypatch.setenv("EQSAT_CACHE_GB", str(2.5 * size / 1e9))
    draft = entries()[0].with_name("draft-killed")
    draft.mkdir()
    os.utime(draft, (0, 0))
    for factor in (2, 1, 3, 1):
        eqsat.compile(product(W * factor), X, **QUICK)
    assert len(misses) == 3 and len(entries()) == 2
    shutil.rmtree(cache_folder())
    kept.save(cache_folder().with_name("kept.py"))
    assert_close(kept(X), 3 * X @ W)


def test_a_cache_that_is_off_or_cannot_be_written_is_no_error(misses, monkeypatch):
    monkeypatch.setenv("EQSAT_CACHE_GB", "0")
    eqsat.compile(product(), X, **QUICK)
    assert not cache_folder().exists()
    monkeypatch.delenv("EQSAT_CACHE_GB")
    cache_folder().write_text("a file")
    assert_close(eqsat.compile(product(), X, **QUICK)(X), 3 * X @ W)


def test_two_processes_fill_it_at_once(tmp_path):
    product().save(tmp_path / "m.mlir")
    flags = "compile", "m.mlir", "--target=numpy", "--no-measure", "-o"
    with ThreadPoolExecutor(2) as pool:
        done = list(
            pool.map(lambda out: command(*flags, out, cwd=tmp_path), ["a.py", "b.py"])
        )
    assert [d.returncode for d in done] == [0, 0] and len(entries()) == 1


def test_a_stored_entry_opens_whole(tmp_path):
    stored = ROOT / "tests" / "stored" / "compiled-1"
    shutil.copytree(stored, cache_folder() / "compiled" / "key")
    outcome = cache.ProgramCache([".vmfb"]).get("key", tmp_path / "copy.vmfb")
    assert (
        json.loads((stored / "entry.json").read_text())["outcome"].items()
        <= vars(outcome).items()
    )
    assert np.isclose(outcome.before / outcome.after, 2)
