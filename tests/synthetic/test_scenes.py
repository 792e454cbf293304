import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.geometry import cuboids
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.geometry.camera import Camera, Lens
from eventcone_stages.geometry.camera_file import read_camera_file
from eventcone_stages.sources.video.reader import read_frames
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole, training_picture
from eventcone_stages.synthetic.files import write_truth, write_video
from eventcone_stages.synthetic.renderer import GROUND
from eventcone_stages.synthetic.samples import make_town_drive

SAMPLES = Path(__file__).parents[2] / "sample_videos"
SIZE = (480, 270)
CAMERA = Camera(pinhole(SIZE), 1.4, 3.0, 1.0)
LENSES = {
    "pinhole": pinhole(SIZE),
    "barrel": Lens(SIZE, 340, 340, 235, 140, (-0.2, 0.04)),
    "fisheye": Lens(SIZE, 210, 210, 240, 135, (0.02,), fisheye=True),
}


def test_driven_route_returns_to_start_after_circle_or_reversal():
    circle = Route.driven([(0, 5, 36), (10, 5, 36)])
    assert circle.get_state(5)[:2] == pytest.approx((2 * 50 / (2 * np.pi), 0), abs=0.06)
    assert circle.get_state(10)[:2] == pytest.approx((0, 0), abs=0.01)
    reversing = Route.driven([(0, 4, 0), (4, -4, 0)])
    assert reversing.get_state(2).z == pytest.approx(4, abs=0.01)
    assert reversing.get_state(4)[1:4] == pytest.approx((0, 0, -4), abs=0.01)


@given(st.lists(st.tuples(st.integers(-30, 30), st.integers(-30, 30)), min_size=2, max_size=6))
def test_route_passes_waypoints_then_stops(positions):
    route = Route.through([(2.0 * k, x, z) for k, (x, z) in enumerate(positions)])
    for k, position in enumerate(positions):
        assert route.get_state(2.0 * k)[:2] == pytest.approx(position, abs=1e-9)
    assert route.get_state(99)[:2] == pytest.approx(positions[-1]) and route.get_state(99).speed_mps == 0


@pytest.mark.parametrize(("heading_deg", "view"), [(90, 0), (180, 1j), (270, -1), (0, -1j)])
def test_view_angles_match_detector_convention(heading_deg, view):
    detections = Scene(CAMERA, actors=[Actor("car", Route.standing((0, 15), heading_deg))]).detections(0)
    assert np.exp(1j * detections.views_rad[0]) == pytest.approx(view or 1)


def test_track_ends_once_after_leaving_view():
    scene = Scene(CAMERA, actors=[Actor("pedestrian", Route.straight((0, 6), 90, 2))], frames=40)
    frames = [scene.track_frame(k) for k in range(40)]
    visible_indices = [k for k, frame in enumerate(frames) if len(frame)]
    assert [(k, frame.ended) for k, frame in enumerate(frames) if frame.ended] == [(visible_indices[-1] + 1, (1,))]
    assert frames[5].velocity_mps[0] == pytest.approx((2, 0, 0))


@pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)
def test_rendered_pixels_match_ground_truth_boxes(lens):
    actors = [
        Actor("car", Route.standing((-3.5, 9), 40)),
        Actor("pedestrian", Route.straight((0.3, 6), 90, 1.3)),
        Actor("truck", Route.standing((6, 17), 160)),
    ]
    scene = Scene(Camera(lens, 1.4, 3.0, 1.0), actors=actors, buildings=False)
    rendering = scene.render(0)
    assert rendering.tracks.ids.tolist() == [1, 2, 3]
    for actor, box in zip(rendering.tracks.ids, rendering.tracks.boxes, strict=True):
        x, y, width, height = cv2.boundingRect((rendering.ids == actor).astype(np.uint8))
        assert (x, y, x + width, y + height) == pytest.approx(box, abs=2)
    assert compute_iou_matrix(rendering.tracks.boxes, scene.track_frame(0).boxes).diagonal().min() > 0.7


@pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)
def test_road_optical_flow_matches_poses(lens):
    scene = Scene(Camera(lens, 1.4, 3.0), Route.driven([(0, 2, 8), (1, 2, 8)]), frames=2, shake_deg=0.3)
    first, second = scene.render(0), scene.render(1)
    before, after = (cv2.cvtColor(rendering.bgr, cv2.COLOR_BGR2GRAY) for rendering in (first, second))
    road = (first.ids == GROUND) & (np.arange(SIZE[1])[:, None] > 150)
    corners = cv2.goodFeaturesToTrack(before, 100, 0.01, 8, mask=road.astype(np.uint8))
    tracked = cv2.calcOpticalFlowPyrLK(before, after, corners, None, winSize=(11, 11))[0][:, 0]
    start = scene.pose(0).world_from_cam
    points = scene.ground(0).camera.project_to_ground(corners) @ start[:3, :3].T + start[:3, 3]
    expected = lens.project(cuboids.to_camera_axes(points, scene.pose(1).world_from_cam))
    assert len(corners) > 50 and np.median(np.hypot(*(expected - corners[:, 0]).T)) > 2
    assert np.median(np.hypot(*(tracked - expected).T)) < 0.35


def test_training_picture_is_deterministic_and_labelled():
    (image, detections), (same_seed, _), (other_seed, _) = (training_picture(seed, (256, 160)) for seed in (5, 5, 6))
    assert (image == same_seed).all() and (image != other_seed).mean() > 0.5
    assert (
        len(detections) >= 3 and detections.masks.shape == (len(detections), 32, 32) and np.isfinite(detections.views_rad).all()
    )
    assert 0.5 < detections.masks.mean(axis=(1, 2)).max() < 0.97


def test_written_files_match_scene(tmp_path):
    actors = [Actor("truck", Route.straight((0, 14), 0, 5)), Actor("pedestrian", Route.standing((0, 30)))]
    scene = Scene(CAMERA, Route.straight((0, 0), 0, 5), actors, frames=3, buildings=False)
    write_truth(scene, tmp_path / "a", write_video(scene, tmp_path / "a.mp4"))
    images = [frame.picture.bgr() for frame in read_frames(tmp_path / "a.mp4")]
    assert len(images) == 3 and np.abs(images[2].astype(int) - scene.render(2).bgr).mean() < 4
    assert np.loadtxt(tmp_path / "a.poses.txt")[:, 11] == pytest.approx([0, 0.5, 1])
    records = [json.loads(line) for line in (tmp_path / "a.tracks.jsonl").read_text().splitlines()]
    assert [(record["class"], record["range_m"]) for record in records] == [("truck", 14)] * 3  # The person is occluded.
    assert read_camera_file(tmp_path / "a.camera.yaml").to_camera(SIZE, "vehicle").pitch_deg == 3


def test_sample_files_match_town_drive_scene():
    scene = make_town_drive(samples=1)
    poses = np.array([scene.pose(k).world_from_cam[:3].ravel() for k in range(scene.frames)])
    assert np.loadtxt(SAMPLES / "drive.poses.txt") == pytest.approx(poses, abs=1e-6)
    first = next(read_frames(SAMPLES / "drive.mp4")).picture.bgr()
    assert np.abs(first.astype(int) - scene.render(0).bgr).mean() < 5
    assert sum(path.stat().st_size for path in SAMPLES.iterdir()) < 10e6
