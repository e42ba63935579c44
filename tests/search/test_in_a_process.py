"""Threads, forks, and the user's own HiGHS."""

import gc
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat import ops

TARGETS = ["portable", "linalg", "numpy", "iree"]


def program(dialect="tosa"):
    builder, rng = eqsat.Builder(), np.random.default_rng(0)
    x = builder.input([4, 8])
    for _ in range(2):
        x = ops.matmul(x, builder.constant(rng.standard_normal((8, 8))))
        x = ops.transpose(ops.tanh(ops.transpose(ops.mul(x, 0.5), (1, 0))), (1, 0))
    return builder.build(x, dialect=dialect)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_eight_calls_on_four_threads_give_the_single_threaded_results(tmp_path):
    shared, x = program(), np.ones((4, 8), np.float32)
    shared.save(tmp_path / "in.mlir")

    def work(number):
        module = shared if number < 4 else eqsat.load(tmp_path / "in.mlir")
        result = eqsat.optimize(module, target=TARGETS[number % 4])
        return result, str(result.module), result.module.run(x)[0].tolist()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    for number in range(4):
        alone, *outputs = work(number)
        for result, *others in found[number::4]:
            assert others == outputs
            assert str(result) == str(alone)
            assert json.dumps(
                result.report()
            )  # read here, though made on another thread
    del found, result
    gc.collect()


def in_a_new_process(script):
    prelude = (
        f"import sys; sys.path[:0] = {[str(p) for p in Path(__file__).parents[:2]]}\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", prelude + script],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert not done.stderr
    return done.stdout.splitlines()


def test_a_forked_worker_works_or_is_refused_at_once():
    early, late = in_a_new_process("""
import multiprocessing, eqsat
from test_in_a_process import program
def work():
    try:
        return str(eqsat.optimize(module).module).count("transpose")
    except eqsat.Error as error:
        return error
module, _ = program(), eqsat.optimize
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply(work))
    work()
""")
    assert early == "0"
    assert 'get_context("spawn")' in late


@pytest.mark.parametrize(
    "order", ["theirs(), ours(), theirs()", "ours(), theirs(), ours()"]
)
def test_the_users_highs_and_ours_leave_each_other_alone(order):
    [line] = in_a_new_process(f"""
import highspy, math
from eqsat.extract.ilp import ilp
from eqsat.extract.reduce import Part
def theirs():
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", 2)
    solver.maximize(solver.addIntegral(ub=7.5))
    return solver.getObjectiveValue() == 7
def ours():
    dear, cheap = (2.0, (), 0), (1.0, (), 1)
    return ilp(Part({{0: [dear, cheap]}}, [0], [[0]]), {{0: dear}}, math.inf) == {{0: cheap}}
print({order})
""")
    assert line == "True True True"


def test_no_room_for_temporary_files(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", __file__)
    with pytest.raises(eqsat.Error, match="cannot write a temporary file"):
        eqsat.optimize(program())
