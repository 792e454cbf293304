import re
from dataclasses import replace

import numpy as np
import pytest

from eventcone.runs.calibration_check import check_calibration
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.geometry.ground_grid import project_world_points
from eventcone_stages.log.reader import Log
from eventcone_stages.parsing import parse_yaml
from events.scripted_scenes import MAST_CAMERA
from runs.recount_helpers import SIZE, SPEED_AREA_TOP, TRUE_FILE, get_street_frames, scale_metric_values, write_run

ESTIMATE = TRUE_FILE.with_camera(
    replace(
        MAST_CAMERA,
        height_m=5.4,
        focal_sigma=0.1,
        height_sigma_m=0.6,
        pitch_sigma_deg=1.9,
        roll_sigma_deg=1.0,
        origins=dict.fromkeys(("focal", "height", "pitch", "roll"), "estimated"),
    )
)
SQUARE_M = [(-3, 15), (2, 15), (2, 9), (-3, 9)]
SPREAD_M = [*SQUARE_M, (-8, 30), (9, 28)]


@pytest.fixture(scope="module")
def run_check(tmp_path_factory):
    with Log(write_run(tmp_path_factory.mktemp("run"), scale_metric_values(get_street_frames(), 0.9))) as log:
        yield lambda current=ESTIMATE, **options: check_calibration(SIZE, current=current, log=log, stream="camera", **options)


def to_pixels(positions_m):
    return project_world_points(MAST_CAMERA, TRUE_FILE.make_pose(MAST_CAMERA), np.insert(positions_m, 1, 0, axis=1))


def make_points(positions_m, typed_m=None):
    pairs = zip(to_pixels(positions_m).tolist(), typed_m or positions_m, strict=True)
    return [{"pixel": pixel, "ground_m": position_m} for pixel, position_m in pairs]


def test_six_right_points_give_the_true_camera_and_no_warning(run_check):
    check = run_check(ground_points=make_points(SPREAD_M, [("-3,0", "15"), *SPREAD_M[1:]]))
    assert not check.warnings and max(check.residuals_px) < 0.3 and len(check.residuals_px) == 6
    assert parse_yaml(check.yaml, CameraFile, "camera").to_camera(SIZE, "fixed").height_m == pytest.approx(6, abs=0.05)
    assert check.speeds_before == pytest.approx((6, 9, 10.8), rel=0.01)
    assert check.speeds_after == pytest.approx((6, 10, 12), rel=0.03)
    assert check.grid_step_m == 1 and min(y for _, y in check.speed_area) == pytest.approx(SPEED_AREA_TOP, abs=0.01)
    ground_m = MAST_CAMERA.project_to_ground(np.concatenate(check.grid) * SIZE) @ MAST_CAMERA.level_from_cam.T
    near_m = ground_m[ground_m[:, 2] < 20, ::2]
    assert len(near_m) > 20 and abs(near_m - near_m.round()).max() < 0.1


def test_one_metre_slip_in_four_points_is_reported(run_check):
    [warning] = run_check(ground_points=make_points(SQUARE_M)).warnings
    assert "4 points fit almost any mistake" in warning
    text = " ".join(run_check(ground_points=make_points(SQUARE_M, [*SQUARE_M[:2], (3, 9), SQUARE_M[3]])).warnings)
    assert "far from the run's own estimate" in text and "disagrees with the traffic" in text


def test_feet_for_metres_and_a_wrong_horizon_disagree_with_the_traffic(run_check):
    [warning] = run_check(None, ground_points=make_points(SPREAD_M, (np.array(SPREAD_M) / 0.3048).tolist())).warnings
    assert float(re.search(r"(\S+) times their typical height", warning)[1]) == pytest.approx(1 / 0.3048, rel=0.05)
    lengths = [(*to_pixels([(0, 18), (3, 18)]).ravel().tolist(), 3)]
    warnings = run_check(TRUE_FILE.model_copy(update={"pitch_deg": 24.0}), lengths=lengths).warnings
    assert "shorter, and slower" in warnings[-2]


def test_one_length_corrects_the_scale_even_of_a_given_camera(run_check):
    lengths = [(*to_pixels([(0, 12), (0, 22)]).ravel().tolist(), "10,0")]
    for current in (ESTIMATE, TRUE_FILE.model_copy(update={"height_m": 5.8})):
        check = run_check(current, lengths=lengths)
        assert check.speeds_after.mean_mps == pytest.approx(10, rel=0.04)
        assert len(check.warnings) == 1 and check.warnings[0].startswith("One length fits almost any mistake")


@pytest.mark.parametrize(
    ("positions_m", "expected_warning"),
    [
        ([(x, z) for x in (-1, 0, 1) for z in (12, 14)], "of the image"),
        ([(x, z) for x in (-6, 0, 6) for z in (14, 15)], "nearly on one line"),
    ],
)
def test_poorly_spread_points_prove_nothing(positions_m, expected_warning):
    check = check_calibration(SIZE, ground_points=make_points(positions_m), current=TRUE_FILE, log=None, stream=None)
    assert [expected_warning in warning for warning in check.warnings] == [True] and check.speeds_after is None
    assert check.camera_file.fx == TRUE_FILE.fx


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "at least 4 ground points, or one known length"),
        ({"ground_points": make_points(SQUARE_M)[:3]}, "at least 4 points"),
        ({"ground_points": make_points(SQUARE_M, [("a", 1), *SQUARE_M[1:]])}, "point 1"),
        ({"lengths": [(1, 300, 1, 300, 2)]}, "length 1: give two different pixels"),
        ({"lengths": [(1, 300, 90, 300)]}, "length 1"),
        ({"lengths": [(1, 300, 900, 300, 2)]}, "outside the 640x360 image"),
        ({"lengths": [(1, 300, 90, 300, 2)]}, "angles are unknown"),
    ],
)
def test_invalid_measurements_raise_usage_error(options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        check_calibration(SIZE, current=None, log=None, stream=None, **options)
