"""Forks, signals, CPU quotas, callers at once, and progress in a log."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import assert_close, random

import eqsat
from eqsat import cores, files, ops, progress

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def product():
    builder = eqsat.Builder()
    x = builder.input([256, 256])
    return builder.build(ops.matmul(x, builder.constant(random((256, 256)))))


@contextlib.contextmanager
def started(*arguments, **variables):
    folders = [*map(str, Path(__file__).parents[:3])]
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)} | variables,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as child:
        try:
            yield child
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


FORKS = """
import gc, logging, os, sys, threading, warnings
del os.environ["ORT_DISABLE_TELEMETRY"]  # that is for eqsat to see to
import numpy as np, onnx, eqsat
import numpy.testing  # a fork in the middle of an import would leave its lock held
from helpers import assert_close, random
from test_processes import product

logging.getLogger("eqsat").setLevel("WARNING")
warnings.simplefilter("ignore", DeprecationWarning)  # for a fork beside threads
folder, x, w = sys.argv[1], random((256, 256), seed=1), random((256, 256))
model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 18]>
    g (float[256, 256] x) => (float[256, 256] y) { y = MatMul (x, w) }''')
model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
onnx.save(model, folder + "/in.onnx")
sources = {
    "iree": (product(), "vmfb"),
    "numpy": (product(), "py"),
    "onnxruntime": (folder + "/in.onnx", "onnx"),
}
models = {
    f"{threads}.{suffix}": eqsat.compile(source, x, target=target, threads=threads, measure=False)
    for target, (source, suffix) in sources.items() for threads in (1, 2)
}
wanted = x @ w

def work(prefix):
    for name, fast in models.items():
        assert_close(fast(x), wanted)
        fast.save(f"{folder}/{prefix}{name}")
        assert fast.result.module

def in_a_child(job):
    if not (child := os.fork()):
        job()
        sys.exit()  # with every destructor
    assert os.waitpid(child, 0)[1] == 0

def serve(fast):
    while not done.is_set():
        assert_close(fast(x), wanted)

in_a_child(lambda: (models.clear(), gc.collect()))
in_a_child(lambda: (work("child"), in_a_child(lambda: work("grandchild"))))
done = threading.Event()
servers = [threading.Thread(target=serve, args=[fast]) for fast in models.values()]
for server in servers:
    server.start()
in_a_child(lambda: work("busy"))
done.set()
work("parent")
"""


@pytest.mark.needs("iree", "onnx")
def test_forked_workers_call_and_save_and_end(tmp_path):
    with started("-c", FORKS, tmp_path, OPENBLAS_NUM_THREADS="2") as child:
        assert (child.communicate(timeout=200)[1], child.returncode) == ("", 0)
    for name in ("2.vmfb", "2.py", "2.weights.npz", "2.onnx"):
        saved = [
            (tmp_path / f"{who}{name}").read_bytes()
            for who in ("parent", "child", "grandchild", "busy")
        ]
        assert saved[0] and len(set(saved)) == 1


@pytest.mark.needs("torch")
def test_pytorch_works_in_a_worker_after_the_check_has_run_it(tmp_path):
    script = """
import os, torch, eqsat
torch.set_num_threads(2)
x = torch.ones(1 << 18)
fast = eqsat.compile(torch.nn.ReLU(), x, target="numpy", measure=False)
if not (child := os.fork()):
    os._exit(int(fast(x + x).sum() != 1 << 19))
assert os.waitpid(child, 0)[1] == 0
"""
    with started("-c", script) as child:
        child.communicate(timeout=200)
        assert child.returncode == 0


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    return False


CALL = "import sys, threading, eqsat; job = lambda: eqsat.compile(sys.argv[1], profile='avx2');"
COMMAND = ["-m", "eqsat", "compile", "--profile", "avx2", "-o", "{}/m.vmfb"]
OWN_HANDLER = "import signal; signal.signal(15, lambda *_: sys.exit(7));"


@pytest.mark.needs("iree")
@pytest.mark.parametrize(
    ("arguments", "number", "status", "at_once"),
    [
        (COMMAND, "SIGTERM", -15, True),
        (COMMAND, "SIGINT", 130, True),
        (["-c", f"{CALL} job()"], "SIGHUP", -1, True),
        (["-c", f"{CALL} {OWN_HANDLER} job()"], "SIGTERM", 7, True),
        (["-c", f"{CALL} job()"], "SIGKILL", -9, False),
    ],
)
def test_a_signal_leaves_no_folder_and_no_compiler(
    tmp_path, arguments, number, status, at_once
):
    """The compiler here never ends, and has a child, as the real one has its linker."""
    temporary, tool, pids = (tmp_path / n for n in ("tmp", "iree-compile", "pids"))
    temporary.mkdir()
    tool.write_text(
        f'#!/bin/sh\ntouch "$TMPDIR/object"\nsleep 300 &\necho $$ $! >> {pids}\nwait\n'
    )
    tool.chmod(0o755)
    product().save(tmp_path / "in.mlir")
    line = [*(word.format(tmp_path) for word in arguments), tmp_path / "in.mlir"]
    with started(*line, TMPDIR=str(temporary), IREE_TOOL_PATH=str(tmp_path)) as child:
        # Both the plain program and eqsat's are being compiled.
        wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 4)
        child.send_signal(signal.Signals[number])
        assert child.wait(120) == status
        assert not (at_once and any(temporary.iterdir()))
        wait_until(lambda: not any(temporary.iterdir()))
        wait_until(lambda: not any(map(is_running, pids.read_text().split())))


def test_a_large_file_is_held_after_it_is_removed(tmp_path):
    (path := tmp_path / "large").write_bytes(contents := os.urandom(1 << 23))
    held = files.held(path)
    path.unlink()
    assert bytes(held) == contents


def test_a_compiled_model_holds_no_folder_and_no_handler(tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    before, x = signal.getsignal(signal.SIGTERM), random((256, 256), seed=1)
    fast = eqsat.compile(product(), target="numpy", measure=False)
    assert not any(temporary.iterdir())
    assert signal.getsignal(signal.SIGTERM) == before
    assert_close(fast(x), x @ random((256, 256)))


@pytest.mark.needs("iree")
def test_two_callers_are_inside_iree_at_once(monkeypatch):
    from iree import runtime

    both, real = threading.Barrier(2), runtime.VmContext
    x = random((256, 256), seed=1)
    is_serving = False

    class Meeting(real):
        def invoke(self, *arguments):
            if is_serving:
                both.wait(60)
            super().invoke(*arguments)

    monkeypatch.setattr(runtime, "VmContext", Meeting)
    fast = eqsat.compile(product(), threads=1, measure=False)
    is_serving = True
    with ThreadPoolExecutor(2) as pool:
        for found, sign in zip(pool.map(fast, [x, -x]), [1, -1], strict=True):
            assert_close(found, sign * x @ random((256, 256)))


V1 = "3:cpuset:/\n2:cpu,cpuacct:/pods/a", "cgroup cgroup rw,cpu,cpuacct"
V2 = "0::/pods/a", "cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("version", "root", "texts", "wanted"),
    [
        (V2, "/", {"pods/a/cpu.max": "200000 100000"}, 2),
        (V2, "/", {"pods/a/cpu.max": "max 100000"}, 16),
        (V2, "/", {"pods/a/cpu.max": "max 1000", "pods/cpu.max": "2500 1000"}, 3),
        (V2, "/", {"pods/a/cpu.max": "9900000 100000"}, 16),
        (V2, "/pods/a", {"cpu.max": "10000 100000"}, 1),
        (V2, "/", {"pods/a/cpu.max": ""}, 16),
        (V1, "/pods/a", {"cpu.cfs_quota_us": "400", "cpu.cfs_period_us": "100"}, 4),
        (V1, "/", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_threads_heed_the_quota(tmp_path, monkeypatch, version, root, texts, wanted):
    (mount := tmp_path / "groups").joinpath("pods/a").mkdir(parents=True)
    for name, text in texts.items():
        (mount / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(f"{version[0]}\n")
    (tmp_path / "mountinfo").write_text(
        "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        f"37 22 0:33 {root} {mount} rw,relatime shared:9 - {version[1]}\n"
    )
    monkeypatch.setattr(cores, "_SELF", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    assert (cores.threads(None), cores.threads(8)) == (wanted, 8)


def test_a_long_stage_is_named_in_a_log_again_and_again(capsys, caplog, monkeypatch):
    log, lines = logging.getLogger("eqsat.stage"), []

    def said_twice():
        lines.extend(capsys.readouterr().err.splitlines())
        return sum(line.endswith(" s, compiling [2Jm") for line in lines) >= 2

    with progress.shown():
        log.info("a short stage")
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "INTERVAL", 0.01)
    with progress.shown():
        log.warning("for the user's log")
        log.info("compiling %s", "\x1b[2Jm")
        wait_until(said_twice)
    assert "a short stage" not in caplog.messages
    assert "for the user's log" in caplog.messages
