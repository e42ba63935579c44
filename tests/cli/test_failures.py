"""Full disks, bad paths, damaged files and killed runs."""

import io
import os
import signal
import sqlite3
import subprocess
import sys

import numpy as np
import pytest

import eqsat
from eqsat import files
from eqsat.cli import main
from eqsat.tuning.cache import Cache

TEXT = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %y = arith.mulf %x, %c : tensor<4xf32>
  %z = arith.mulf %y, %c : tensor<4xf32>
  return %z : tensor<4xf32>
}"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.mlir").write_text(TEXT)


@pytest.mark.parametrize(
    "arguments",
    [
        ["opt", "absent.mlir", "--report", "no/r.json"],
        ["opt", "absent.mlir", "--report", "in.mlir/r.html"],
        ["opt", "absent.mlir", "-o", "."],
        ["run", "absent.mlir", "-o", "no/y.npz"],
        ["lower", "absent.mlir", "-o", "no/y.py"],
        ["equiv", "absent.mlir", "absent.mlir", "-o", "no/x.npz"],
        ["calibrate", "-o", "no/profile.json"],
    ],
)
def test_a_bad_output_path_fails_before_the_input_is_read(arguments, capsys):
    assert main(arguments) == 1
    assert capsys.readouterr().err.startswith(f"eqsat: {arguments[-1]}: ")
    assert os.listdir() == ["in.mlir"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
@pytest.mark.parametrize(
    "arguments", [["opt", "in.mlir", "--report", "r.json"], ["-h"]]
)
def test_a_full_standard_output(arguments):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [sys.executable, "-m", "eqsat", *arguments],
            stdout=full,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONUNBUFFERED": ""},
        )
    assert done.stderr == b"eqsat: standard output: No space left on device\n"
    assert done.returncode == 1
    assert os.path.exists("r.json") == ("r.json" in arguments)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_no_damage_to_an_npz_file_gives_a_traceback(save, tmp_path):
    whole, x = io.BytesIO(), np.arange(4, dtype=np.float32)
    save(whole, input0=x)
    refused = 0
    for position, byte in enumerate(data := whole.getvalue()):
        damaged = data[:position] + bytes([byte ^ 0x29]) + data[position + 1 :]
        (tmp_path / "x.npz").write_bytes(damaged)
        try:
            assert all((a == x).all() for a in files.read_arrays("x.npz", "input"))
        except eqsat.Error as error:
            assert str(error).startswith("x.npz: ")
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    "row", ["{", "[1]", None, 7, b"\xff", '{"a": "1"}', '{"a": 0}', '{"a": NaN}']
)
def test_a_bad_row_of_the_tuning_cache_is_measured_again(row, tmp_path):
    cache = Cache(tmp_path / "tuning.sqlite")
    cache.put("machine", "layer", {"a": 1.0})
    db = sqlite3.connect(tmp_path / "tuning.sqlite", isolation_level=None)
    db.execute("UPDATE times SET seconds = ?", [row])
    db.close()
    assert cache.get("machine", "layer") is None
    cache.put("machine", "layer", {"a": 2.0})
    assert cache.get("machine", "layer") == {"a": 2.0}


@pytest.mark.parametrize("setup", ["", "del os.O_TMPFILE"])
def test_a_killed_run_leaves_no_draft_for_ever(setup, tmp_path):
    script = f"""import os\nfrom eqsat import files\n{setup}
with files.replacing("in.mlir") as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert (tmp_path / "in.mlir").read_text() == TEXT
    assert len(os.listdir()) == 1 + bool(setup)
    for name in os.listdir():
        os.utime(name, (0, 0))
    files.write_text("other", "")
    assert sorted(os.listdir()) == ["in.mlir", "other"]


def test_run_writes_arrays_to_standard_output(capsysbinary):
    np.savez("x.npz", input0=np.ones(4, np.float32))
    assert main(["run", "in.mlir", "--inputs", "x.npz", "-o", "-"]) == 0
    written = np.load(io.BytesIO(capsysbinary.readouterr().out))
    assert written["output0"].tolist() == [1, 4, 9, 16]


def test_lower_writes_source_with_its_weights_to_standard_output(
    capsysbinary, tmp_path
):
    weights = np.arange(500, dtype=np.float32)
    text = TEXT.replace("4xf32", "500xf32").replace(
        "[1.0, 2.0, 3.0, 4.0]", str(weights.tolist())
    )
    (tmp_path / "in.mlir").write_text(text)
    assert main(["lower", "in.mlir", "-o", "-"]) == 0
    assert os.listdir() == ["in.mlir"]
    exec(capsysbinary.readouterr().out, namespace := {})
    assert (namespace["main"](np.ones(500, np.float32)) == weights**2).all()
