import fuzz
import pytest
from fuzzing.runners import Iree


@pytest.mark.needs("llvm", "tosa")
@pytest.mark.parametrize(
    ("count", "seed"), [(64, 1), pytest.param(256, 2, marks=pytest.mark.long)]
)
def test_random_programs_keep_their_values(count, seed):
    faults, counts = fuzz.fuzz(count, seed, lambda *_: None)
    assert not faults
    assert counts["Linalg on LLVM"] > 5 and counts["TOSA on the reference model"] > 5


@pytest.mark.needs("llvm", "tosa", "iree")
def test_random_programs_keep_their_values_on_iree():
    faults, counts = fuzz.fuzz(8, 3, lambda *_: None, Iree())
    assert not faults
    assert counts["kind transformer"] and not counts["Linalg on eqsat alone"]
