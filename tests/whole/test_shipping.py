"""A shipped folder: what it holds, what it refuses, and that it is replaced whole."""

import json
import multiprocessing
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, command

import eqsat
from eqsat import shipping

pytestmark = pytest.mark.needs("iree")
STORED = ROOT / "tests" / "stored" / "shipped-1"
X = np.arange(128, dtype=np.float32).reshape(2, 64) / 64
#: The stored model is `relu(input0 @ W)`, for x86-64.
W = np.sin(np.arange(64 * 320)).astype(np.float32).reshape(64, 320)


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "model"))


def assert_right(model):
    np.testing.assert_allclose(model(X), np.maximum(X @ W, 0), atol=1e-5)


def test_a_stored_folder_opens_whole():
    assert_right(model := eqsat.load_compiled(STORED))
    np.testing.assert_array_equal(model(input0=X[:1]), model(X)[:1])
    assert model.notes == [] and model.error is None and "checked on IREE" in str(model)


def _cut(path):
    path.write_bytes(path.read_bytes()[:100])


def _changed(**new):
    def change(path):
        manifest = json.loads(path.read_text())
        path.write_text(json.dumps(manifest | new))

    return change


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.bin", _cut, "it is cut off"),
        ("main.vmfb", _cut, "it is cut off"),
        ("main.vmfb", Path.unlink, "No such file"),
        ("manifest.json", _cut, "manifest.json is damaged"),
        ("manifest.json", _changed(version=2), "it needs a newer eqsat"),
        (
            "manifest.json",
            _changed(cpu={"architecture": "x86_64", "features": ["3dnowa"]}),
            "needs a CPU with 3dnowa",
        ),
    ],
)
def test_a_folder_that_cannot_run_says_why(folder, name, damage, message):
    damage(folder / name)
    with pytest.raises(eqsat.Error, match=message):
        eqsat.load_compiled(folder)


def test_a_wrong_call_leaves_the_model_working():
    model = eqsat.load_compiled(STORED)
    for inputs, message in [
        ({"x": X}, "there is no input 'x'; the model has input0"),
        ({"input0": X.T}, r"has shape \[64, 2\], but was compiled for \[any, 64\]"),
        ({}, "the input input0 is missing"),
    ]:
        with pytest.raises(eqsat.Error, match=message):
            model(**inputs)
    assert_right(model)


def test_a_killed_save_leaves_the_old_folder(folder, monkeypatch):
    model = eqsat.load_compiled(folder)
    (folder / "notes.txt").write_text("mine")
    model.save(folder)
    monkeypatch.setattr(
        shipping, "_flush", lambda _: os.kill(os.getpid(), signal.SIGKILL)
    )
    child = multiprocessing.get_context("fork").Process(
        target=model.save, args=[folder]
    )
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert_right(eqsat.load_compiled(folder))
    assert (folder / "notes.txt").read_text() == "mine"
    (folder / "manifest.json").unlink()
    (folder / "__init__.py").unlink()
    with pytest.raises(eqsat.Error, match="holds other files"):
        model.save(folder)


@pytest.mark.needs("torch")
def test_a_module_for_another_cpu_is_a_submodule_and_ships(tmp_path):
    import torch

    model, x = torch.nn.Linear(64, 48).requires_grad_(False), torch.from_numpy(X)
    fast = eqsat.compile(model, x, cpu="x86-64-v2", measure=False)
    outer = torch.nn.Sequential(fast, torch.nn.ReLU())
    torch.testing.assert_close(outer(x), model(x).relu())
    fast.save(tmp_path / "m")
    needs = json.loads((tmp_path / "m/manifest.json").read_text())["cpu"]["features"]
    assert "sse4.2" in needs and not any("avx" in name for name in needs)
    torch.testing.assert_close(eqsat.load_compiled(tmp_path / "m")(input=x), model(x))
    with pytest.raises(eqsat.Error, match="there is no CPU 'z80'"):
        eqsat.compile(model, x, cpu="z80")


@pytest.mark.long
@pytest.mark.needs("torch", "transformers")
def test_the_command_ships_a_model_of_transformers(tmp_path):
    from whole_models import decoder, prompts

    (model := decoder("gpt2")).save_pretrained(tmp_path / "saved")
    done = command("compile", "saved", "-o", "chat", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    lm, inputs = eqsat.load_compiled(tmp_path / "chat"), prompts(4)
    assert lm.generate(**inputs).tolist() == model.generate(**inputs).tolist()


def _resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def _serve(model):
    def work(_):
        for _ in range(250):
            assert_right(model)

    with ThreadPoolExecutor(8) as pool:
        [*pool.map(work, range(8))]
        before = _resident()
        [*pool.map(work, range(40))]
        assert _resident() - before < 2 << 20


@pytest.mark.long
@pytest.mark.parametrize("threads", [1, 2])
def test_ten_thousand_calls_from_threads_and_forked_workers(threads):
    _serve(model := eqsat.load_compiled(STORED, threads=threads))
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_serve, args=[model]) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
