import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from eventcone_stages.media.timestamps import repair_timestamps


def run_repair(stamps):
    times, jumps, items = zip(*repair_timestamps(((stamp, n) for n, stamp in enumerate(stamps)), 0.04), strict=True)
    assert list(items) == list(range(len(stamps)))
    return np.array(times), list(jumps)


@given(st.lists(st.none() | st.integers(-(10**7), 10**7).map(lambda ms: ms / 1000), min_size=1, max_size=40))
def test_time_always_increases(stamps):
    assert (np.diff(run_repair(stamps)[0]) > 0).all()


@given(st.integers(1, 17), st.sampled_from([None, -500.0, -0.2, 0.0, 1.5, 9000.0]))
@example(1, -0.2)
def test_single_outlier_is_interpolated(outlier_index, outlier_s):
    ground_truth = [n * 0.04 for n in range(20)]
    times, jumps = run_repair([outlier_s if n == outlier_index else stamp for n, stamp in enumerate(ground_truth)])
    assert times == pytest.approx(ground_truth) and not any(jumps)


def test_outlier_first_timestamp_is_extrapolated():
    times, jumps = run_repair([0.0, 100.04, 100.08, 100.12, 100.16])
    assert np.diff(times) == pytest.approx(0.04) and not any(jumps)


@given(st.lists(st.integers(1, 900), min_size=1, max_size=40))
def test_valid_timestamps_are_unchanged(steps_ms):
    stamps = np.cumsum(steps_ms) / 1000
    times, jumps = run_repair(stamps.tolist())
    assert times == pytest.approx(stamps) and not any(jumps)


def test_constant_timestamps_fall_back_to_the_frame_rate():
    times, jumps = run_repair([7.0] * 10)
    assert np.diff(times) == pytest.approx(0.04) and not any(jumps)
