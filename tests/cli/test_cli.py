import os
import pty
import resource
import runpy
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import NETWORK, assert_close, command, random

T = "tensor<2x3xf32>"
TEXT = f"""func.func @main(%a: {T}) -> {T} {{
  %b = tosa.transpose %a {{perms = array<i32: 1, 0>}} : ({T}) -> tensor<3x2xf32>
  %c = tosa.exp %b : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %d = tosa.transpose %c {{perms = array<i32: 1, 0>}} : (tensor<3x2xf32>) -> {T}
  return %d : {T}
}}
"""


def capped(*arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))

    return command(*arguments, preexec_fn=limit, timeout=30)


def test_opt_run_and_lower(tmp_path):
    done = command("opt", input=TEXT)
    assert (
        "transpose" not in done.stdout
        and "fuse-transposes" in done.stderr
        and "validated" in done.stderr
    )
    x = random((2, 3))
    np.savez(tmp_path / "x.npz", input0=x)
    assert not command(
        "run",
        "-",
        "--inputs",
        tmp_path / "x.npz",
        "-o",
        tmp_path / "y.npz",
        input=done.stdout,
    ).returncode
    assert_close(np.load(tmp_path / "y.npz")["output0"], np.exp(x))
    assert not command(
        "lower", "-", "-o", tmp_path / "model.py", input=done.stdout
    ).returncode
    assert "import eqsat" not in (tmp_path / "model.py").read_text()
    assert_close(runpy.run_path(str(tmp_path / "model.py"))["main"](x), np.exp(x))


def test_a_file_as_editors_save_it_and_every_form_give_the_same(tmp_path):
    clean = command("opt", "-q", input=TEXT)
    assert not clean.stderr
    (tmp_path / "saved.mlir").write_bytes(
        b"\xef\xbb\xbf// a comment\r\n" + TEXT.replace("\n", "\r\n").encode()
    )
    assert command("opt", tmp_path / "saved.mlir").stdout == clean.stdout
    for flag, mark in (
        ("--emit-bytecode", b"ML\xefR"),
        ("--mlir-print-op-generic", b'"tosa.exp"'),
        ("--mlir-print-debuginfo", b"saved.mlir"),
    ):
        command("opt", tmp_path / "saved.mlir", flag, "-o", tmp_path / "form")
        assert mark in (tmp_path / "form").read_bytes()
        assert command("opt", tmp_path / "form").stdout == clean.stdout


@pytest.mark.needs("iree")
def test_the_newer_syntax():
    newer = TEXT.replace("%a {perms = array<i32: 1, 0>}", "%a perms([1, 0])").replace(
        "%c {perms = array<i32: 1, 0>}", "%c perms([1, 0])"
    )
    assert command("opt", input=newer).stdout == command("opt", input=TEXT).stdout != ""


def test_split_files_keep_their_line_numbers():
    assert (
        command(
            "opt", "--split-input-file", input=f"{TEXT}// -----\n{TEXT}"
        ).stdout.count("func.func")
        == 2
    )
    assert (
        "<stdin>:8:"
        in command(
            "opt", "--split-input-file", input=f"{TEXT}// -----\nnonsense"
        ).stderr
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT[:170].encode(), ":3:"),
        (TEXT.replace("return %d", "return %c").encode(), ":5:"),
        (np.random.default_rng(0).bytes(5000), ""),
        (b"ML\xefR" + bytes(40), ""),
        (b"func.func @f() attributes {a = " + b"[" * 200_000, "nested more than"),
    ],
    ids=["truncated", "ill-typed", "binary", "bad bytecode", "deep"],
)
def test_bad_input_is_refused_and_damages_nothing(tmp_path, content, cause):
    (tmp_path / "bad.mlir").write_bytes(content)
    (tmp_path / "out.mlir").write_text("earlier")
    done = capped("opt", tmp_path / "bad.mlir", "-o", tmp_path / "out.mlir")
    assert done.returncode == 1 and "bad.mlir" in done.stderr and cause in done.stderr
    assert "Traceback" not in done.stderr and len(done.stderr) < 600
    assert (tmp_path / "out.mlir").read_text() == "earlier"


@pytest.mark.parametrize("target", ["portable", "iree"])
def test_a_huge_splat_is_never_materialized(tmp_path, target):
    t, row = "tensor<1000000x1000000xf32>", "tensor<1x1000000xf32>"
    (tmp_path / "huge.mlir").write_text(f"""func.func @main(%a: {t}) -> ({t}, {row}) {{
      %c = "tosa.const"() <{{values = dense<2.0> : {t}}}> : () -> {t}
      %d = tosa.add %c, %c : ({t}, {t}) -> {t}
      %e = tosa.transpose %d {{perms = array<i32: 1, 0>}} : ({t}) -> {t}
      %r = tosa.sub %a, %e : ({t}, {t}) -> {t}
      %s = tosa.reduce_sum %e {{axis = 0 : i32}} : ({t}) -> {row}
      return %r, %s : {t}, {row}
    }}""")
    done = capped("opt", tmp_path / "huge.mlir", "--target", target)
    assert done.returncode == 0 and "too large to validate" in done.stderr
    assert "transpose" not in done.stdout and "4.0" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["opt", "missing.mlir"], "missing.mlir: No such file"),
        (["opt", NETWORK, "--report", "r.txt"], ".html or .json"),
        (["opt", NETWORK, "--disable", "winogard"], "did you mean 'winograd'"),
        (["opt", NETWORK, "-o", "no/such/folder.mlir"], "No such file"),
        (["run", NETWORK, "--inputs", NETWORK], "no .npz file"),
        (["run", NETWORK], "takes 1 input"),
    ],
)
def test_mistakes_get_a_short_message(tmp_path, arguments, message):
    done = command(*arguments, cwd=tmp_path)
    assert (
        done.returncode == 1
        and message in done.stderr
        and "Traceback" not in done.stderr
    )


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "eqsat", "--help"],
        capture_output=True,
        text=True,
    )
    assert "examples:" in done.stdout
    assert not any(name in done.stderr for name in ("torch_mlir", "egglog", "numpy"))


def test_a_closed_pipe_gives_no_traceback():
    line = [sys.executable, "-m", "eqsat", "opt", NETWORK]
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_terminal_shows_progress_and_ctrl_c_stops_it(tmp_path):
    steps = "".join(
        f"%x{i + 1} = tosa.tanh %x{i} : ({T}) -> {T}\n" for i in range(20_000)
    )
    (tmp_path / "long.mlir").write_text(
        f"func.func @main(%x0: {T}) -> {T} {{\n{steps}return %x20000 : {T} }}"
    )
    screen, terminal = pty.openpty()
    line = [
        sys.executable,
        "-m",
        "eqsat",
        "opt",
        tmp_path / "long.mlir",
        "-o",
        tmp_path / "out.mlir",
    ]
    with subprocess.Popen(
        line,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert b"saturating" in os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert b"Traceback" not in os.read(screen, 10_000)
    assert not (tmp_path / "out.mlir").exists()
