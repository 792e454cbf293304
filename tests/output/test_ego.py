import csv
import math
from dataclasses import replace

import pytest

from eventcone_stages.contract import Run
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.geometry.cuboids import make_camera_pose
from eventcone_stages.messages import Fix
from eventcone_stages.output.stage import TrackFiles
from eventcone_stages.synthetic import Route, Scene, pinhole
from events.scripted_scenes import get_ground_truth, make_site_scene, to_tracks

CAMERA = Camera(pinhole((640, 360), 70), height_m=1.4, pitch_deg=8)


def make_frames(**changes):
    """Return four frames at 20 m/s, with `changes` applied to the pose of the third."""
    frames = get_ground_truth(Scene(CAMERA, Route.straight((0, 0), 0, 20), frames=4, fps=10))
    if stamp_changes := changes.pop("stamp", None):
        changes["stamp"] = replace(frames[2].stamp, **stamp_changes)
    frames[2] = replace(frames[2], pose=replace(frames[2].pose, **changes))
    return frames


def write_ego_rows(directory, frames, mount=None):
    stage = TrackFiles()
    stage.open(Run(directory, CameraFile(mount=mount)))
    for tracks in to_tracks(frames):
        stage.process(None, tracks)
    stage.close()
    path = directory / "ego.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else None


def test_each_frame_has_a_row_with_speed_and_position(tmp_path):
    rows = write_ego_rows(
        tmp_path, make_frames(speed_sigma_mps=1.5, acceleration_mps2=-2, stamp={"fix": Fix(48.1, -9.2, 20, 0)})
    )
    assert list(rows[0])[:4] == ["frame", "time_s", "speed_mps", "speed_sigma_mps"]
    assert [row["frame"] for row in rows] == ["0", "1", "2", "3"]
    assert ",".join(rows[2].values()) == "2,0.2,20.000,1.500,-2.000,0.000,0.000,4.000,48.1000000,-9.2000000,moving"
    assert rows[0]["yaw_rate_dps"] == rows[1]["latitude_deg"] == ""


@pytest.mark.parametrize(
    "changes", [{"motion": "lost"}, {"stamp": {"rate_assumed": True}}, {"speed_mps": math.nan}, {"speed_sigma_mps": math.inf}]
)
def test_unknown_speed_is_empty(tmp_path, changes):
    rows = write_ego_rows(tmp_path, make_frames(acceleration_mps2=1.0, **changes))
    assert [row["speed_mps"] for row in rows] == ["20.000", "20.000", "", "20.000"]
    assert rows[2]["speed_sigma_mps"] == rows[2]["acceleration_mps2"] == ""


def test_lost_pose_has_no_position_and_no_yaw_rate_on_either_side(tmp_path):
    rows = write_ego_rows(tmp_path, make_frames(motion="lost"))
    assert [(row["z_m"], row["yaw_rate_dps"]) for row in rows[1:]] == [("2.000", "0.000"), ("", ""), ("6.000", "")]


def test_lost_pose_takes_the_yaw_rate_of_the_image(tmp_path):
    rows = write_ego_rows(tmp_path, [replace(frame, yaw_rate_dps=3.0) for frame in make_frames(motion="lost")])
    assert [row["yaw_rate_dps"] for row in rows[1:3]] == ["0.000", "3.000"]


def test_yaw_rate_is_positive_to_the_right(tmp_path):
    rows = write_ego_rows(tmp_path, make_frames(world_from_cam=make_camera_pose(CAMERA, (0, 4), math.radians(2))))
    assert [float(row["yaw_rate_dps"]) for row in rows[2:]] == pytest.approx([20, -20])


@pytest.mark.parametrize(("mount", "first_motion"), [(None, "fixed"), ("fixed", "lost")])
def test_fixed_camera_writes_no_file(tmp_path, mount, first_motion):
    first, *others = get_ground_truth(make_site_scene(seconds=0.3))
    assert write_ego_rows(tmp_path, [replace(first, pose=replace(first.pose, motion=first_motion)), *others], mount) is None
