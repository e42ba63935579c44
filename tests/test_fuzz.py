import fuzz
import pytest

KINDS = ["match", "network", "transformer", "guarded", "special_functions", "twins"]


@pytest.mark.needs("llvm", "tosa")
@pytest.mark.parametrize("seed", [1, 2])
def test_random_programs_keep_their_values(seed):
    faults, counts = fuzz.fuzz(96, seed, lambda *_: None, only=KINDS)
    assert not faults
    assert counts["Linalg on LLVM"] > 10 and counts["TOSA on the reference model"] > 10
