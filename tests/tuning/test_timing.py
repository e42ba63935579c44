import numpy as np
import pytest

from eqsat.tuning.timing import in_turn, steady_medians


def test_a_change_of_pace_between_two_turns_leaves_their_ratio():
    """The second call takes twice as long, and the machine halves its speed in round 3."""
    times = np.array([[1, 1, 1, 2, 2], [2, 2, 4, 4, 4]])
    first, second = steady_medians(times)
    assert second / first == pytest.approx(2)


def test_steady_times_stay_as_they_are():
    times = np.array([[3, 3, 3], [5, 5, 50], [7, 7, 7]])
    assert steady_medians(times) == pytest.approx([3, 5, 7])


def test_each_call_is_warmed_up_and_then_run_once_a_round():
    seen = []
    calls = [lambda: seen.append("a"), lambda: seen.append("b")]
    assert len(in_turn(calls, 0, rounds=3)) == 2
    assert [sorted(seen[i : i + 2]) for i in range(0, len(seen), 2)] == [["a", "b"]] * 4
