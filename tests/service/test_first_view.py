"""A camera's first view across restarts of its process, on rendered images with known rotations."""

import numpy as np
import pytest

from calibration.test_displacement import CAMERA, CAMERA_FILE, SIZE, make_frame, render_view
from eventcone.service.first_view_file import FIRST_VIEW_FILE, FirstViewFile
from eventcone_stages.calibration.stage import FIRST_VIEW_KEY, FixedPose
from eventcone_stages.contract import Run

KNOCK = {"pitch_deg": 6.0, "roll_deg": 5.0, "yaw_deg": 9.0}
UNRELATED = {"seed": 4, "pitch_deg": 25.0, "yaw_deg": 70.0}


def run_process(directory, images, configured=CAMERA_FILE):
    """Return the last pose for `images`, with only the files in `directory` from earlier calls."""
    stage, file = FixedPose(), FirstViewFile(directory, configured, SIZE)
    state = {FIRST_VIEW_KEY: file.view}
    stage.open(Run(camera=file.view.camera_file if file.view else configured, camera_directory=directory, retained_state=state))
    poses = [stage.process(make_frame(index, image)) for index, image in enumerate(images)]
    stage.finish()
    file.save_view(state[FIRST_VIEW_KEY])
    return poses[-1]


def get_angles(pose):
    return {name: getattr(pose.camera, name) for name in KNOCK}


@pytest.mark.parametrize("knocked_frame_count", [0, 20], ids=["while down", "while running"])
def test_knock_is_measured_after_every_restart_until_camera_returns(tmp_path, knocked_frame_count):
    run_process(tmp_path, [render_view()] * 3 + [render_view(**KNOCK)] * knocked_frame_count)
    poses = [run_process(tmp_path, [render_view(**KNOCK)] * 2) for _ in range(3)]
    assert get_angles(poses[0]) == pytest.approx(KNOCK, abs=0.2)
    assert np.array_equal(poses[0].reference_from_image, poses[-1].reference_from_image)
    returned = run_process(tmp_path, [render_view()] * 2)
    assert returned.reference_from_image is None and get_angles(returned) == {name: getattr(CAMERA, name) for name in KNOCK}


def test_new_calibration_describes_first_view(tmp_path):
    run_process(tmp_path, [render_view()])
    pose = run_process(tmp_path, [render_view(**KNOCK)], CAMERA_FILE.model_copy(update={"height_m": 5.0}))
    assert pose.camera.height_m == 5 and get_angles(pose) == pytest.approx(KNOCK, abs=0.2)


def test_unmatched_image_after_restart_keeps_latest_view_with_warning(tmp_path, caplog):
    run_process(tmp_path, [render_view()] * 3 + [render_view(**KNOCK)] * 20)
    inverted = run_process(tmp_path, [255 - render_view(**UNRELATED)] * 2)
    assert get_angles(inverted) == pytest.approx(KNOCK, abs=0.2) and "assumed not to have moved" in caplog.text
    assert run_process(tmp_path, [render_view()]).reference_from_image is None


def test_unrelated_view_or_corrupt_file_starts_a_new_first_view(tmp_path, caplog):
    (path := tmp_path / FIRST_VIEW_FILE).write_bytes(b"PK\x03\x04")
    assert run_process(tmp_path, [render_view()]).reference_from_image is None and "cannot be read" in caplog.text
    assert FirstViewFile(tmp_path, CAMERA_FILE, (320, 240)).view is None
    run_process(tmp_path, [render_view()] * 3 + [render_view(**UNRELATED)] * 110)
    assert not path.exists()


def test_file_holds_no_image(tmp_path):
    run_process(tmp_path, [render_view()])
    with np.load(tmp_path / FIRST_VIEW_FILE) as arrays:
        assert {array.shape[1:] for array in arrays.values()} == {(), (2,), (3,), (32,)}
