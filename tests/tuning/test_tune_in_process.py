from helpers import command, random

import eqsat
from eqsat import ops


def test_tuning_for_numpy_does_not_wait_for_its_own_lock(tmp_path):
    b = eqsat.Builder()
    w, bias = b.constant(random([4, 3, 3, 4])), b.constant(random([1, 1, 1, 4]))
    y = ops.conv(b.input([1, 8, 8, 4]), w, bias, ops.Window())
    b.build(y).save(tmp_path / "m.mlir")
    done = command("opt", tmp_path / "m.mlir", "--target=numpy", "--tune")
    assert done.returncode == 0 and "cost for numpy" in done.stderr
