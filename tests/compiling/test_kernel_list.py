"""The kernels of a compiled program, in its report and its notes."""

import pytest

import eqsat
from eqsat.errors import Declined
from eqsat.ops.products import matmul
from eqsat.targets.cpu import schedule

pytestmark = pytest.mark.needs("torch", "iree")


def layers():
    import torch

    linears = [torch.nn.Linear(48, 48) for _ in range(3)]
    model = torch.nn.Sequential(*(x for f in linears for x in (f, torch.nn.ReLU())))
    return model.eval(), torch.randn(40, 48)


def test_the_report_has_each_kernel_with_its_estimate_and_its_time(tmp_path):
    model, x = layers()
    for _ in ("compiled", "from the cache"):
        fast = eqsat.compile(model, x, measure=False)
        [kernel] = fast.result.report(tmp_path / "why.html")["kernels"]
        assert (kernel["kind"], kernel["runs"]) == ("matmul", 3)
        assert kernel["layers"] == ["0", "2", "4"]
        assert kernel["cost"] > 0 and kernel["time"] > 0
        assert "{0,2,4}" in (tmp_path / "why.html").read_text()


def test_a_kernel_that_declines_is_noted(monkeypatch):
    def declining(*_):
        raise Declined("it is out of order")

    monkeypatch.setitem(schedule._ROOTS, matmul, declining)
    fast = eqsat.compile(*layers(), measure=False)
    assert fast.notes == [
        "IREE's own loops compute matmul x3, as in 0: it is out of order"
    ]
    assert {k["kind"] for k in fast.result.report()["kernels"]} == {"back end"}
