import gc
import importlib.util
import os
import shutil

import pytest

from eqsat.targets import profile
from eqsat.targets.cpu import probes

PROGRAMS = {
    "llvm": "mlir-opt-22",
    "tosa": "tosa_reference_model",
    "chromium": "chromium",
}


def pytest_configure(config):
    # The workers already fill every core, and BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # By default, Python's collector spends much of the run walking through PyTorch.
    gc.set_threshold(50_000)
    config.addinivalue_line(
        "markers",
        "needs(*tools): skip without llvm, tosa, chromium, torch, iree or onnx",
    )


def pytest_runtest_setup(item):
    for tool in (tool for mark in item.iter_markers("needs") for tool in mark.args):
        if not (
            shutil.which(PROGRAMS[tool])
            if tool in PROGRAMS
            else importlib.util.find_spec(tool)
        ):
            stop = pytest.fail if os.environ.get("EQSAT_NO_SKIPS") else pytest.skip
            stop(
                f"{PROGRAMS.get(tool, tool)} is not installed; .ci/run shows how to get it"
            )


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    """Keep the user's cache out of the tests, and the host's profile out of their choices."""
    monkeypatch.setattr(profile, "host_family", lambda: "any")
    monkeypatch.setattr(
        probes, "measured", lambda units, rates: {u: rates[u] for u in units}
    )
    monkeypatch.setattr("eqsat.targets.cpu.rates._measured", {})
    monkeypatch.setenv("EQSAT_CACHE", str(tmp_path / "cache"))
